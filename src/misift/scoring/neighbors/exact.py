"""The exact search on the CPU. Each distance between reference rows is computed once, for both counts and lists."""

import numpy as np

from misift.scoring.neighbors import kernels
from misift.scoring.reference_set import NeighborGraph, ReferenceSet
from misift.system.parallel import get_core_count, map_in_threads, split_range

EXTRA_CANDIDATES = 3  # candidates beyond the k-th, so that float32 rounding rarely forces a second search
MAX_THREADS = 16  # each thread allocates its own neighbor lists


def search_neighbors(reference_set: ReferenceSet, *, k: int, neighbor_count: int) -> NeighborGraph:
    """The `neighbor_count` nearest reference rows of each row, and its n_x exactly as float64 arithmetic gives it."""
    points = reference_set.points
    reference_count = reference_set.reference_count
    rows = np.arange(len(points))
    ranks = reference_set.clip_k(k)
    augmented, scale = _augment_points(reference_set)
    starts, stops = reference_set.get_class_ranges()
    list_length = max(neighbor_count, int(ranks.max()) + EXTRA_CANDIDATES)
    distances = np.full((len(points), list_length), np.inf, np.float32)
    indices = np.full(distances.shape, -1, np.int32)

    def scan_pairs(
        row_range: slice, column_starts: np.ndarray, column_stops: np.ndarray, radii: np.ndarray, tolerance: np.ndarray
    ) -> np.ndarray:
        block_size = 128 if points.shape[1] < 64 else 256
        slices = split_range(row_range.stop - row_range.start, block_size)
        blocks = np.array([(block.start, block.stop) for block in slices]) + row_range.start
        scaled_radii = radii / scale**2
        lower_bounds = (scaled_radii - tolerance).astype(np.float32)
        upper_bounds = (scaled_radii + tolerance).astype(np.float32)
        limits = (column_starts, column_stops, radii, lower_bounds, upper_bounds)
        is_symmetric = row_range.start == 0
        thread_count = min(get_core_count(), MAX_THREADS, len(blocks))

        def scan_blocks(thread_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            thread_distances = np.repeat(distances[:, -1:], distances.shape[1], axis=1)
            thread_indices = np.full_like(indices, -1)
            thread_blocks = np.ascontiguousarray(blocks[thread_index::thread_count])
            counts = kernels.scan_pairs(
                points, augmented, thread_blocks, *limits, thread_distances, thread_indices, is_symmetric
            )
            return counts, thread_distances, thread_indices

        results = map_in_threads(scan_blocks, range(thread_count))
        for _, thread_distances, thread_indices in results:
            kernels.merge_neighbor_lists(distances, indices, thread_distances, thread_indices)
        return np.sum([counts for counts, *_ in results], axis=0)

    # The within-class pass gives the radii, and the between-class pass counts the points inside them.
    within_class = [(slice(0, reference_count), rows + 1, stops)]
    reference_stops = np.full_like(rows, reference_count)
    between_classes = [(slice(0, reference_count), stops, reference_stops)]
    if reference_count < len(points):
        queries = slice(reference_count, len(points))
        within_class += [(queries, starts, stops)]
        between_classes += [(queries, np.zeros_like(rows), starts), (queries, stops, reference_stops)]
    for ranges in within_class:
        scan_pairs(*ranges, np.full(len(points), -np.inf), np.zeros(len(points)))

    candidates = np.ascontiguousarray(indices[:, : ranks.max() + EXTRA_CANDIDATES])
    refined = map_in_threads(
        lambda block: kernels.compute_exact_radii(points, rows[block], candidates[block], ranks[block]),
        split_range(len(rows), 8192),
    )
    radii = np.concatenate([block_radii for block_radii, _ in refined])
    closer_counts = np.concatenate([block_counts for _, block_counts in refined])
    # A bound on the float32 error of a distance from the row to any point near its radius.
    norm_bound = 2 * np.sqrt(augmented[:, -2].astype(np.float64)) + np.sqrt(radii) / scale
    tolerance = (points.shape[1] + 8) * np.finfo(np.float32).eps * norm_bound**2 + 1e-30
    is_near_tie = distances[:, candidates.shape[1] - 1] < radii / scale**2 + tolerance
    for row in np.flatnonzero((ranks > 0) & is_near_tie):
        row_slice = slice(row, row + 1)
        class_indices = np.arange(starts[row], stops[row], dtype=np.int32)
        radii[row_slice], closer_counts[row_slice] = kernels.compute_exact_radii(
            points, rows[row_slice], class_indices[None], ranks[row_slice]
        )

    if neighbor_count == 0:
        distances = np.full((len(rows), 1), -np.inf, np.float32)
        indices = np.full((len(rows), 1), -1, np.int32)
    for ranges in between_classes:
        closer_counts += scan_pairs(*ranges, radii, tolerance)
    return NeighborGraph(indices[:, :neighbor_count], np.maximum(distances[:, :neighbor_count], 0), closer_counts)


def _augment_points(reference_set: ReferenceSet) -> tuple[np.ndarray, float]:
    """Centered, scaled float32 rows [x, |x|^2, 1], so that one multiplication gives squared distances."""
    center, scale = reference_set.compute_standardization()
    augmented = np.ones((len(reference_set.points), len(center) + 2), np.float32)
    for block_slice in split_range(len(augmented), 8192):
        block = (reference_set.points[block_slice] - center) / scale
        augmented[block_slice, :-2] = block
        augmented[block_slice, -2] = np.einsum("ij,ij->i", block, block)
    return augmented, scale
