"""Datasets with known label errors, made from embeddings and true labels."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from misift.synthetic.annotators import flip_smallest_margins, perceive_classes
from misift.synthetic.noise import flip_labels, sample_row_mask

NOISE_KINDS = ("none", "uniform", "nearest", "one-way", "large-into-small", "ambiguous-first")
MIN_CLASS_SIZE = 3  # however unequal the classes are made
MIN_MEAN_CLASS_SIZE = 10  # a small dataset has fewer classes
HELD_OUT_FRACTION = 0.2
SUBGROUP_COUNT = 4
PERCEPTION_NOISE = 0.15  # the deviation of the class scores that a simulated annotator sees


@dataclass(frozen=True)
class Scenario:
    embeddings: np.ndarray
    true_labels: np.ndarray
    labels: np.ndarray
    splits: np.ndarray

    @property
    def is_wrong(self) -> np.ndarray:
        return self.labels != self.true_labels


def select_rows(labels: np.ndarray, row_count: int | None, imbalance: float, rng: np.random.Generator) -> np.ndarray:
    """About `row_count` rows, or all. The classes' sizes fall by the further factor `imbalance` from first to last."""
    classes = rng.permutation(np.unique(labels))
    if row_count:
        classes = classes[: max(2, row_count // MIN_MEAN_CLASS_SIZE)]
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
    if imbalance > 1:
        members.sort(key=len, reverse=True)
        sizes = np.geomspace(len(members[0]), len(members[0]) / imbalance, len(members))
    else:
        sizes = np.array(list(map(len, members)), float)
    sizes *= min(1, (row_count or np.inf) / sizes.sum())
    selected = [rows[: max(MIN_CLASS_SIZE, round(size))] for rows, size in zip(members, sizes, strict=True)]
    return np.sort(np.concatenate(selected))


def inject_noise(
    points: np.ndarray, labels: np.ndarray, kind: str, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """`labels` with errors of `kind`. `points` say which classes and rows look alike.

    `rate` is a fraction of all rows, but for `one-way` and `large-into-small` one of the classes that lose rows.
    """
    class_count = labels.max() + 1
    if kind == "none":
        return labels
    if kind == "uniform":
        return flip_labels(labels, rate, rng)
    perception = perceive_classes(points, labels)
    if kind == "ambiguous-first":
        scores = perception.scores + rng.normal(0, PERCEPTION_NOISE, perception.scores.shape)
        return flip_smallest_margins(labels, scores, rate)
    targets = perception.distances.argmin(axis=1)
    sources = np.arange(class_count)
    source_count = max(1, class_count // 5)
    if kind == "one-way":
        sources = rng.permutation(class_count)[:source_count]
    elif kind == "large-into-small":
        by_size = np.argsort(np.bincount(labels), kind="stable")
        sources = by_size[::-1][:source_count]
        targets[sources] = by_size[:source_count]
    is_flipped = sample_row_mask(len(labels), rate, rng) & np.isin(labels, sources)
    return np.where(is_flipped, targets[labels], labels)


def hold_out_subgroups(points: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Split names: random rows are held out, and so is one whole cluster of each of the largest classes."""
    is_held_out = sample_row_mask(len(labels), HELD_OUT_FRACTION, rng)
    class_sizes = np.bincount(labels)
    for label in np.argsort(-class_sizes, kind="stable")[: max(1, len(class_sizes) // 5)]:
        rows = np.flatnonzero(labels == label)
        clusters = KMeans(SUBGROUP_COUNT, n_init=1, random_state=rng.integers(2**31)).fit_predict(points[rows])
        is_held_out[rows[clusters == np.argsort(np.bincount(clusters))[1]]] = True
    return np.where(is_held_out, "test", "train")
