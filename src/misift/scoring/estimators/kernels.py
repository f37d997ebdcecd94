"""Compiled kernels of the base estimators. They share one file because numba's cache tracks only a function's own."""

import numpy as np
from numba import njit

MIN_SOFT_LABEL = 0.01  # smaller soft labels are skipped in the class sums


@njit(nogil=True, cache=True, fastmath=True)
def tally_neighbors(
    neighbors: np.ndarray,
    rows: np.ndarray,
    candidates: np.ndarray,
    soft_labels: np.ndarray,
    class_count: int,
    rank_weights: np.ndarray,
    k: float,
    votes: np.ndarray,
    counts: np.ndarray,
) -> None:
    """For each of `rows` and each candidate class: the neighbors' weighted `votes`, and in `counts`
    the number of neighbors after which the class has `k` soft labels, extrapolated if the list ends first."""
    slot_count = candidates.shape[1]
    slots = np.full(class_count, slot_count, np.uint32)  # class -> slot in the current row; the extra slot is a sink
    totals = np.zeros(slot_count, np.float32)
    aligned_labels = np.zeros(slot_count + 1, np.float32)
    for position, row in enumerate(rows):
        for slot in range(slot_count):
            slots[candidates[row, slot]] = slot
            totals[slot] = 0
            votes[position, slot] = 0
            counts[position, slot] = 0
        for rank in range(neighbors.shape[1]):
            neighbor = neighbors[row, rank]
            if neighbor < 0:
                break
            labels = soft_labels[neighbor]
            if class_count > slot_count:
                aligned_labels[:] = 0
                for slot in range(slot_count):
                    aligned_labels[slots[np.uint32(candidates[neighbor, slot])]] = labels[slot]
                labels = aligned_labels
            for slot in range(slot_count):
                counts[position, slot] += totals[slot] < k - 0.5
                totals[slot] += labels[slot]
                votes[position, slot] += rank_weights[rank] * labels[slot]
        for slot in range(slot_count):
            slots[candidates[row, slot]] = slot_count
            if totals[slot] < k - 0.5:
                counts[position, slot] *= k / (totals[slot] + MIN_SOFT_LABEL)


@njit(nogil=True, cache=True, fastmath=True)
def _compute_dot_product(first: np.ndarray, second: np.ndarray) -> np.float32:
    total = np.float32(0)
    for axis in range(len(first)):
        total += first[axis] * second[axis]
    return total


@njit(nogil=True, cache=True, fastmath=True)
def sum_by_class(
    features: np.ndarray, candidates: np.ndarray, soft_labels: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Per class, the sum of the reference rows' features weighted by their soft labels, and the total weight."""
    sums = np.zeros((class_count, features.shape[1]), np.float32)
    weights = np.zeros(class_count)
    for row in range(len(soft_labels)):
        for slot in range(candidates.shape[1]):
            weight = soft_labels[row, slot]
            if weight >= MIN_SOFT_LABEL:
                target = sums[candidates[row, slot]]
                source = features[row]
                weights[candidates[row, slot]] += weight
                for axis in range(len(source)):
                    target[axis] += weight * source[axis]
    return sums, weights


@njit(nogil=True, cache=True, inline="always")
def _get_row_weight(soft_labels: np.ndarray, row: int, slot: int) -> float:
    """The weight with which a row entered `sum_by_class`."""
    return soft_labels[row, slot] if row < len(soft_labels) and soft_labels[row, slot] >= MIN_SOFT_LABEL else 0.0


@njit(nogil=True, cache=True, fastmath=True)
def predict_ridge(
    basis: np.ndarray,
    rows: np.ndarray,
    candidates: np.ndarray,
    soft_labels: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Leave-one-out predictions of the ridge regression whose hat matrix is `basis @ basis.T`."""
    for position, row in enumerate(rows):
        leverage = min(_compute_dot_product(basis[row], basis[row]), 0.999) if row < len(soft_labels) else 0.0
        for slot in range(candidates.shape[1]):
            fitted = _compute_dot_product(basis[row], sums[candidates[row, slot]])
            out[position, slot] = (fitted - leverage * _get_row_weight(soft_labels, row, slot)) / (1 - leverage)


@njit(nogil=True, cache=True, fastmath=True)
def predict_class_means(
    points: np.ndarray,
    rows: np.ndarray,
    candidates: np.ndarray,
    soft_labels: np.ndarray,
    sums: np.ndarray,
    sum_norms: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """The negative squared distance to each class's leave-one-out mean."""
    for position, row in enumerate(rows):
        norm = _compute_dot_product(points[row], points[row])
        for slot in range(candidates.shape[1]):
            candidate = candidates[row, slot]
            row_weight = _get_row_weight(soft_labels, row, slot)
            product = _compute_dot_product(points[row], sums[candidate])
            # One pseudo-observation shrinks a small class toward the center.
            weight = weights[candidate] - row_weight + 1
            mean_norm = (sum_norms[candidate] - 2 * row_weight * product + row_weight**2 * norm) / weight**2
            out[position, slot] = 2 * (product - row_weight * norm) / weight - mean_norm - norm
