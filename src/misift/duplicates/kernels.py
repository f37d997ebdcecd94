"""Compiled comparisons of 128-bit descriptors."""

from typing import Any

import numpy as np
from numba import njit
from numba.extending import intrinsic

MAX_MATCH_DISTANCE = 30  # in bits
MAX_DISTANCE_RATIO = 0.85  # relative to the second-best match


@intrinsic
def _count_bits(context: Any, value: Any) -> Any:
    return value(value), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@njit(nogil=True, cache=True, inline="always")
def _measure_distance(first: np.ndarray, row: int, second: np.ndarray, column: int) -> int:
    low_distance = _count_bits(first[row, 0] ^ second[column, 0])
    high_distance = _count_bits(first[row, 1] ^ second[column, 1])
    return int(low_distance + high_distance)


@njit(nogil=True, cache=True)
def match_descriptors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Index pairs (matches, 2) of mutual nearest descriptors that pass the ratio test, the closest first."""
    min_distances = np.full(len(first), 128)
    second_distances = np.full(len(first), 128)
    nearest_indices = np.zeros(len(first), np.int64)
    column_min_distances = np.full(len(second), 128)
    for row in range(len(first)):
        for column in range(len(second)):
            distance = _measure_distance(first, row, second, column)
            column_min_distances[column] = min(column_min_distances[column], distance)
            if distance < second_distances[row]:
                if distance < min_distances[row]:
                    second_distances[row] = min_distances[row]
                    min_distances[row] = distance
                    nearest_indices[row] = column
                else:
                    second_distances[row] = distance
    is_close = min_distances <= MAX_MATCH_DISTANCE
    passes_ratio_test = min_distances < MAX_DISTANCE_RATIO * second_distances
    rows = np.flatnonzero(is_close & passes_ratio_test)
    rows = rows[min_distances[rows] == column_min_distances[nearest_indices[rows]]]
    rows = rows[np.argsort(min_distances[rows], kind="mergesort")]
    return np.column_stack((rows, nearest_indices[rows]))


@njit(nogil=True, cache=True)
def build_sort_keys(descriptors: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Per descriptor, its 32 `bits` in the upper half of a word and its index in the lower."""
    keys = np.empty(len(descriptors), np.uint64)
    one = np.uint64(1)
    for row in range(len(keys)):
        key = np.uint64(0)
        for bit in bits:
            word = descriptors[row, bit >> np.uint64(6)]
            bit_value = (word >> (bit & np.uint64(63))) & one
            key = (key << one) | bit_value
        keys[row] = key << np.uint64(32) | np.uint64(row)
    return keys


@njit(nogil=True, cache=True)
def update_nearest(
    descriptors: np.ndarray,
    image_indices: np.ndarray,
    order: np.ndarray,
    window_size: int,
    min_distances: np.ndarray,
    nearest_images: np.ndarray,
) -> None:
    """Compare each descriptor with the next `window_size` in `order`, and keep its nearest match in another image."""
    ordered_descriptors = descriptors[order]
    ordered_images = image_indices[order]
    distances = min_distances[order]
    matched_images = nearest_images[order]
    for row in range(len(order)):
        for column in range(row + 1, min(row + 1 + window_size, len(order))):
            distance = _measure_distance(ordered_descriptors, row, ordered_descriptors, column)
            if distance < max(distances[row], distances[column]) and ordered_images[row] != ordered_images[column]:
                if distance < distances[row]:
                    distances[row] = distance
                    matched_images[row] = ordered_images[column]
                if distance < distances[column]:
                    distances[column] = distance
                    matched_images[column] = ordered_images[row]
    min_distances[order] = distances
    nearest_images[order] = matched_images
