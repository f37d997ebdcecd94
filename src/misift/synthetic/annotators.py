"""Simulated annotators: processes that turn true classes into labels with errors."""

from dataclasses import dataclass

import numpy as np

from misift.synthetic.populations import compute_affinities, measure_class_distances
from misift.synthetic.sampling import draw_categories, draw_key, draw_log_uniform

CLEAN_PROBABILITY = 0.25
MIXTURE_PROBABILITY = 0.18  # that a second process labels some of the rows
# The share of each process among the datasets with errors.
PROCESS_SHARES = {
    "uniform": 0.22,
    "similar": 0.08,  # to any class, but more often to a similar one
    "nearest": 0.13,
    "pairs": 0.04,  # to one fixed class, similar or not
    "one-way": 0.11,  # from a few classes only
    "large-into-small": 0.08,
    "ambiguous": 0.1,  # the rows nearest to another class
    "human": 0.24,  # the same with varying attention, and with habitual confusions
}
MAX_RATE = 0.45
RIDGE_PENALTY = 0.05  # times the mean eigenvalue


@dataclass(frozen=True)
class Perception:
    """How the images look to an annotator."""

    true_labels: np.ndarray
    scores: np.ndarray  # (rows, classes), near 1 for the class of a clear image
    distances: np.ndarray  # between the classes


def perceive_classes(points: np.ndarray, labels: np.ndarray) -> Perception:
    """The scores are the leave-one-out predictions of a ridge regression on the true `labels`."""
    features = np.column_stack([(points - points.mean(axis=0)) / points.std(), np.ones(len(points))])
    gram = features.T @ features
    gram += RIDGE_PENALTY * max(len(points), 10 * len(gram)) * np.eye(len(gram))
    weights = np.linalg.solve(gram, features.T)
    leverages = np.einsum("ij,ji->i", features, weights)[:, None]
    targets = np.eye(labels.max() + 1)[labels]
    scores = (features @ (weights @ targets) - leverages * targets) / (1 - leverages)
    means = np.stack([points[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    return Perception(labels, scores, measure_class_distances(means))


def flip_smallest_margins(labels: np.ndarray, scores: np.ndarray, rate: float) -> np.ndarray:
    """Give the best other class to the `rate` of the rows whose label leads it by the least in `scores`."""
    rows = np.arange(len(labels))
    other_scores = scores.copy()
    other_scores[rows, labels] = -np.inf
    flipped = np.argsort(scores[rows, labels] - other_scores.max(axis=1))[: round(rate * len(labels))]
    noisy = labels.copy()
    noisy[flipped] = other_scores[flipped].argmax(axis=1)
    return noisy


def _draw_instance_errors(perception: Perception, process: str, rate: float, rng: np.random.Generator) -> np.ndarray:
    labels = perception.true_labels
    scores = perception.scores
    scale = max(0.2, scores[np.arange(len(labels)), labels].mean()) / 0.7
    if process == "ambiguous":
        return flip_smallest_margins(
            labels, scores + rng.normal(0, scale * rng.uniform(0.05, 0.25), scores.shape), rate
        )
    deviation = draw_log_uniform(rng, 0.17, 0.6)
    row_deviations = deviation * scale * np.exp(rng.normal(0, rng.uniform(0, 0.6), (len(labels), 1)))
    habits = rng.uniform(0, 2) * compute_affinities(perception.distances, 4)
    habits += rng.normal(0, 0.3, habits.shape)
    perceived = scores + rng.normal(0, row_deviations, scores.shape) + deviation * habits[labels]
    return flip_smallest_margins(labels, perceived, rate)


def _draw_class_errors(perception: Perception, process: str, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Errors that depend on the true class alone."""
    labels = perception.true_labels
    class_count = len(perception.distances)
    identity = np.eye(class_count)
    rates = rate * np.exp(rng.normal(0, 0.5 * (rng.random() < 0.3), class_count))
    rates = rates.clip(max=MAX_RATE)
    directions = identity[perception.distances.argmin(axis=1)]
    source_count = rng.integers(1, max(1, round(0.3 * class_count)) + 1)
    match process:
        case "uniform":
            directions = 1 - identity
            if class_count >= 5 and len(labels) > 80 * class_count and rng.random() < 0.25:
                rates[:] = rng.uniform(0.4, min(0.82, 1 - 1.9 / class_count))  # the true label is still the commonest
        case "similar":
            directions = compute_affinities(perception.distances, rng.uniform(1, 8))
            directions *= np.exp(rng.normal(0, 0.5, directions.shape))
        case "pairs":
            directions = np.roll(identity, 1, axis=1)
        case "one-way":
            rates[rng.permutation(class_count)[source_count:]] = 0
            if rng.random() < 0.3:
                directions = identity[draw_categories(1 - identity, rng)]
        case "large-into-small":
            by_size = np.argsort(np.bincount(labels), kind="stable")
            directions[by_size[::-1][:source_count]] = identity[by_size[:source_count]]
            rates[by_size[:-source_count]] = 0
    return np.where(rng.random(len(labels)) < rates[labels], draw_categories(directions[labels], rng), labels)


def _draw_errors(perception: Perception, rng: np.random.Generator) -> np.ndarray:
    process = draw_key(PROCESS_SHARES, rng)
    rate = draw_log_uniform(rng, 0.008, MAX_RATE) if rng.random() < 0.6 else rng.uniform(0.05, MAX_RATE)
    draw_errors = _draw_instance_errors if process in ("ambiguous", "human") else _draw_class_errors
    return draw_errors(perception, process, rate, rng)


def draw_labels(perception: Perception, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < CLEAN_PROBABILITY:
        return perception.true_labels
    labels = _draw_errors(perception, rng)
    if rng.random() < MIXTURE_PROBABILITY:
        is_replaced = rng.random(len(labels)) < rng.uniform(0.1, 0.5)
        labels = np.where(is_replaced, _draw_errors(perception, rng), labels)
    return labels
