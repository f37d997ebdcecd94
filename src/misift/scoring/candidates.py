"""Candidate classes per row. Probabilities are held only for these, so that cost does not grow with the classes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from misift.scoring.reference_set import NeighborGraph, ReferenceSet
from misift.system.parallel import map_in_threads, split_range

MAX_CANDIDATES = 12


@dataclass(frozen=True)
class Candidates:
    classes: np.ndarray  # (rows, slots) class indices
    multiplicity: np.ndarray  # (slots,) 1, except that with many classes the last slot represents all unlisted ones
    class_count: int

    def select(self, rows: np.ndarray | slice) -> Candidates:
        return Candidates(self.classes[rows], self.multiplicity, self.class_count)

    def get_top_classes(self, scores: np.ndarray) -> np.ndarray:
        """The class with the highest of `scores` (rows, slots) in each row."""
        return self.classes[np.arange(len(scores)), scores.argmax(axis=1)]

    def compute_entropies(self, probabilities: np.ndarray) -> np.ndarray:
        """Per row of `probabilities` (rows, slots), in nats. A slot for several classes is spread evenly over them."""
        return sum_rows(entr(probabilities)) + probabilities @ np.log(self.multiplicity)


def sum_rows(values: np.ndarray) -> np.ndarray:
    """`values.sum(axis=1)`, several times faster for short rows."""
    return values @ np.ones(values.shape[1], values.dtype)


def normalize_rows(values: np.ndarray) -> np.ndarray:
    return values / sum_rows(values)[:, None]


def select_candidates(reference_set: ReferenceSet, graph: NeighborGraph, points: np.ndarray) -> Candidates:
    """Each row's own label, its neighbors' classes and the nearest class means, and then one random other class."""
    class_count = reference_set.class_count
    classes = reference_set.classes
    if class_count <= MAX_CANDIDATES:
        all_classes = np.tile(np.arange(class_count, dtype=np.int32), (len(points), 1))
        return Candidates(all_classes, np.ones(class_count, np.float32), class_count)
    means = np.add.reduceat(points[: reference_set.reference_count], reference_set.class_starts)
    means /= np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12)
    unlisted_count = class_count - MAX_CANDIDATES + 1
    random_ranks = MAX_CANDIDATES - 1 + (reference_set.hashes >> 8) % unlisted_count  # the low bits select the fold

    def select_block(block: slice) -> np.ndarray:
        scores = points[block] @ means.T
        scores /= np.abs(scores).max(axis=1, keepdims=True).clip(1e-12) / 2
        rows = np.arange(len(scores))
        for neighbors in graph.indices[block].T:
            scores[rows, classes[neighbors]] += neighbors >= 0
        scores[rows, classes[block]] += 1e3 * (classes[block] >= 0)
        order = np.argpartition(-scores, MAX_CANDIDATES - 2, axis=1)
        top_classes = order[:, : MAX_CANDIDATES - 1]
        random_classes = order[rows, random_ranks[block]]
        return np.column_stack([top_classes, random_classes]).astype(np.int32)

    block_size = max(64, 2**20 // class_count)
    blocks = map_in_threads(select_block, split_range(len(points), block_size))
    multiplicity = np.append(np.ones(MAX_CANDIDATES - 1), unlisted_count).astype(np.float32)
    return Candidates(np.concatenate(blocks), multiplicity, class_count)
