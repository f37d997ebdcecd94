"""Label noise like an annotator's: confusions between similar classes."""

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.data import load_embeddings
from benchmarks.peers import cross_validate
from misift.synthetic.noise import flip_labels, sample_row_mask

RATE = 0.1
NOISE_KINDS = ("none", "uniform", "nearest", "instance")


def inject_label_noise(name: str, kind: str, seed: int) -> np.ndarray:
    """The labels of a photo set, with `RATE` of them changed. `nearest` and `instance` use other embeddings."""
    rng = np.random.default_rng(seed)
    embeddings, labels = load_embeddings(name, "fast")
    if kind == "none":
        return labels
    if kind == "uniform":
        return flip_labels(labels, RATE, rng)
    if kind == "nearest":
        means = np.stack([embeddings[labels == label].mean(axis=0) for label in np.unique(labels)])
        nearest = np.argsort(cdist(means, means), axis=1)[:, 1]
        return np.where(sample_row_mask(len(labels), RATE, rng), nearest[labels], labels)
    confusions = cross_validate(load_embeddings(name, "resnet18")[0], labels, 10).astype(np.float64) + 1e-12
    confusions[np.arange(len(labels)), labels] = 0
    totals = confusions.sum(axis=1)
    noisy = labels.copy()
    for row in rng.choice(len(labels), round(RATE * len(labels)), replace=False, p=totals / totals.sum()):
        noisy[row] = rng.choice(confusions.shape[1], p=confusions[row] / totals[row])
    return noisy
