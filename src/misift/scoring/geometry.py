"""The geometry of the predicted classes in the embedding space, regardless of the given labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from misift.scoring.candidates import Candidates, normalize_rows
from misift.scoring.constants import CONSTANTS
from misift.scoring.ensemble import RIDGE_OUTPUT, VOTE_OUTPUT, Ensemble
from misift.system.parallel import BLOCK_SIZE, map_in_threads, split_range

BOUNDARY_MARGIN = 0.3  # of the ridge prediction


@dataclass(frozen=True)
class Geometry:
    overlap: csr_array  # [a, b]: the mean probability of class b among the rows of class a
    similarity: csr_array  # [a, b]: how often b is the runner-up to a, relative to the most frequent runner-up
    separation: float  # 0 for overlapping classes, 1 if low-density gaps lie between them
    error_rate: float  # the ensemble's error rate on the true classes, estimated without labels
    typicality: np.ndarray  # (rows,) the largest ridge prediction, which is near 1 for a typical row


def _build_sparse_matrix(candidates: Candidates, values: np.ndarray) -> csr_array:
    """(rows, slots) values as a (rows, classes) matrix, without negligible entries."""
    is_stored = values > 1e-4
    row_starts = np.append(0, np.count_nonzero(is_stored, axis=1).cumsum()).astype(np.int32)
    shape = (len(values), candidates.class_count)
    return csr_array((values[is_stored], candidates.classes[is_stored], row_starts), shape)


def _multiply_by_class(candidates: Candidates, first: np.ndarray, second: np.ndarray) -> csr_array:
    """`first.T @ second` as (classes, classes), for two (rows, slots) arrays."""

    def multiply_block(block: slice) -> csr_array:
        block_candidates = candidates.select(block)
        left = _build_sparse_matrix(block_candidates, first[block])
        right = _build_sparse_matrix(block_candidates, second[block])
        return left.T.tocsr() @ right

    blocks = split_range(len(first), max(BLOCK_SIZE, len(first) // 16))
    return sum(map_in_threads(multiply_block, blocks))


def _divide_rows(matrix: csr_array, divisors: np.ndarray) -> csr_array:
    result = csr_array(matrix.multiply(1 / divisors[:, None]))
    result.sum_duplicates()  # sorts the indices, so that entries are found by binary search
    return result


def measure_geometry(ensemble: Ensemble, probabilities: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> Geometry:
    """Refit the base estimators to the predicted classes, and measure on `rows` how cleanly these separate."""
    reference_count = ensemble.reference_set.reference_count
    identity = np.eye(probabilities.shape[1], dtype=np.float32)
    is_top = identity[probabilities[:reference_count].argmax(axis=1)]
    compute_logits = ensemble.fit(is_top)
    candidates = ensemble.candidates.select(rows)
    is_top = is_top[rows]
    is_listed = candidates.multiplicity == 1
    row_count = len(probabilities)
    refitted_values = np.empty_like(probabilities)
    top_two = np.empty((row_count, 2), np.float32)
    has_disagreement = np.empty(row_count, bool)

    def predict_block(block: slice) -> None:
        logits = compute_logits(np.arange(block.start, block.stop))
        refitted_values[block] = ensemble.predict_probabilities(logits, weights) * is_listed
        top_two[block] = np.sort(logits[RIDGE_OUTPUT], axis=1)[:, -2:]
        has_disagreement[block] = logits[VOTE_OUTPUT].argmax(axis=1) != logits[RIDGE_OUTPUT].argmax(axis=1)

    map_in_threads(predict_block, split_range(row_count))
    refitted = refitted_values[rows]
    sizes = np.bincount(candidates.classes.ravel(), refitted.ravel(), candidates.class_count)
    overlap = _divide_rows(_multiply_by_class(candidates, refitted, refitted), sizes + 1)
    runners_up = normalize_rows((np.sqrt(probabilities[rows]) + 1e-30) * (1 - is_top) * is_listed)
    similarity = _multiply_by_class(candidates, is_top, runners_up)
    similarity = _divide_rows(similarity, similarity.max(axis=1).toarray() + 1e-9)

    # A class is separated if even its small margins are a substantial fraction of its median margin.
    margins = top_two[rows, 1] - top_two[rows, 0]
    by_class = pd.Series(margins).groupby(candidates.get_top_classes(is_top))
    margin_ratios = by_class.quantile(0.1) / by_class.median().clip(1e-9)
    quartile_ratio = margin_ratios.quantile(0.25, "lower")
    separation = float(np.interp(quartile_ratio, (CONSTANTS.min_separation, CONSTANTS.full_separation), (0, 1)))
    disagreement = float(has_disagreement[rows].mean())
    # Two estimators disagree about as often as they err, unless they share a boundary that runs through dense data.
    boundary_fraction = float((margins < BOUNDARY_MARGIN).mean())
    boundary_error = CONSTANTS.errors_per_boundary * boundary_fraction**2
    error_rate = max(CONSTANTS.errors_per_disagreement * disagreement, boundary_error)
    return Geometry(overlap, similarity, separation, error_rate, top_two[:, 1])
