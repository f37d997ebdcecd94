"""Training examples: the decision model's features for rows of simulated datasets, and whether their label is wrong."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from misift.scoring import ksg
from misift.scoring.analysis import analyze_labels
from misift.scoring.constants import CONSTANTS
from misift.scoring.ensemble import build_ensemble
from misift.scoring.evidence import Evidence
from misift.scoring.features import compute_features
from misift.scoring.reference_set import build_reference_set
from misift.synthetic.simulation import Simulation, simulate_dataset
from misift.system.parallel import limit_blas_threads, limit_thread_count

NEIGHBOR_RANK = 5  # the default `k`
# The expected number of rows that a dataset contributes.
BASE_SAMPLE_SIZE = 100
SAMPLE_FRACTION = 0.05
MIN_IMPORTANCE = 0.04


@dataclass(frozen=True)
class Examples:
    """A sample of one dataset's rows."""

    features: np.ndarray  # (rows, features)
    is_wrong: np.ndarray
    weights: np.ndarray  # the number of rows that each stands for


def _collect_evidence(simulation: Simulation) -> tuple[Evidence, np.ndarray]:
    """The evidence, and per row of it the index in `simulation`."""
    batches = simulation.is_query.astype(int)
    reference_set, indices, _ = build_reference_set(simulation.embeddings, pd.Series(simulation.labels), batches)
    graph = ksg.search_neighbors(
        reference_set, k=NEIGHBOR_RANK, neighbor_count=CONSTANTS.neighbor_count, is_approximate=False
    )
    mi = ksg.compute_ksg_scores(reference_set, graph, NEIGHBOR_RANK)
    class_names = simulation.labels[indices[reference_set.class_starts]]
    predictions = [table[np.ix_(indices, class_names)] for table in simulation.predictions]
    ensemble = build_ensemble(reference_set, graph, predictions, NEIGHBOR_RANK)
    analysis = analyze_labels(ensemble, graph, mi, batches[indices], verified=np.full(len(indices), -1))
    return analysis.evidence, indices[reference_set.classes >= 0]


def sample_examples(evidence: Evidence, is_wrong: np.ndarray, rng: np.random.Generator) -> Examples:
    """Most rows are plainly correct, so the sample favors those whose label is improbable."""
    label_probabilities = np.exp(evidence.scores["ensemble"][0]).clip(0, 1)
    importances = MIN_IMPORTANCE + np.sqrt(1 - label_probabilities)
    sample_size = BASE_SAMPLE_SIZE + SAMPLE_FRACTION * len(is_wrong)
    probabilities = (importances * min(1, sample_size / importances.sum())).clip(max=1)
    rows = np.flatnonzero(rng.random(len(is_wrong)) < probabilities)
    return Examples(compute_features(evidence).select(rows), is_wrong[rows], 1 / probabilities[rows])


def simulate_examples(seed: tuple[int, int]) -> Examples | None:
    """Those of one dataset; None if its training rows have one class only."""
    rng = np.random.default_rng(seed)
    with limit_thread_count(1), limit_blas_threads():  # the datasets run in parallel
        simulation = simulate_dataset(rng)
        if len(np.unique(simulation.labels[~simulation.is_query])) < 2:
            return None
        evidence, indices = _collect_evidence(simulation)
    is_wrong = simulation.labels != simulation.true_labels
    return sample_examples(evidence, is_wrong[indices], rng)
