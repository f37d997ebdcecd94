"""What the estimators say about each row's label and about its rival, the most probable other class."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csc_array
from scipy.special import digamma

from misift.scoring.candidates import sum_rows
from misift.scoring.ensemble import KSG_OUTPUT, MEANS_OUTPUT, RIDGE_OUTPUT, VOTE_OUTPUT, Ensemble
from misift.scoring.geometry import Geometry
from misift.scoring.label_propagation import Prediction
from misift.scoring.reference_set import NeighborGraph
from misift.system.parallel import split_range

LOCAL_NEIGHBOR_COUNT = 5
MIN_DISPUTE = 0.05  # a row whose label is more probable than 1 minus this adds nothing to the coherence of others


@dataclass(frozen=True)
class Evidence:
    """Per row. The reference rows have batch 0."""

    labels: np.ndarray
    rivals: np.ndarray
    batches: np.ndarray
    class_count: int
    scores: dict[str, np.ndarray]  # per estimator, (3, rows): of the label, the rival and the next most probable class
    p_transition: np.ndarray  # the probability of a wrong label under the transition model
    information: np.ndarray  # `mi` less its upper bound in the class
    log_distances: np.ndarray  # to the nearest neighbors
    neighbor_errors: np.ndarray  # the neighbors' mean `p_transition`
    coherence: np.ndarray  # see `_measure_coherence`


def sum_by_group(
    values: np.ndarray, groups: np.ndarray, group_count: int, weights: np.ndarray | float = 1
) -> np.ndarray:
    """The weighted sums of the rows of `values`, as (groups, columns)."""
    row_weights = np.broadcast_to(weights, len(groups)).astype(np.float32)
    membership = csc_array((row_weights, groups, np.arange(len(groups) + 1)), (group_count, len(groups)))
    return membership @ values


def _compute_class_means(ensemble: Ensemble, p_transition: np.ndarray) -> np.ndarray:
    """Of the whitened reference rows, weighted by the probability that their label is correct."""
    reference_set = ensemble.reference_set
    reference_rows = slice(reference_set.reference_count)
    classes = reference_set.classes[reference_rows]
    weights = 1 - p_transition[reference_rows].clip(0, 0.999)
    sums = sum_by_group(ensemble.whitened[reference_rows], classes, reference_set.class_count, weights)
    return sums / np.bincount(classes, weights).astype(np.float32)[:, None]


def _measure_coherence(
    points: np.ndarray,
    class_means: np.ndarray,
    *,
    rows: np.ndarray,
    rivals: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The weighted mean cosine between a row's offset from its rival's mean, and that of the others in its group.

    Flipped rows have independent offsets, whereas the rows of an unseen subgroup share one.
    """

    def compute_directions(block: slice) -> np.ndarray:
        offsets = points[rows[block]] - class_means[rivals[block]]
        return offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-12)

    totals = np.bincount(groups, weights)
    blocks = split_range(len(rows))
    sums = np.zeros((len(totals), points.shape[1]), np.float32)
    for block in blocks:
        sums += sum_by_group(compute_directions(block), groups[block], len(totals), weights[block])
    products = np.empty(len(rows))
    for block in blocks:
        products[block] = sum_rows(compute_directions(block) * sums[groups[block]])
    return (products - weights) / (totals[groups] - weights + 1)


def collect_evidence(
    ensemble: Ensemble,
    graph: NeighborGraph,
    *,
    initial: Prediction,
    prediction: Prediction,
    geometry: Geometry,
    p_transition: np.ndarray,
    mi: np.ndarray,
    batches: np.ndarray,
) -> Evidence:
    """For the rows that have a known class. The arguments cover all rows."""
    candidates = ensemble.candidates
    reference_set = ensemble.reference_set
    rows = np.flatnonzero(reference_set.classes >= 0)
    labels = reference_set.classes[rows]
    is_label = candidates.classes[rows] == labels[:, None]
    ranking = np.where(is_label, 2, prediction.probabilities[rows] * (candidates.multiplicity == 1))
    ranks = np.arange(3).clip(max=candidates.class_count - 1)
    slots = np.argsort(-ranking, axis=1)[:, ranks].T
    rivals = candidates.classes[rows, slots[1]]
    estimates = {
        "ensemble": np.log(prediction.probabilities),
        "ridge": prediction.logits[RIDGE_OUTPUT],
        "vote": prediction.logits[VOTE_OUTPUT],
        "ksg": prediction.logits[KSG_OUTPUT],
        "means": prediction.logits[MEANS_OUTPUT],
        "given ensemble": np.log(initial.probabilities),
        "given ridge": initial.logits[RIDGE_OUTPUT],
        "given vote": initial.logits[VOTE_OUTPUT],
        "refitted ridge": geometry.ridge,
    }
    scores = {name: values[rows, slots].astype(np.float32) for name, values in estimates.items()}

    disputes = 1 - np.exp(scores["ensemble"][0])
    disputed = np.flatnonzero(disputes > MIN_DISPUTE)
    label_keys = batches[rows].astype(np.int64) * candidates.class_count + labels
    coherence = np.zeros(len(rows), np.float32)
    coherence[disputed] = _measure_coherence(
        ensemble.whitened,
        _compute_class_means(ensemble, p_transition),
        rows=rows[disputed],
        rivals=rivals[disputed],
        groups=pd.factorize(label_keys[disputed])[0],
        weights=disputes[disputed] - MIN_DISPUTE,
    )
    neighbor_count = min(LOCAL_NEIGHBOR_COUNT, reference_set.reference_count - 1)
    distances = graph.distances[rows, :neighbor_count].clip(1e-30, 1e30)
    max_scores = digamma(reference_set.reference_count) - digamma(reference_set.class_sizes)
    return Evidence(
        labels=labels,
        rivals=rivals,
        batches=batches[rows],
        class_count=candidates.class_count,
        scores=scores,
        p_transition=p_transition[rows],
        information=np.nan_to_num(mi[rows] - max_scores[labels]),
        log_distances=np.log(distances.mean(axis=1)),
        neighbor_errors=p_transition[graph.indices[rows, :neighbor_count]].mean(axis=1),
        coherence=coherence,
    )
