"""The search for large datasets: neighbors from an inverted-file index, and large counts estimated from a sample.

The index is built on BLAS, because faiss bundles an OpenMP runtime that aborts beside torch's on macOS.
"""

import numpy as np
from scipy.sparse import csr_array

from misift.scoring.neighbors.kernels import insert_candidates
from misift.scoring.reference_set import NeighborGraph, ReferenceSet
from misift.system.device import get_device
from misift.system.memmap import allocate_array
from misift.system.parallel import get_core_count, map_in_threads, split_range
from misift.system.progress import track_progress

CELL_SIZE = 256
PROBE_COUNT = 16
KMEANS_ITERATIONS = 6
MAX_EXHAUSTIVE_ROWS = 20_000  # up to this size, comparing with every row is as fast as building an index
QUERY_BLOCK_SIZE = 65_536
TILE_SIZE = 512
COUNT_SAMPLE_SIZE = 8192
type NeighborLists = tuple[np.ndarray, np.ndarray]  # per query, ascending squared distances and their indices


def _create_neighbor_lists(row_count: int, length: int) -> NeighborLists:
    distances = np.full((row_count, length), np.inf, np.float32)
    indices = np.full((row_count, length), -1, np.int32)
    return distances, indices


def _scan_targets(
    queries: np.ndarray,
    rows: np.ndarray,
    self_indices: np.ndarray,
    targets: np.ndarray,
    target_indices: np.ndarray,
    lists: NeighborLists,
) -> None:
    """Insert `targets` into the lists of `queries[rows]` as `target_indices`, skipping each query's `self_indices`."""
    for columns in split_range(len(targets), 4 * TILE_SIZE):
        tile = targets[columns]
        norms = np.einsum("ij,ij->i", tile, tile)
        for block in split_range(len(rows), TILE_SIZE):
            products = queries[rows[block]] @ tile.T
            insert_candidates(products, norms, rows[block], self_indices, target_indices[columns], *lists)
            del products  # before the next tile is allocated


def _search_exhaustively(
    queries: np.ndarray, self_indices: np.ndarray, targets: np.ndarray, count: int
) -> NeighborLists:
    lists = _create_neighbor_lists(len(queries), count)
    target_indices = np.arange(len(targets))
    blocks = [np.arange(block.start, block.stop) for block in split_range(len(queries), 8 * TILE_SIZE)]
    map_in_threads(lambda rows: _scan_targets(queries, rows, self_indices, targets, target_indices, lists), blocks)
    return lists


def _find_cells(points: np.ndarray, centroids: np.ndarray, count: int) -> np.ndarray:
    return _search_exhaustively(points, np.full(len(points), -1), centroids, count)[1]


def _group_by_cell(cells: np.ndarray, cell_count: int) -> list[np.ndarray]:
    order = np.argsort(cells, kind="stable")
    cell_starts = np.searchsorted(cells[order], np.arange(1, cell_count))
    return np.split(order, cell_starts)


def _search_index(queries: np.ndarray, self_indices: np.ndarray, targets: np.ndarray, count: int) -> NeighborLists:
    """The `count` nearest `targets` of each query, except `self_indices`. Distances omit the query's norm."""
    if len(targets) <= MAX_EXHAUSTIVE_ROWS:
        return _search_exhaustively(queries, self_indices, targets, count)
    if get_device().startswith("cuda"):
        from misift.scoring.neighbors import gpu

        return gpu.find_nearest(queries, self_indices, targets, count, get_device())
    sample_indices = np.random.default_rng(0).permutation(len(targets))[: len(targets) // 8]
    sample = targets[sample_indices]
    centroids = sample[: len(targets) // CELL_SIZE].copy()
    for _ in range(KMEANS_ITERATIONS):
        cells = _find_cells(sample, centroids, 1)[:, 0]
        coordinates = (cells, np.arange(len(sample)))
        membership = csr_array((np.ones(len(sample), np.float32), coordinates), (len(centroids), len(sample)))
        sizes = membership.sum(axis=1)[:, None]
        centroids = np.where(sizes > 0, membership @ sample / sizes.clip(1), centroids)
    probes = _find_cells(queries, centroids, min(PROBE_COUNT, len(centroids)))
    target_count = len(targets)
    is_self_join = len(queries) >= target_count and np.array_equal(self_indices[:target_count], np.arange(target_count))
    target_cells = probes[:target_count] if is_self_join else _find_cells(targets, centroids, 1)
    members = _group_by_cell(target_cells[:, 0], len(centroids))
    lists = _create_neighbor_lists(len(queries), count)

    def scan_block(block: slice) -> None:
        probes_by_cell = _group_by_cell(probes[block].ravel(), len(centroids))
        for target_indices, entries in zip(members, probes_by_cell, strict=True):
            if len(entries):
                rows = block.start + entries // probes.shape[1]
                _scan_targets(queries, rows, self_indices, targets[target_indices], target_indices, lists)

    blocks = split_range(len(queries), QUERY_BLOCK_SIZE)
    for group in track_progress(split_range(len(blocks), get_core_count()), "Finding neighbors"):
        map_in_threads(scan_block, blocks[group])
    return lists


def find_nearest(points: np.ndarray, count: int) -> np.ndarray:
    """The indices (rows, count) of each row's nearest other rows; -1 where there are too few."""
    points = points.astype(np.float32, copy=False)
    return _search_index(points, np.arange(len(points)), points, count)[1]


def search_neighbors(reference_set: ReferenceSet, *, k: int, neighbor_count: int) -> NeighborGraph:
    reference_count = reference_set.reference_count
    classes = reference_set.classes
    ranks = reference_set.clip_k(k)
    center, scale = reference_set.compute_standardization()
    points = allocate_array(reference_set.points.shape, np.float32)
    for block in split_range(len(points)):
        points[block] = (reference_set.points[block] - center) / scale
    distances, indices = _search_index(points, np.arange(len(points)), points[:reference_count], neighbor_count)
    is_same_class = (classes.astype(np.int32)[indices] == classes[:, None]) & (indices >= 0)
    closer_counts = (is_same_class.cumsum(axis=1, dtype=np.int16) < ranks[:, None]).sum(axis=1)

    # Where the list ends before the k-th same-class neighbor, find that neighbor and count a sample of the rest.
    truncated = np.flatnonzero(closer_counts == neighbor_count)
    truncated = truncated[np.argsort(classes[truncated], kind="stable")]
    radii = np.zeros(len(classes), np.float32)
    starts, stops = reference_set.get_class_ranges()
    class_boundaries = np.flatnonzero(np.diff(classes[truncated])) + 1
    rows_by_class = np.split(truncated, class_boundaries) if len(truncated) else []
    for rows in rows_by_class:
        start = starts[rows[0]]
        stop = stops[rows[0]]
        class_distances = _search_index(points[rows], rows - start, points[start:stop], k)[0]
        radii[rows] = class_distances[np.arange(len(rows)), ranks[rows] - 1]
    sample = points[np.random.default_rng(0).permutation(reference_count)[:COUNT_SAMPLE_SIZE]]
    sample_norms = np.square(sample).sum(axis=1)

    def estimate_counts(block: slice) -> None:
        rows = truncated[block]
        sample_distances = sample_norms - 2 * points[rows] @ sample.T
        is_unlisted_closer = (sample_distances > distances[rows, -1:]) & (sample_distances < radii[rows, None])
        unlisted_counts = is_unlisted_closer.sum(axis=1) * reference_count // len(sample)
        closer_counts[rows] = np.minimum(neighbor_count + unlisted_counts, reference_count - 1)

    map_in_threads(estimate_counts, split_range(len(truncated), 128))
    distances += np.einsum("ij,ij->i", points, points)[:, None]
    return NeighborGraph(indices, distances.clip(0), closer_counts)
