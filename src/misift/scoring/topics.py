"""Off-topic images, alone or in small groups: those that resemble the core of no class, by cosine similarity."""

from functools import partial

import numpy as np

from misift.scoring.reference_set import ReferenceSet
from misift.system.parallel import map_in_threads, split_range

MIN_DIMENSIONS = 64  # unrelated samples are nearly orthogonal only in many dimensions
MIN_CLASS_SIZE = 10  # a smaller class has no reliable median similarity
SAMPLE_SIZE = 128
CORE_SAMPLE_SIZES = (5000, 50_000)
MIN_SUBTYPE_FRACTION = 0.1  # a group with this fraction of a class belongs to it, however it looks
CORE_FRACTION = 0.8
MAX_OFF_TOPIC_SCORE = 0.48  # tuned on PlantDoc, Grocery, Clothing and ELPV, mixed with each other


def compute_off_topic_scores(reference_set: ReferenceSet) -> np.ndarray:
    """Per row, 1 minus its similarity to the nearest core rows over its class's median similarity; NaN if unknown.

    Rows without a class are scored as one further class.
    """
    points = reference_set.points
    classes = reference_set.classes
    scores = np.full(len(points), np.nan)
    median_similarities = np.ones(len(points))
    is_core = np.ones(len(points), bool)
    if points.shape[1] < MIN_DIMENSIONS:
        return scores

    def normalize_points(rows: np.ndarray) -> np.ndarray:
        values = points[rows].astype(np.float32)
        norms = np.sqrt(np.einsum("ij,ij->i", values, values)).clip(1e-30)
        return values / norms[:, None]

    def score_class(rows: np.ndarray) -> None:
        has_class = classes[rows[0]] >= 0
        size = int((rows < reference_set.reference_count).sum()) if has_class else len(rows)
        if size < MIN_CLASS_SIZE:
            return
        # Rows are in pseudorandom order, the reference rows first.
        sample = normalize_points(rows[: min(size, SAMPLE_SIZE)])
        similarities = np.concatenate([normalize_points(rows[block]) @ sample.T for block in split_range(len(rows))])
        np.fill_diagonal(similarities, -1)
        rank = int(MIN_SUBTYPE_FRACTION * len(sample)) + 2
        affinities = np.partition(similarities, -rank, axis=1)[:, -rank]
        is_central = affinities >= np.quantile(affinities[:size], 1 - CORE_FRACTION)
        core_similarities = similarities[:, is_central[: len(sample)]].max(axis=1)
        max_similarities = np.maximum(core_similarities, affinities)
        median_similarities[rows] = max(np.median(max_similarities[:size]), 1e-6)
        has_topic = median_similarities[rows] > 0.3
        scores[rows] = np.where(has_topic, 1 - max_similarities / median_similarities[rows], np.nan)
        is_core[rows] = is_central | (1 - affinities / median_similarities[rows] < MAX_OFF_TOPIC_SCORE)

    order = np.argsort(classes, kind="stable")
    class_starts = np.flatnonzero(np.diff(classes[order])) + 1
    map_in_threads(score_class, np.split(order, class_starts))
    # A row that resembles another class is mislabeled, and not off-topic.
    core_rows = np.flatnonzero(is_core)

    def rescore_rows(rows: np.ndarray, core_rows: np.ndarray, core_points: np.ndarray) -> None:
        is_self = rows[:, None] == core_rows
        max_similarities = np.where(is_self, -1, normalize_points(rows) @ core_points.T).max(axis=1)
        scores[rows] = np.minimum(scores[rows], 1 - max_similarities / median_similarities[rows])

    # The small sample comes first, since it brings most scores below the limit.
    strides = dict.fromkeys(1 + len(core_rows) // size for size in CORE_SAMPLE_SIZES)
    for stride in strides:
        suspects = np.flatnonzero(scores > MAX_OFF_TOPIC_SCORE)
        if len(suspects):
            sampled_rows = core_rows[::stride]
            rescore = partial(rescore_rows, core_rows=sampled_rows, core_points=normalize_points(sampled_rows))
            map_in_threads(rescore, [suspects[block] for block in split_range(len(suspects), 128)])
    return scores.clip(0, 1)
