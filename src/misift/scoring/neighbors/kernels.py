"""Compiled kernels of the exact search: squared distances in cache-sized float32 tiles, near-ties in float64."""

import numpy as np
from numba import int32, njit

TILE_COLUMNS = 512


@njit(nogil=True, cache=True)
def compute_exact_distance(points: np.ndarray, first: int, second: int) -> float:
    """The float64 squared distance, which resolves every near-tie in both radii and counts."""
    total = 0.0
    for axis in range(points.shape[1]):
        difference = np.float64(points[first, axis]) - np.float64(points[second, axis])
        total += difference * difference
    return total


@njit(nogil=True, cache=True, inline="always")
def _insert_neighbor(distances: np.ndarray, indices: np.ndarray, row: int, distance: float, index: int) -> float:
    """Insert a neighbor into a row's sorted list and return the list's largest distance."""
    slot = distances.shape[1] - 1
    while slot > 0 and distances[row, slot - 1] > distance:
        distances[row, slot] = distances[row, slot - 1]
        indices[row, slot] = indices[row, slot - 1]
        slot -= 1
    distances[row, slot] = distance
    indices[row, slot] = index
    return distances[row, -1]


@njit(nogil=True, cache=True, fastmath={"nnan", "nsz"}, locals={"inside_count": int32, "candidate_count": int32})
def _count_inside_radii(
    tile_row: np.ndarray,
    bounds: tuple[float, float, float],
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
    max_distances: np.ndarray,
    counts: np.ndarray,
) -> tuple[int, int]:
    """Count the distances below the row's and each column's lower bound, and the near-ties and new neighbors."""
    lower_bound, upper_bound, max_distance = bounds
    inside_count = 0
    candidate_count = 0
    for column in range(len(tile_row)):
        distance = tile_row[column]
        inside_row = distance < lower_bound
        inside_column = distance < lower_bounds[column]
        inside_count += inside_row
        counts[column] += inside_column
        candidate_count += (
            ((distance < upper_bound) ^ inside_row)
            | ((distance < upper_bounds[column]) ^ inside_column)
            | (distance < max(max_distance, max_distances[column]))
        )
    return inside_count, candidate_count


@njit(nogil=True, cache=True, fastmath={"nnan", "nsz"})
def _mark_candidates(
    tile_row: np.ndarray,
    bounds: tuple[float, float, float],
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
    max_distances: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Set `mask` at the near-ties and new neighbors. This is a separate pass, because most tile rows have none."""
    lower_bound, upper_bound, max_distance = bounds
    for column in range(len(tile_row)):
        distance = tile_row[column]
        mask[column] = (
            ((distance < upper_bound) ^ (distance < lower_bound))
            | ((distance < upper_bounds[column]) ^ (distance < lower_bounds[column]))
            | (distance < max(max_distance, max_distances[column]))
        )


@njit(nogil=True, cache=True)
def scan_pairs(
    points: np.ndarray,
    augmented: np.ndarray,
    blocks: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    radii: np.ndarray,
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
    distances: np.ndarray,
    indices: np.ndarray,
    is_symmetric: bool,
) -> np.ndarray:
    """Visit the pairs (row, starts[row]..stops[row]) for the rows of `blocks`, an array of (first, end).

    `augmented` holds [x, |x|^2, 1] per row. Returns how many visited points lie strictly inside each squared radius,
    and updates the neighbor lists in place. Distances between `lower_bounds` and `upper_bounds` are recomputed in
    float64. With `is_symmetric`, each pair updates both its row and its column.
    """
    counts = np.zeros(len(points), np.int32)
    max_distances = distances[:, -1].copy()
    disabled = np.full(len(points), -np.inf, np.float32)
    column_lower = lower_bounds if is_symmetric else disabled
    column_upper = upper_bounds if is_symmetric else disabled
    column_max = max_distances if is_symmetric else disabled
    mask = np.zeros(TILE_COLUMNS, np.uint8)
    words = mask.view(np.uint64)
    for block in range(len(blocks)):
        first, end = blocks[block]
        left = augmented[first:end] * np.float32(-2)
        left[:, -2] = 1
        left[:, -1] = augmented[first:end, -2]
        buffer = np.empty((end - first) * TILE_COLUMNS, np.float32)
        column_stop = stops[first:end].max()
        for offset in range(starts[first:end].min(), column_stop, TILE_COLUMNS):
            width = min(TILE_COLUMNS, column_stop - offset)
            tile = buffer[: (end - first) * width].reshape(end - first, width)
            np.dot(left, augmented[offset : offset + width].T, tile)
            for row in range(first, end):
                start = max(starts[row], offset)
                stop = min(stops[row], offset + width)
                if start >= stop:
                    continue
                tile_row = tile[row - first, start - offset : stop - offset]
                bounds = (lower_bounds[row], upper_bounds[row], max_distances[row])
                tile_lower = column_lower[start:stop]
                tile_upper = column_upper[start:stop]
                tile_max = column_max[start:stop]
                inside_count, candidate_count = _count_inside_radii(
                    tile_row, bounds, tile_lower, tile_upper, tile_max, counts[start:stop]
                )
                counts[row] += inside_count
                if candidate_count == 0:
                    continue
                _mark_candidates(tile_row, bounds, tile_lower, tile_upper, tile_max, mask)
                for word in range((len(tile_row) + 7) // 8):
                    if words[word] == 0:
                        continue
                    for position in range(word * 8, min(word * 8 + 8, len(tile_row))):
                        if mask[position] == 0:
                            continue
                        distance = tile_row[position]
                        column = start + position
                        if lower_bounds[row] <= distance < upper_bounds[row]:
                            counts[row] += compute_exact_distance(points, row, column) < radii[row]
                        if column_lower[column] <= distance < column_upper[column]:
                            counts[column] += compute_exact_distance(points, row, column) < radii[column]
                        if distance < max_distances[row]:
                            max_distances[row] = _insert_neighbor(distances, indices, row, distance, column)
                        if distance < column_max[column]:
                            max_distances[column] = _insert_neighbor(distances, indices, column, distance, row)
    return counts


@njit(nogil=True, cache=True)
def merge_neighbor_lists(
    distances: np.ndarray, indices: np.ndarray, other_distances: np.ndarray, other_indices: np.ndarray
) -> None:
    """Merge a second set of sorted neighbor lists into the first."""
    for row in range(len(distances)):
        for slot in range(other_distances.shape[1]):
            if other_indices[row, slot] < 0 or other_distances[row, slot] >= distances[row, -1]:
                break
            _insert_neighbor(distances, indices, row, other_distances[row, slot], other_indices[row, slot])


@njit(nogil=True, cache=True)
def compute_exact_radii(
    points: np.ndarray, rows: np.ndarray, candidates: np.ndarray, ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the exact squared distance to the ranks-th nearest of its candidates, and how many are nearer."""
    radii = np.zeros(len(rows))
    closer_counts = np.zeros(len(rows), np.int64)
    for position, row in enumerate(rows):
        nearest = np.full((1, max(ranks[position], 1)), np.inf)
        unused = np.empty(nearest.shape, np.int32)
        for other in candidates[position]:
            if other >= 0 and other != row:
                distance = compute_exact_distance(points, row, other)
                if distance < nearest[0, -1]:
                    _insert_neighbor(nearest, unused, 0, distance, other)
        if ranks[position] > 0:
            radii[position] = nearest[0, -1]
            closer_counts[position] = np.count_nonzero(nearest < nearest[0, -1])
    return radii, closer_counts


@njit(nogil=True, cache=True, locals={"count": int32})
def _count_nearer(products: np.ndarray, norms: np.ndarray, max_distance: float) -> int:
    """A vectorized pass that lets most rows skip the scalar one."""
    count = 0
    for column in range(len(norms)):
        count += norms[column] - np.float32(2) * products[column] < max_distance
    return count


@njit(nogil=True, cache=True)
def insert_candidates(
    products: np.ndarray,
    norms: np.ndarray,
    rows: np.ndarray,
    self_indices: np.ndarray,
    column_indices: np.ndarray,
    distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Insert `norms - 2 * products` and `column_indices` into the lists of `rows`, skipping `self_indices[row]`."""
    for position, row in enumerate(rows):
        max_distance = distances[row, -1]
        if not _count_nearer(products[position], norms, max_distance):
            continue
        for column in range(len(norms)):
            distance = norms[column] - np.float32(2) * products[position, column]
            if distance < max_distance and column_indices[column] != self_indices[row]:
                max_distance = _insert_neighbor(distances, indices, row, distance, column_indices[column])
