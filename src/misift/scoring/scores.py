"""All evidence that embeddings and labels give about each sample, short of a verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from misift.schema.labels import format_labels
from misift.schema.samples import EVIDENCE_DEFAULTS, NEIGHBOR_COLUMNS
from misift.scoring import ksg
from misift.scoring.candidates import Candidates, normalize_rows, sum_rows
from misift.scoring.constants import CONSTANTS
from misift.scoring.ensemble import Ensemble, build_ensemble
from misift.scoring.label_propagation import NOISE_ITERATIONS, Prediction, propagate_labels
from misift.scoring.noise_model import NoiseModel
from misift.scoring.outliers import find_isolated_outliers, find_outlier_regions
from misift.scoring.reference_set import NeighborGraph, ReferenceSet, build_reference_set
from misift.scoring.topics import compute_off_topic_scores
from misift.system.parallel import limit_blas_threads

# Labels of the reference batch are the evidence. Each other batch gets its own noise model and affects no other row.
REFERENCE_BATCH = 0
DELIVERY_BATCH = 1
HELD_OUT_BATCH = 2

MAX_EXACT_ROWS = 100_000
MIN_SAME_CLASS_COUNT = 2  # other reference rows of the same class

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
    """The batches, without reference rows that would leak labels to a copy or an overlapping box, unless most would."""
    if inputs.groups is None:
        return inputs.batches
    labels = format_labels(inputs.labels).to_numpy()
    is_reference = inputs.batches == REFERENCE_BATCH
    is_excluded = pd.Series(~is_reference).groupby([inputs.groups, labels]).transform("any")
    if inputs.is_overlapped is not None:
        is_excluded = is_excluded | inputs.is_overlapped
    is_excluded = is_excluded & is_reference
    excluded_fractions = is_excluded.astype(float).where(is_reference).groupby(labels).transform("mean")
    is_excluded &= excluded_fractions < 0.5
    return np.where(is_excluded, HELD_OUT_BATCH, inputs.batches)


def score_samples(inputs: ScoringInputs, *, k: int, seed: int) -> Scores:
    batches = _exclude_dependent_rows(inputs)
    reference_set, first_indices, inverse_indices = build_reference_set(
        inputs.embeddings, inputs.labels, batches, inputs.groups
    )
    is_approximate = reference_set.reference_count > MAX_EXACT_ROWS
    class_sizes = reference_set.class_sizes
    columns: dict[str, Any] = EVIDENCE_DEFAULTS | {"suggestion_index": -1, "unscored_reason": SMALL_CLASS_REASON}
    columns["off_topic_score"] = compute_off_topic_scores(reference_set)
    if reference_set.class_count == 1 and class_sizes[0] > MIN_SAME_CLASS_COUNT:
        columns["unscored_reason"] = SINGLE_CLASS_REASON
    if reference_set.class_count >= 2:
        graph = ksg.search_neighbors(
            reference_set, k=k, neighbor_count=CONSTANTS.neighbor_count, is_approximate=is_approximate
        )
        columns |= dict(zip(NEIGHBOR_COLUMNS, graph.indices.T, strict=False))
        columns["mi"] = ksg.compute_ksg_scores(reference_set, graph, k)
        if class_sizes.max() > MIN_SAME_CLASS_COUNT:
            class_starts = class_sizes.cumsum() - class_sizes
            class_names = format_labels(inputs.labels.iloc[first_indices[class_starts]])
            rng = np.random.default_rng(seed)
            predictions = [table[class_names].to_numpy()[first_indices] for table in inputs.predictions]
            verified = np.full(len(first_indices), -1)
            if inputs.verified_labels is not None:
                true_classes = pd.Index(class_names).get_indexer(inputs.verified_labels)
                is_verified = true_classes >= 0
                verified[inverse_indices[is_verified]] = true_classes[is_verified]
            with limit_blas_threads():
                ensemble = build_ensemble(reference_set, graph, predictions, k, rng)
                del reference_set  # its points are as large as the input
                columns |= _score_labels(ensemble, graph, columns["mi"], batches[first_indices], verified, rng)
    table = pd.DataFrame(columns, range(len(first_indices)))
    index_columns = ["suggestion_index", *NEIGHBOR_COLUMNS]
    input_indices = np.append(first_indices, -1)  # the last element maps -1 to itself
    table[index_columns] = input_indices[table[index_columns].to_numpy()]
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
    """The evidence columns that depend on the ensemble and the noise model."""
    reference_set = ensemble.reference_set
    candidates = ensemble.candidates
    reference_count = reference_set.reference_count
    classes = reference_set.classes

    prediction, reference_model, fitted_rows, is_outlier = _fit_reference_rows(ensemble, graph, mi, verified, rng)
    is_label = candidates.classes == classes[:, None]
    label_probabilities = sum_rows(prediction.probabilities * is_label).astype(np.float64).clip(1e-30)
    if _has_weak_embeddings(ensemble, prediction.probabilities[:reference_count]):
        return {"label_log_probability": np.log(label_probabilities), "unscored_reason": WEAK_EMBEDDINGS_REASON}

    # Rows without a noise model keep the ensemble's probabilities.
    posterior = prediction.probabilities.copy()
    p_disagreement = 1 - label_probabilities
    posterior[fitted_rows], p_disagreement[fitted_rows] = _fit_posterior(
        reference_model, prediction, fitted_rows, verified, iteration_count=2 * NOISE_ITERATIONS
    )
    for rows in _group_queries_by_batch(reference_set, batches, is_outlier):
        query_model = NoiseModel(candidates.select(rows), classes[rows], verified[rows])
        posterior[rows], p_disagreement[rows] = _fit_posterior(
            query_model, prediction, rows, verified, iteration_count=6 * NOISE_ITERATIONS
        )
    p_mislabeled = sum_rows(posterior * ~is_label).astype(np.float64).clip(0, 1)
    is_suspect = (np.maximum(p_mislabeled, p_disagreement) > CONSTANTS.suspect_probability) & (classes >= 0)
    suggestions, p_suggested = _suggest_classes(candidates, posterior, is_label=is_label, is_suspect=is_suspect)

    is_supported, is_exempt = _find_rare_class_exemptions(
        ensemble, posterior, suggestions=suggestions, mi=mi, p_mislabeled=p_mislabeled
    )
    is_scored = reference_set.clip_k(MIN_SAME_CLASS_COUNT) == MIN_SAME_CLASS_COUNT
    is_outlier |= find_isolated_outliers(
        graph,
        prediction.geometry,
        reference_count,
        label_probabilities=label_probabilities,
        p_mislabeled=p_mislabeled,
        batches=batches,
    )
    class_sizes = reference_set.class_sizes
    class_starts = class_sizes.cumsum() - class_sizes
    return {
        "p_mislabeled": np.where(is_scored, p_mislabeled, np.nan),
        "label_log_probability": np.log(label_probabilities),
        "suggestion_index": class_starts[suggestions],
        "p_suggested": p_suggested,
        "is_suspect": is_suspect,
        "is_outlier": is_outlier & ~is_supported & (is_scored | (classes < 0)),
        "unscored_reason": np.select(
            [~is_scored, is_exempt & (p_mislabeled > 0.5)], [SMALL_CLASS_REASON, RARE_CLASS_REASON], ""
        ),
    }


def _fit_reference_rows(
    ensemble: Ensemble, graph: NeighborGraph, mi: np.ndarray, verified: np.ndarray, rng: np.random.Generator
) -> tuple[Prediction, NoiseModel, np.ndarray, np.ndarray]:
    """The prediction, the noise model, the indices of the rows that both were fitted to, and the outlier mask."""
    reference_count = ensemble.reference_set.reference_count
    fitted_rows = np.arange(reference_count)
    prediction, noise_model = propagate_labels(ensemble, fitted_rows, verified, rng)
    is_outlier = find_outlier_regions(graph, ensemble.candidates, prediction.probabilities, mi, ensemble.reference_set)
    outlier_fraction = is_outlier[:reference_count].mean()
    if 0.005 < outlier_fraction < 0.5:  # that many fill the gaps between the classes, so fit without them
        fitted_rows = np.flatnonzero(~is_outlier[:reference_count])
        prediction, noise_model = propagate_labels(ensemble, fitted_rows, verified, rng)
    return prediction, noise_model, fitted_rows, is_outlier


def _group_queries_by_batch(
    reference_set: ReferenceSet, batches: np.ndarray, is_outlier: np.ndarray
) -> list[np.ndarray]:
    """Per batch, the indices of the queries that have a known class and are not outliers."""
    is_query = np.arange(len(reference_set.classes)) >= reference_set.reference_count
    is_included = is_query & (reference_set.classes >= 0) & ~is_outlier
    return [np.flatnonzero(is_included & (batches == batch)) for batch in np.unique(batches[is_included])]


def _fit_posterior(
    noise_model: NoiseModel, prediction: Prediction, rows: np.ndarray, verified: np.ndarray, *, iteration_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the `noise_model` of `rows`.

    Returns P(true class | embedding, label) as (rows, slots), and per row the probability of noise or confusion.
    """
    is_label = noise_model.is_label
    probabilities = prediction.probabilities[rows]
    likelihoods = noise_model.fit(probabilities, prediction.geometry, iteration_count)
    sharpness = prediction.compute_sharpness(likelihoods)
    errors = likelihoods.compute_posterior(probabilities, sharpness).astype(np.float32, copy=False) * ~is_label
    disagreement = normalize_rows(probabilities * likelihoods.total) * ~is_label
    is_unverified = verified[rows, None] < 0
    errors = np.maximum(errors, CONSTANTS.hidden_noise_fraction * disagreement * is_unverified)
    p_correct = (1 - sum_rows(errors)).clip(0)
    return errors + is_label * p_correct[:, None], sum_rows(disagreement)


def _suggest_classes(
    candidates: Candidates, posterior: np.ndarray, *, is_label: np.ndarray, is_suspect: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the most probable listed class and its probability. A suspect row's given label is excluded."""
    is_listed = candidates.multiplicity == 1
    is_excluded = is_label & is_suspect[:, None]
    eligible_probabilities = posterior * is_listed * ~is_excluded
    suggestions = candidates.get_top_classes(eligible_probabilities + 1e-30 * ~is_label)
    return suggestions, eligible_probabilities.max(axis=1).astype(np.float64)


def _find_rare_class_exemptions(
    ensemble: Ensemble, posterior: np.ndarray, *, suggestions: np.ndarray, mi: np.ndarray, p_mislabeled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The masks `is_supported` and `is_exempt`, which compensate for the estimators' bias against rare classes.

    A rare class's label is supported if the class is too small to learn or if `mi` is high. It is exempt from being
    flagged if it is supported, or if it would be more likely correct than not were the classes equally large.
    """
    reference_count = ensemble.reference_set.reference_count
    classes = ensemble.reference_set.classes
    class_sizes = ensemble.reference_set.class_sizes

    estimated_classes = ensemble.candidates.get_top_classes(posterior)[:reference_count]
    estimated_sizes = np.bincount(estimated_classes, minlength=len(class_sizes)).clip(1)
    size_ratios = np.maximum(estimated_sizes[suggestions], np.median(estimated_sizes)) / estimated_sizes[classes]
    is_rare = size_ratios > CONSTANTS.rare_ratio

    median_size = np.median(class_sizes[classes[:reference_count]])  # over rows, not over classes
    is_absolutely_small = class_sizes[classes] < CONSTANTS.neighbor_count / 2
    is_relatively_small = CONSTANTS.rare_ratio * class_sizes[classes] < median_size
    is_too_small = is_absolutely_small & is_relatively_small & (classes >= 0)

    is_supported = is_too_small | (is_rare & (mi > np.log(2)))
    is_correct_if_balanced = p_mislabeled < size_ratios * (1 - p_mislabeled)
    is_exempt = is_supported | (is_rare & is_correct_if_balanced)
    return is_supported, is_exempt


def _has_weak_embeddings(ensemble: Ensemble, probabilities: np.ndarray) -> bool:
    """Whether the predictions agree with the labels only by chance, or carry too little information about the class."""
    reference_set = ensemble.reference_set
    candidates = ensemble.candidates
    predicted_classes = candidates.get_top_classes(probabilities)
    class_fractions = reference_set.class_sizes / len(probabilities)
    is_agreement = predicted_classes == reference_set.classes[: len(predicted_classes)]
    excess_agreement = (is_agreement - class_fractions[predicted_classes]).sum()
    chance_variance = (class_fractions * (1 - class_fractions))[predicted_classes].sum()
    if excess_agreement < 3 * np.sqrt(chance_variance):
        return True
    conditional_entropy = candidates.compute_entropies(probabilities).mean()
    relative_information = 1 - conditional_entropy / entr(class_fractions).sum()
    return bool(relative_information < CONSTANTS.min_information)
