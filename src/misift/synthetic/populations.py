"""Random populations of embeddings, with the structure that encoders give to photos.

Classes form families of look-alikes and consist of modes. Some images show their class weakly or partly show another.
Styles, such as cameras and backgrounds, cut across the classes. Each property is absent from some populations.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from misift.synthetic.sampling import draw_categories, draw_log_uniform, draw_strength

MERGE_PROBABILITY = 0.12


@dataclass(frozen=True)
class Population:
    embeddings: np.ndarray  # (rows, dimensions)
    other_embeddings: np.ndarray  # of the same images, as an annotator or another model sees them
    labels: np.ndarray  # the true classes


def measure_class_distances(centers: np.ndarray) -> np.ndarray:
    """(classes, classes), with an infinite diagonal."""
    return cdist(centers, centers) + np.diag(np.full(len(centers), np.inf))


def compute_affinities(distances: np.ndarray, exponent: float) -> np.ndarray:
    """1 for each class's nearest class, and less for the others."""
    return (distances.min(axis=1, keepdims=True) / distances) ** exponent


def _draw_labels(row_count: int, class_count: int, rng: np.random.Generator) -> np.ndarray:
    weights = np.exp(rng.normal(0, draw_strength(rng, 0.6, 0.1, 0.8), class_count))
    if rng.random() < 0.45:
        weights *= np.geomspace(1, 1 / draw_log_uniform(rng, 2, 150), class_count)
    sizes = np.maximum(3, np.round(row_count * weights / weights.sum())).astype(int)
    return np.repeat(np.arange(class_count), rng.permutation(sizes))


def _draw_centers(families: np.ndarray, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """One per element of `families`. The median distance from a center to the nearest other one is 1."""
    class_count = len(families)
    family_centers = rng.normal(0, draw_strength(rng, 0.7, 0.3, 2.5), (class_count, dimensions))
    family_scales = np.exp(rng.normal(0, draw_strength(rng, 0.6, 0.2, 0.7), (class_count, 1)))
    class_scales = np.exp(rng.normal(0, draw_strength(rng, 0.7, 0.1, 0.5), (class_count, 1)))
    offsets = class_scales * family_scales[families] * rng.standard_normal((class_count, dimensions))
    centers = family_centers[families] + offsets
    centers -= centers.mean(axis=0)
    return centers / np.median(measure_class_distances(centers).min(axis=1))


def _draw_mode_offsets(labels: np.ndarray, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Offsets of unit expected norm. A mode is anything from half of a class to a few shots of one scene."""
    offsets = np.empty((len(labels), dimensions))
    mode_count = round(draw_log_uniform(rng, 2, 60))
    concentration = draw_log_uniform(rng, 0.3, 3)
    for label in range(labels.max() + 1):
        rows = np.flatnonzero(labels == label)
        modes = rng.choice(mode_count, len(rows), p=rng.dirichlet(np.full(mode_count, concentration)))
        offsets[rows] = rng.normal(0, dimensions**-0.5, (mode_count, dimensions))[modes]
    return offsets


def _draw_correlated(shape: tuple[int, ...], correlation: float, rng: np.random.Generator) -> np.ndarray:
    """Two standard normal arrays of `shape`: one for the encoder and one for the other observer."""
    first, second = rng.standard_normal((2, *shape))
    return np.stack([first, correlation * first + np.sqrt(1 - correlation**2) * second])


def _mix_classes(
    content: np.ndarray, labels: np.ndarray, centers: np.ndarray, deviation: float, rng: np.random.Generator
) -> np.ndarray:
    """Move some rows of `content` (2, rows, dimensions) toward another class or none. Their labels remain correct.

    Encoders tend to resolve an ambiguous image into one class, so a correct row can lie amid a similar class. That
    is more frequent for a weak encoder, which also has a large `deviation` within the classes.
    """
    class_count = len(centers)
    row_count = len(labels)
    distances = measure_class_distances(centers)
    correlation = rng.uniform(0.3, 0.9)

    def move_rows(
        content: np.ndarray, targets: np.ndarray, thresholds: np.ndarray, max_steepness: float = 2.2
    ) -> np.ndarray:
        """A row moves over half of the way to its target if a standard normal value exceeds its threshold."""
        steepness = draw_log_uniform(rng, 0.4 * max_steepness, max_steepness)
        fractions = expit(steepness * (_draw_correlated((row_count,), correlation, rng) - thresholds))
        return content + fractions[..., None] * (targets - content)

    if rng.random() < 0.6:
        affinities = compute_affinities(distances, rng.uniform(2, 10))
        rivals = draw_categories(affinities[labels], rng)
        rival_rows = np.searchsorted(labels, rivals) + rng.integers(np.bincount(labels)[rivals])
        asymmetries = np.exp(rng.normal(0, 0.25, distances.shape))
        base_threshold = -0.55 * np.log2(deviation) + rng.uniform(-0.3, 1)
        thresholds = base_threshold * (distances ** rng.uniform(0.3, 1) * asymmetries)[labels, rivals]
        content = move_rows(content, content[:, rival_rows], thresholds.clip(0.4))
    if rng.random() < 0.55:
        class_thresholds = rng.uniform(1, 3) * np.exp(rng.normal(0, 0.25, class_count))
        content = move_rows(content, np.zeros(1), class_thresholds[labels])
    if rng.random() < min(0.5, 1.8 / class_count**2 + 0.03):  # defects of any severity, down to invisible ones
        intact = np.bincount(labels).argmax()
        intact_rows = rng.choice(np.flatnonzero(labels == intact), row_count)
        targets = np.where(labels[:, None] == intact, content, content[:, intact_rows])
        content = move_rows(content, targets, rng.uniform(0.1, 1.3, class_count)[labels], max_steepness=3.2)
    return content


def _draw_style_offsets(
    labels: np.ndarray, families: np.ndarray, dimensions: int, rng: np.random.Generator
) -> np.ndarray:
    """Offsets of unit expected norm that the classes of a family share, each class with frequencies of its own."""
    style_count = round(draw_log_uniform(rng, 2, 30))
    frequencies = rng.dirichlet(np.full(style_count, draw_log_uniform(rng, 0.3, 20)), len(families))
    styles = draw_categories(frequencies[labels], rng)
    offsets = rng.normal(0, dimensions**-0.5, (families.max() + 1, style_count, dimensions))
    return offsets[families[labels], styles]


def _merge_classes(content: np.ndarray, labels: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """Move some classes onto another, so that the encoder sees little or nothing of their difference."""
    class_count = labels.max() + 1
    content = content.copy()
    for _ in range(rng.integers(1, class_count // 5 + 2)):
        source, target = rng.choice(class_count, 2, replace=False)
        rows = np.flatnonzero(labels == source)
        targets = content[0, rng.choice(np.flatnonzero(labels == target), len(rows))]
        offset = content[0, rows].mean(axis=0) - content[0, labels == target].mean(axis=0)
        content[0, rows] = targets + offset * min(1, rng.uniform(0, 2) * deviation / (np.linalg.norm(offset) + 1e-9))
    return content


def draw_population(row_count: int, class_count: int, rng: np.random.Generator) -> Population:
    """About `row_count` rows."""
    labels = _draw_labels(row_count, class_count, rng)
    row_count = len(labels)
    dimensions = round(draw_log_uniform(rng, 8, 256))
    class_dimensions = round(draw_log_uniform(rng, min(dimensions, 3 + np.sqrt(class_count)), dimensions))
    families = rng.integers(rng.integers(1, class_count * 2 // 3 + 1), size=class_count)
    centers = np.pad(_draw_centers(families, class_dimensions, rng), ((0, 0), (0, dimensions - class_dimensions)))
    is_gaussian = rng.random() < 0.18
    deviation = 1 / draw_log_uniform(rng, 2, 14)
    content = np.stack([centers[labels]] * 2)
    scales = np.ones((row_count, 1))
    spectrum = np.ones(dimensions)
    if not is_gaussian:
        deviation = 1 / draw_log_uniform(rng, 3.5, 18)
        content += draw_strength(rng, 0.8, 0.15, 1) * _draw_mode_offsets(labels, dimensions, rng)
        content = _mix_classes(content, labels, centers, deviation, rng)
        for groups in (families, np.zeros_like(families)):
            content += draw_strength(rng, 0.55, 0.2, 1.8) * _draw_style_offsets(labels, groups, dimensions, rng)
        scales *= np.exp(rng.normal(0, rng.uniform(0, 0.25), (row_count, 1)))
        scales *= np.exp(rng.normal(0, rng.uniform(0, 0.25), (class_count, 1)))[labels]
        spectrum = rng.permutation(np.arange(1, dimensions + 1) ** -rng.uniform(0, 0.7))
        spectrum /= np.sqrt(np.mean(spectrum**2))
    (merging_rng,) = rng.spawn(1)
    if merging_rng.random() < MERGE_PROBABILITY:
        content = _merge_classes(content, labels, deviation, merging_rng)
    noise = deviation * scales * spectrum * _draw_correlated((row_count, dimensions), rng.uniform(0.2, 0.9), rng)
    embeddings = content[0] + noise[0]
    if not is_gaussian and rng.random() < 0.6:
        offset = rng.normal(0, rng.uniform(0, 1.5) * embeddings.std(), dimensions)
        embeddings += offset
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return Population(embeddings.astype(np.float32), content[1] + draw_log_uniform(rng, 0.4, 1.5) * noise[1], labels)
