"""The methods that a user would run instead."""

import warnings

import numpy as np
from joblib import Memory

from misift.system.environment import get_cache_directory

memory = Memory(get_cache_directory() / "benchmarks", verbose=0)  # keyed by the arguments and the function's source


def run_datalab(embeddings: np.ndarray, labels: np.ndarray, checks: tuple[str, ...] = ("label",)) -> np.ndarray:
    """The rows whose label cleanlab's Datalab flags, when it runs `checks`."""
    from cleanlab import Datalab

    lab = Datalab({"label": labels}, label_name="label", verbosity=0)
    lab.find_issues(features=embeddings, issue_types={check: {} for check in checks})
    return lab.get_issues("label")["is_label_issue"].to_numpy()


@memory.cache
def cross_validate(embeddings: np.ndarray, labels: np.ndarray, c: float | None) -> np.ndarray:
    """5-fold probabilities of a logistic regression with the inverse penalty `c`, or for None of 10 neighbors."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.neighbors import KNeighborsClassifier

    model = KNeighborsClassifier(10) if c is None else LogisticRegression(C=c, max_iter=300)
    with warnings.catch_warnings(action="ignore"):  # about classes with fewer than 5 samples
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        return cross_val_predict(model, embeddings, labels, cv=folds, method="predict_proba").astype(np.float32)


@memory.cache
def run_cleanlab(
    embeddings: np.ndarray, labels: np.ndarray, classifiers: tuple[float | None, ...]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """cleanlab's flags in each configuration, and its error scores for each of `classifiers`: see `cross_validate`."""
    from cleanlab.filter import find_label_issues

    flags = [run_datalab(embeddings, labels)]
    scores = []
    for c in classifiers:
        probabilities = cross_validate(embeddings, labels, c)
        scores.append(-probabilities[np.arange(len(labels)), labels])
        for method in ("prune_by_noise_rate", "both", "confident_learning"):
            flags.append(find_label_issues(labels, probabilities, filter_by=method, n_jobs=1))
    return flags, scores


def run_oracle(embeddings: np.ndarray, true_labels: np.ndarray, labels: np.ndarray, c: float) -> np.ndarray:
    """P(label is wrong) from a regression that is cross-fitted to the true labels, and the true transition matrix."""
    counts = np.full((true_labels.max() + 1,) * 2, 1e-3)
    np.add.at(counts, (true_labels, labels), 1)
    joint = cross_validate(embeddings, true_labels, c) * (counts / counts.sum(axis=1, keepdims=True))[:, labels].T
    return 1 - joint[np.arange(len(labels)), labels] / joint.sum(axis=1)


def compute_tree_score(embeddings: np.ndarray, labels: np.ndarray, k: int = 5) -> np.ndarray:
    """The paper's score from SciPy's k-d tree, on all cores."""
    from scipy.spatial import cKDTree
    from scipy.special import digamma

    radii = np.empty(len(labels))
    for label in np.unique(labels):
        members = embeddings[labels == label]
        radii[labels == label] = cKDTree(members).query(members, k + 1, workers=-1)[0][:, -1]
    counts = cKDTree(embeddings).query_ball_point(embeddings, radii * (1 - 1e-12), return_length=True, workers=-1)
    return digamma(k) + digamma(len(labels)) - digamma(counts) - digamma(np.bincount(labels)[labels])
