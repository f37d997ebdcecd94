"""Each row's evidence on a scale that is common to all datasets: relative to the members of the classes involved."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from misift.scoring.evidence import Evidence

PRIOR_ROWS = 8.0  # pseudo-observations that tie a class's mean and variance to those of all classes
MAX_CLASS_SIZE = 1000  # the training data has few larger classes
ENSEMBLES = ("ensemble", "given ensemble")  # their scores are log probabilities
ABSOLUTE_SCORES = ("ridge", "given ridge", "given vote")  # these mean the same in every dataset


@dataclass(frozen=True)
class RowFeatures:
    columns: dict[str, np.ndarray]
    dataset_values: list[float]  # the size and the spread of each estimator's margins


@dataclass(frozen=True)
class Moments:
    """Of a value among the members of each class, and of all classes."""

    means: np.ndarray
    deviations: np.ndarray
    overall_mean: float
    overall_deviation: float

    def standardize(self, values: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return (values - self.means[classes]) / self.deviations[classes]


def _measure_moments(values: np.ndarray, evidence: Evidence, weights: np.ndarray) -> Moments:
    labels = evidence.labels
    sizes = np.bincount(labels, weights, evidence.class_count) + PRIOR_ROWS
    mean = np.average(values, weights=weights)
    means = (np.bincount(labels, weights * values, evidence.class_count) + PRIOR_ROWS * mean) / sizes
    squares = np.square(values - means[labels])
    variance = np.average(squares, weights=weights) + 1e-4
    variances = (np.bincount(labels, weights * squares, evidence.class_count) + PRIOR_ROWS * variance) / sizes
    return Moments(means.astype(np.float32), np.sqrt(variances, dtype=np.float32), float(mean), float(variance**0.5))


def _describe_estimator(evidence: Evidence, name: str, memberships: np.ndarray) -> RowFeatures:
    """A margin is 0 on the boundary between the label and the rival, and about 1 for a typical row of the rival."""
    labels = evidence.labels
    rivals = evidence.rivals
    label_scores, rival_scores, third_scores = evidence.scores[name]
    if evidence.class_count == 2:
        third_scores = label_scores
    margins = rival_scores - label_scores
    leads = rival_scores - np.maximum(label_scores, third_scores)
    moments = _measure_moments(-margins, evidence, memberships)
    scale = float(np.hypot(moments.overall_mean, moments.overall_deviation / 2))
    columns = {"margin": margins / scale, "lead": leads / scale, "rival depth": moments.standardize(leads, rivals)}
    if name in ENSEMBLES:
        columns["log odds"] = margins
        columns["label score"] = label_scores
        columns["label depth"] = moments.standardize(-margins, labels)
        columns["label's mean margin"] = moments.means[labels] / scale
        columns["rival's mean margin"] = moments.means[rivals] / scale
        columns["rival's margin deviation"] = moments.deviations[rivals] / scale
    else:
        score_moments = _measure_moments(label_scores, evidence, memberships)
        columns["label typicality"] = score_moments.standardize(label_scores, labels)
        columns["rival typicality"] = score_moments.standardize(rival_scores, rivals)
    if name in ABSOLUTE_SCORES:
        columns["label score"] = label_scores
        columns["rival score"] = rival_scores
    named_columns = {f"{name} {key}": values for key, values in columns.items()}
    return RowFeatures(named_columns, [np.log(scale), moments.overall_deviation / scale])


def compute_row_features(evidence: Evidence) -> RowFeatures:
    labels = evidence.labels
    rivals = evidence.rivals
    is_reference = evidence.batches == 0
    memberships = is_reference * (1.001 - evidence.p_transition)
    distances = _measure_moments(evidence.log_distances, evidence, memberships)
    columns = {
        "label distance": distances.standardize(evidence.log_distances, labels),
        "rival distance": distances.standardize(evidence.log_distances, rivals),
        "transition log odds": logit(evidence.p_transition.clip(1e-4, 1 - 1e-4)),
        "information": evidence.information,
        "neighbor errors": evidence.neighbor_errors,
        "coherence": 4 * evidence.coherence,
    }
    for name, weights in (("member", memberships), ("label", is_reference)):
        sizes = np.bincount(labels, weights, evidence.class_count).astype(np.float32) + 1
        columns[f"{name} count"] = np.log(sizes.clip(max=MAX_CLASS_SIZE) / 50)[labels]
        columns[f"{name} count ratio"] = np.log(sizes[rivals] / sizes[labels])
    dataset_values = []
    for name in evidence.scores:
        features = _describe_estimator(evidence, name, memberships)
        columns |= features.columns
        dataset_values += features.dataset_values
    return RowFeatures(columns, dataset_values)
