"""Rows that show none of the classes, so that a disagreement with their label is not a label error."""

import numpy as np
import pandas as pd
from scipy.special import entr

from misift.scoring.candidates import Candidates, sum_rows
from misift.scoring.constants import CONSTANTS
from misift.scoring.geometry import Geometry
from misift.scoring.reference_set import NeighborGraph, ReferenceSet

MIN_ROWS = 100  # to estimate what is typical
LOCAL_NEIGHBOR_COUNT = 10
MAX_CLASS_FRACTION = 0.5
TAIL_FRACTION = 0.001  # clean datasets have up to this fraction of marginal outliers


def _smooth_values(values: np.ndarray, graph: NeighborGraph, neighbor_count: int) -> np.ndarray:
    """The mean over each row and its nearest neighbors."""
    return (values + sum_rows(values[graph.indices[:, :neighbor_count]])) / (neighbor_count + 1)


def _compute_distance_scores(graph: NeighborGraph, reference_count: int) -> np.ndarray:
    """The log distance to the neighbors, scaled to 0 at the median and 1 at the 90th percentile."""
    log_distances = np.log(sum_rows(graph.distances[:, :LOCAL_NEIGHBOR_COUNT].clip(1e-30, 1e30)))
    median, upper = np.quantile(log_distances[:reference_count], (0.5, 0.9))
    return (log_distances - median) / max(upper - median, 1e-3)


def _measure_information(graph: NeighborGraph, mi: np.ndarray, reference_set: ReferenceSet) -> np.ndarray:
    """How much each row's neighborhood says about its labels, in nats, on one scale for classes of any size.

    `mi` is at most -log(class prior), so it is small throughout a large class. With the labels' entropy in place of
    that bound, it is small throughout rare classes that overlap. It is small both ways only where no class is shown.
    """
    priors = reference_set.class_sizes / reference_set.reference_count
    bounds = np.where(np.isnan(mi), 0, -np.log(priors)[reference_set.classes])
    neighbor_count = graph.indices.shape[1]
    information = _smooth_values(np.nan_to_num(mi).astype(np.float32), graph, neighbor_count)
    shortfall = entr(priors).sum() - _smooth_values(bounds.astype(np.float32), graph, neighbor_count)
    return information + shortfall.clip(0)


def find_rare_class_members(reference_set: ReferenceSet, mi: np.ndarray) -> np.ndarray:
    """Rows of a rare class that is too small to learn, or whose `mi` supports the label. They are never outliers."""
    sizes = reference_set.class_sizes[reference_set.classes]
    is_rare = CONSTANTS.rare_ratio * sizes < np.median(sizes[: reference_set.reference_count])
    is_supported = (sizes < CONSTANTS.neighbor_count / 2) | (mi > np.log(2))
    return is_rare & is_supported & (reference_set.classes >= 0)


def find_outlier_regions(
    graph: NeighborGraph, candidates: Candidates, probabilities: np.ndarray, mi: np.ndarray, reference_set: ReferenceSet
) -> np.ndarray:
    """Rows in a region that shows no class, such as strongly warped digits, where most other rows do show one."""
    reference_count = reference_set.reference_count
    entropies = candidates.compute_entropies(probabilities)
    entropies = _smooth_values(entropies / np.log(candidates.class_count), graph, LOCAL_NEIGHBOR_COUNT)
    information = _measure_information(graph, mi, reference_set)
    typical, upper = np.quantile(information[:reference_count], (0.6, 0.95))
    is_uninformative = information < min(CONSTANTS.outlier_information * typical, typical - 3 * (upper - typical))
    # With few classes any class boundary has high entropy, so the row must also be far from the others.
    is_distant = (candidates.class_count > 4) | (_compute_distance_scores(graph, reference_count) > 3)
    is_confident = np.median(entropies[:reference_count]) < 1 - CONSTANTS.outlier_entropy
    has_structure = reference_count >= MIN_ROWS and is_confident
    is_outlier = ((entropies > CONSTANTS.outlier_entropy) | is_uninformative) & is_distant & has_structure
    # A region that holds most of a class is what that class looks like.
    classes = reference_set.classes
    outlier_counts = np.bincount(classes[:reference_count], is_outlier[:reference_count])
    is_class_region = np.append(outlier_counts > MAX_CLASS_FRACTION * reference_set.class_sizes, False)
    return is_outlier & ~is_class_region[classes]


def _measure_label_support(ridge: np.ndarray, is_label: np.ndarray, label_probabilities: np.ndarray) -> np.ndarray:
    """The label's probability or, for a row that lies between its class and one other, its lead over the rest."""
    if ridge.shape[1] == 2:  # any row lies between these two
        return label_probabilities
    leads = sum_rows(ridge * is_label) - np.sort(ridge, axis=1)[:, -3]
    return np.maximum(label_probabilities, leads)


def find_isolated_outliers(
    graph: NeighborGraph,
    geometry: Geometry,
    reference_count: int,
    *,
    is_label: np.ndarray,
    label_probabilities: np.ndarray,
    p_transition: np.ndarray,
    batches: np.ndarray,
) -> np.ndarray:
    """Rows that are far from all others, typical of no class, and unlikely under their label.

    Every dataset has a tail of unusual but valid samples. Marginal outliers with a plausible label therefore count only
    in a batch where they exceed `TAIL_FRACTION`.
    """
    typicality = geometry.ridge.max(axis=1)  # near 1 for a typical row of any class
    typicality /= max(np.median(typicality[:reference_count]), 1e-3)
    scores = _compute_distance_scores(graph, reference_count) / 4 - typicality
    margin = CONSTANTS.outlier_margin
    # An unusual member of a class has ordinary neighbors, whereas outliers are each other's neighbors.
    scores = np.maximum(scores - margin, _smooth_values(scores, graph, 2)) - 3 * margin * (1 - geometry.separation)
    support = _measure_label_support(geometry.ridge, is_label, label_probabilities)
    is_outlier = (scores > 0) & (support < CONSTANTS.outlier_support) & (reference_count >= MIN_ROWS)
    is_marginal = is_outlier & (scores < margin) & (p_transition < 0.5)
    marginal_fractions = pd.Series(is_marginal).groupby(batches).transform("mean").to_numpy()
    is_in_tail = is_marginal & (marginal_fractions < TAIL_FRACTION)
    return is_outlier & ~is_in_tail
