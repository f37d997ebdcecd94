"""The canonical row order that every search and model works on, and the result of a neighbor search."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import pandas as pd

from misift.system.memmap import gather_rows
from misift.system.parallel import split_range


@dataclass(frozen=True)
class ReferenceSet:
    """Distinct (embedding, class) rows: first the reference rows, sorted by class, and then the queries.

    A reference row's label is evidence about other rows. A query is scored against them and influences nothing.
    """

    points: np.ndarray  # (rows, dimensions)
    classes: np.ndarray  # (rows,) class indices; -1 for a query whose label no reference row has
    reference_count: int
    class_count: int
    hashes: np.ndarray  # (rows,) of the points; they replace random numbers, so that no row's draw depends on another

    @property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.classes[: self.reference_count], minlength=self.class_count)

    @property
    def class_starts(self) -> np.ndarray:
        """The index of each class's first row."""
        return self.class_sizes.cumsum() - self.class_sizes

    def sample_positions(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` pseudorandom positions in `rows`."""
        return np.argsort(self.hashes[rows], kind="stable")[:count]

    def get_class_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the start and stop index of the reference rows of its class."""
        sorted_classes = self.classes[: self.reference_count]
        starts = np.searchsorted(sorted_classes, self.classes)
        stops = np.searchsorted(sorted_classes, self.classes, "right")
        return starts, stops

    def clip_k(self, k: int) -> np.ndarray:
        """For each row, `k` limited to the number of other reference rows in its class."""
        starts, stops = self.get_class_ranges()
        is_reference = np.arange(len(starts)) < self.reference_count
        return np.minimum(k, stops - starts - is_reference)

    def compute_standardization(self) -> tuple[np.ndarray, float]:
        """A center and a scale that keep float32 arithmetic on the points accurate."""
        points = self.points[: self.reference_count]
        stride = max(1, len(points) // 2048)
        center = np.median(points[::stride].astype(np.float64), axis=0)
        max_deviation = np.abs([points.max(axis=0) - center, points.min(axis=0) - center]).max()
        return center, float(max_deviation) or 1.0


@dataclass(frozen=True)
class NeighborGraph:
    """Each row's nearest reference rows, itself excluded."""

    indices: np.ndarray  # (rows, neighbors) nearest first; -1 where there are too few reference rows
    distances: np.ndarray  # (rows, neighbors) squared, in a unit common to all rows
    closer_counts: np.ndarray  # (rows,) n_x: the reference rows strictly closer than the k-th of the same class


def build_reference_set(
    embeddings: np.ndarray, labels: pd.Series, batches: np.ndarray | None = None, groups: np.ndarray | None = None
) -> tuple[ReferenceSet, np.ndarray, np.ndarray]:
    """Collapse identical rows, so that copies are no evidence for each other, and order rows and classes by content.

    Rows of one label and batch that share a number in `groups` count as identical.
    Labeled rows of batch 0 are the reference rows. Neither the row order nor the class names affect the result.
    Also returns each distinct row's first input index, and each input row's index in the set.
    """
    hashes, content_ranks = _hash_rows(embeddings)
    codes = pd.factorize(labels, sort=True)[0]
    labeled_batches = 0 if batches is None else batches
    batches = np.where(codes < 0, np.iinfo(np.int8).max, labeled_batches)
    reference_rows = np.flatnonzero(batches == 0)
    reference_rows = reference_rows[np.lexsort((codes[reference_rows], content_ranks[reference_rows]))]
    reference_codes = pd.unique(codes[reference_rows])
    class_indices = np.full(codes.max(initial=0) + 2, -1)
    class_indices[reference_codes] = np.arange(len(reference_codes))
    classes = class_indices[codes]
    keys = batches.astype(np.int64) * (len(reference_codes) + 1) + classes + 1
    representatives = np.arange(len(keys))
    if groups is not None and len(groups):
        copies = np.flatnonzero(pd.Series(groups).duplicated(keep=False))
        copies = copies[np.argsort(content_ranks[copies])]
        # The copy nearest to the mean represents its group, which avoids screenshots and added borders.
        center = embeddings.mean(axis=0, dtype=np.float64)
        squared_distances = [np.square(embeddings[row] - center).sum() for row in copies]
        distances = pd.Series(squared_distances, copies, np.float32)
        representatives[copies] = distances.groupby([groups[copies], keys[copies]]).transform("idxmin")
    keys = keys * len(content_ranks) + content_ranks[representatives]
    _, first_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
    first_indices = representatives[first_indices]
    points = gather_rows((embeddings, first_indices))
    reference_count = int((batches[first_indices] == 0).sum())
    reference_set = ReferenceSet(
        points, classes[first_indices], reference_count, len(reference_codes), hashes[first_indices]
    )
    return reference_set, first_indices, inverse_indices


def _hash_rows(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's hash, and its rank among the distinct rows in a pseudorandom order that depends on values alone."""
    digests = np.empty(len(embeddings), "S16")
    for block in split_range(len(embeddings)):
        rows = np.ascontiguousarray(embeddings[block] + 0.0)  # adding zero turns -0.0 into 0.0
        digests[block] = [blake2b(row, digest_size=16).digest() for row in rows]
    return digests.view("<u4")[::4].astype(np.int64), np.unique(digests, return_inverse=True)[1]
