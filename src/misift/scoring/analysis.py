"""From the ensemble to each row's class probabilities, whether it is an outlier, and the evidence about its label."""

from dataclasses import dataclass

import numpy as np

from misift.scoring.candidates import sum_rows
from misift.scoring.ensemble import Ensemble
from misift.scoring.evidence import Evidence, collect_evidence
from misift.scoring.geometry import measure_geometry
from misift.scoring.label_propagation import propagate_labels
from misift.scoring.outliers import find_isolated_outliers, find_outlier_regions, find_rare_class_members
from misift.scoring.reference_set import NeighborGraph
from misift.scoring.transitions import TransitionModel

OUTLIER_BATCH = 100  # so that their labels say nothing about the noise of any other batch
OUTLIER_FRACTIONS = (0.005, 0.5)  # between these, outliers fill the gaps between the classes, so the fit omits them
TRANSITION_ITERATIONS = 24


@dataclass(frozen=True)
class Analysis:
    probabilities: np.ndarray  # (rows, slots) P(class | embedding)
    posterior: np.ndarray  # (rows, slots) P(class | embedding, label) under the transition model
    is_outlier: np.ndarray
    evidence: Evidence  # of the rows that have a known class


def _fit_transitions(ensemble: Ensemble, probabilities: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """The posterior under one transition model per batch. A row without a known class keeps its `probabilities`."""
    classes = ensemble.reference_set.classes
    posterior = probabilities.copy()
    for batch in np.unique(batches[classes >= 0]):
        rows = np.flatnonzero((batches == batch) & (classes >= 0))
        model = TransitionModel(ensemble.candidates.select(rows), classes[rows], verified=np.full(len(rows), -1))
        posterior[rows] = model.fit(probabilities[rows], TRANSITION_ITERATIONS)
    return posterior


def analyze_labels(
    ensemble: Ensemble, graph: NeighborGraph, mi: np.ndarray, batches: np.ndarray, verified: np.ndarray
) -> Analysis:
    """`verified` holds the true class of the rows that a person has reviewed, and -1 for the others."""
    reference_set = ensemble.reference_set
    reference_count = reference_set.reference_count
    fitted_rows = np.arange(reference_count)
    initial, prediction = propagate_labels(ensemble, fitted_rows, verified)
    may_be_outlier = ~find_rare_class_members(reference_set, mi)
    is_outlier = find_outlier_regions(graph, ensemble.candidates, prediction.probabilities, mi, reference_set)
    is_outlier &= may_be_outlier
    if OUTLIER_FRACTIONS[0] < is_outlier[:reference_count].mean() < OUTLIER_FRACTIONS[1]:
        fitted_rows = np.flatnonzero(~is_outlier[:reference_count])
        initial, prediction = propagate_labels(ensemble, fitted_rows, verified)
    probabilities = prediction.probabilities
    geometry = measure_geometry(ensemble, probabilities, fitted_rows)
    label_batches = np.where(is_outlier, OUTLIER_BATCH, batches)
    posterior = _fit_transitions(ensemble, probabilities, label_batches)
    is_label = ensemble.candidates.classes == reference_set.classes[:, None]
    p_transition = sum_rows(posterior * ~is_label)
    is_outlier |= may_be_outlier & find_isolated_outliers(
        graph,
        geometry,
        reference_count,
        is_label=is_label,
        label_probabilities=sum_rows(probabilities * is_label),
        p_transition=p_transition,
        batches=batches,
    )
    evidence = collect_evidence(
        ensemble,
        graph,
        initial=initial,
        prediction=prediction,
        geometry=geometry,
        p_transition=p_transition,
        mi=mi,
        batches=label_batches,
    )
    return Analysis(probabilities, posterior, is_outlier, evidence)
