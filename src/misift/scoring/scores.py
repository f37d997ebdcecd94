"""All evidence that embeddings and labels give about each sample, short of a verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from misift.schema.labels import format_labels
from misift.schema.samples import EVIDENCE_DEFAULTS, NEIGHBOR_COLUMNS
from misift.scoring import ksg
from misift.scoring.candidates import normalize_rows, sum_rows
from misift.scoring.constants import CONSTANTS
from misift.scoring.ensemble import Ensemble, build_ensemble
from misift.scoring.label_propagation import NOISE_ITERATIONS, propagate_labels
from misift.scoring.noise_model import NoiseModel
from misift.scoring.outliers import find_isolated_outliers, find_outlier_regions
from misift.scoring.reference_set import NeighborGraph, build_reference_set
from misift.scoring.topics import compute_off_topic_scores
from misift.system.parallel import limit_blas_threads

# Labels of the reference batch are the evidence. Each other batch gets its own noise model and affects no other row.
REFERENCE_BATCH, DELIVERY_BATCH, HELD_OUT_BATCH = range(3)
MAX_EXACT_ROWS = 100_000
MIN_CLASSMATES = 2  # other reference rows of the same class

WEAK_EMBEDDINGS_REASON = "the embeddings cannot tell the classes apart"
SMALL_CLASS_REASON = "too few samples of this class to score"
SINGLE_CLASS_REASON = "labels can be scored only with two classes or more"
RARE_CLASS_REASON = "a rare class that lies close to a common one"


@dataclass(frozen=True)
class ScoringInputs:
    embeddings: np.ndarray  # (rows, dimensions)
    labels: pd.Series
    batches: np.ndarray
    predictions: tuple[pd.DataFrame, ...] = ()  # out-of-sample probabilities, with one column per formatted label
    groups: np.ndarray | None = None  # a number that copies of one image share
    is_overlapped: np.ndarray | None = None  # boxes that overlap another, and so must be no evidence for each other
    verified_labels: np.ndarray | None = None  # the formatted true label of each reviewed row; empty for the others


@dataclass(frozen=True)
class Scores:
    table: pd.DataFrame  # the columns of EVIDENCE_DEFAULTS, and suggestion_index: a row with the suggested label
    notes: dict[str, Any]


def _exclude_dependent_rows(inputs: ScoringInputs) -> np.ndarray:
    """The batches, without reference rows that would vouch for a copy or an overlapping box, unless most would."""
    if inputs.groups is None:
        return inputs.batches
    labels, is_reference = format_labels(inputs.labels).to_numpy(), inputs.batches == REFERENCE_BATCH
    is_excluded = pd.Series(~is_reference).groupby([inputs.groups, labels]).transform("any")
    is_excluded = (is_excluded if inputs.is_overlapped is None else is_excluded | inputs.is_overlapped) & is_reference
    is_excluded &= is_excluded.astype(float).where(is_reference).groupby(labels).transform("mean") < 0.5
    return np.where(is_excluded, HELD_OUT_BATCH, inputs.batches)


def score_samples(inputs: ScoringInputs, *, k: int, seed: int) -> Scores:
    batches = _exclude_dependent_rows(inputs)
    reference_set, first_indices, inverse_indices = build_reference_set(
        inputs.embeddings, inputs.labels, batches, inputs.groups
    )
    is_approximate, sizes = reference_set.reference_count > MAX_EXACT_ROWS, reference_set.class_sizes
    columns: dict[str, Any] = EVIDENCE_DEFAULTS | {"suggestion_index": -1, "unscored_reason": SMALL_CLASS_REASON}
    columns["off_topic_score"] = compute_off_topic_scores(reference_set)
    if reference_set.class_count == 1 and sizes[0] > MIN_CLASSMATES:
        columns["unscored_reason"] = SINGLE_CLASS_REASON
    if reference_set.class_count >= 2:
        graph = ksg.search_neighbors(
            reference_set, k=k, neighbor_count=CONSTANTS.neighbor_count, is_approximate=is_approximate
        )
        columns |= dict(
            zip(NEIGHBOR_COLUMNS, graph.indices.T, strict=False), mi=ksg.compute_ksg_scores(reference_set, graph, k)
        )
        if sizes.max() > MIN_CLASSMATES:
            class_names, rng = (
                format_labels(inputs.labels.iloc[first_indices[sizes.cumsum() - sizes]]),
                np.random.default_rng(seed),
            )
            predictions = [table[class_names].to_numpy()[first_indices] for table in inputs.predictions]
            verified = np.full(len(first_indices), -1)
            if inputs.verified_labels is not None:
                true_classes = pd.Index(class_names).get_indexer(inputs.verified_labels)
                verified[inverse_indices[true_classes >= 0]] = true_classes[true_classes >= 0]
            with limit_blas_threads():
                ensemble = build_ensemble(reference_set, graph, predictions, k, rng)
                del reference_set  # its points are as large as the input
                columns |= _score_labels(ensemble, graph, columns["mi"], batches[first_indices], verified, rng)
    table, row_references = pd.DataFrame(columns, range(len(first_indices))), ["suggestion_index", *NEIGHBOR_COLUMNS]
    table[row_references] = np.append(first_indices, -1)[table[row_references].to_numpy()]
    is_weak = bool((table["unscored_reason"] == WEAK_EMBEDDINGS_REASON).any())
    notes = {"search": "approximate" if is_approximate else "exact", "weak": is_weak}
    return Scores(table.iloc[inverse_indices].reset_index(drop=True), notes)


def _score_labels(
    ensemble: Ensemble,
    graph: NeighborGraph,
    mi: np.ndarray,
    batches: np.ndarray,
    verified: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, Any]:
    reference_set, candidates = ensemble.reference_set, ensemble.candidates
    count, classes, sizes = reference_set.reference_count, reference_set.classes, reference_set.class_sizes
    fitted_rows = np.arange(count)
    prediction, reference_model = propagate_labels(ensemble, fitted_rows, verified, rng)
    is_outlier = find_outlier_regions(graph, candidates, prediction.probabilities, mi, reference_set)
    if 0.005 < is_outlier[:count].mean() < 0.5:  # that many fill the gaps between the classes, so fit without them
        fitted_rows = np.flatnonzero(~is_outlier[:count])
        prediction, reference_model = propagate_labels(ensemble, fitted_rows, verified, rng)
    probabilities, is_label = prediction.probabilities, candidates.classes == classes[:, None]
    label_probabilities = sum_rows(probabilities * is_label).astype(np.float64).clip(1e-30)
    if _has_weak_embeddings(ensemble, probabilities[:count]):
        return {"label_log_probability": np.log(label_probabilities), "unscored_reason": WEAK_EMBEDDINGS_REASON}

    posterior, p_disagreement = probabilities.copy(), 1 - label_probabilities
    is_query = (np.arange(len(classes)) >= count) & (classes >= 0) & ~is_outlier
    query_rows = [np.flatnonzero(is_query & (batches == batch)) for batch in np.unique(batches[is_query])]
    for rows, model in [
        (fitted_rows, reference_model),
        *((rows, NoiseModel(candidates.select(rows), classes[rows], verified[rows])) for rows in query_rows),
    ]:
        iteration_count = NOISE_ITERATIONS * (2 if model is reference_model else 6)
        likelihoods = model.fit(probabilities[rows], prediction.geometry, iteration_count)
        posterior[rows] = likelihoods.compute_posterior(probabilities[rows], prediction.compute_sharpness(likelihoods))
        disagreement = normalize_rows(probabilities[rows] * likelihoods.total) * ~is_label[rows]
        p_disagreement[rows] = sum_rows(disagreement)
        errors = np.maximum(
            posterior[rows] * ~is_label[rows],
            CONSTANTS.hidden_noise_fraction * disagreement * (verified[rows, None] < 0),
        )
        posterior[rows] = errors + is_label[rows] * (1 - sum_rows(errors)).clip(0)[:, None]
    p_mislabeled = sum_rows(posterior * ~is_label).astype(np.float64).clip(0, 1)
    is_suspect = (np.maximum(p_mislabeled, p_disagreement) > CONSTANTS.suspect_probability) & (classes >= 0)
    eligible = (
        posterior * (candidates.multiplicity == 1) * ~(is_label & is_suspect[:, None])
    )  # a suspect gets another label
    suggestions = candidates.get_top_classes(eligible + 1e-30 * ~is_label)

    # The estimators underrate a rare class. Its labels stand if it is too small to learn, if the paper's score
    # supports them, or if they would stand were the classes equally large.
    estimated_sizes = np.bincount(candidates.get_top_classes(posterior)[:count], minlength=len(sizes)).clip(1)
    size_ratios = np.maximum(estimated_sizes[suggestions], np.median(estimated_sizes)) / estimated_sizes[classes]
    is_tiny = (sizes[classes] < CONSTANTS.neighbor_count / 2) & (
        CONSTANTS.rare_ratio * sizes[classes] < np.median(sizes[classes[:count]])
    )
    is_supported = (is_tiny & (classes >= 0)) | ((size_ratios > CONSTANTS.rare_ratio) & (mi > np.log(2)))
    is_upheld = is_supported | (
        (size_ratios > CONSTANTS.rare_ratio) & (p_mislabeled < size_ratios * (1 - p_mislabeled))
    )
    is_scored = reference_set.clip_k(MIN_CLASSMATES) == MIN_CLASSMATES
    is_outlier |= find_isolated_outliers(
        graph,
        prediction.geometry,
        count,
        label_probabilities=label_probabilities,
        p_mislabeled=p_mislabeled,
        batches=batches,
    )
    return {
        "p_mislabeled": np.where(is_scored, p_mislabeled, np.nan),
        "label_log_probability": np.log(label_probabilities),
        "suggestion_index": (sizes.cumsum() - sizes)[suggestions],
        "p_suggested": eligible.max(axis=1).astype(np.float64),
        "is_suspect": is_suspect,
        "is_outlier": is_outlier & ~is_supported & (is_scored | (classes < 0)),
        "unscored_reason": np.select(
            [~is_scored, is_upheld & (p_mislabeled > 0.5)], [SMALL_CLASS_REASON, RARE_CLASS_REASON], ""
        ),
    }


def _has_weak_embeddings(ensemble: Ensemble, probabilities: np.ndarray) -> bool:
    """Whether the predictions agree with the labels only by chance, or carry too little information about the class."""
    reference_set, candidates = ensemble.reference_set, ensemble.candidates
    predicted, shares = candidates.get_top_classes(probabilities), reference_set.class_sizes / len(probabilities)
    excess_agreement = ((predicted == reference_set.classes[: len(predicted)]) - shares[predicted]).sum()
    if excess_agreement < 3 * np.sqrt((shares * (1 - shares))[predicted].sum()):
        return True
    conditional_entropy = candidates.compute_entropies(probabilities).mean()
    return bool(1 - conditional_entropy / entr(shares).sum() < CONSTANTS.min_information)
