"""All evidence that embeddings and labels give about each sample, short of a verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from misift.schema.labels import format_labels
from misift.schema.samples import EVIDENCE_DEFAULTS, NEIGHBOR_COLUMNS
from misift.scoring import ksg
from misift.scoring.analysis import analyze_labels
from misift.scoring.candidates import Candidates, normalize_rows, sum_rows
from misift.scoring.constants import CONSTANTS
from misift.scoring.decision import predict_errors
from misift.scoring.ensemble import Ensemble, build_ensemble
from misift.scoring.evidence import Evidence
from misift.scoring.reference_set import NeighborGraph, build_reference_set
from misift.scoring.topics import compute_off_topic_scores
from misift.system.parallel import limit_blas_threads

# Labels of the reference batch are the evidence. Each other batch has a noise of its own and affects no other row.
REFERENCE_BATCH = 0
DELIVERY_BATCH = 1
HELD_OUT_BATCH = 2

MAX_EXACT_ROWS = 100_000
MIN_SAME_CLASS_COUNT = 2  # other reference rows of the same class

WEAK_EMBEDDINGS_REASON = "the embeddings cannot tell the classes apart"
SMALL_CLASS_REASON = "too few samples of this class to score"
SINGLE_CLASS_REASON = "labels can be scored only with two classes or more"
INDISTINCT_CLASS_REASON = "the embeddings cannot tell this class from another"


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


def score_samples(inputs: ScoringInputs, *, k: int) -> Scores:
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
            class_names = format_labels(inputs.labels.iloc[first_indices[reference_set.class_starts]])
            predictions = [table[class_names].to_numpy()[first_indices] for table in inputs.predictions]
            verified = np.full(len(first_indices), -1)
            if inputs.verified_labels is not None:
                true_classes = pd.Index(class_names).get_indexer(inputs.verified_labels)
                is_verified = true_classes >= 0
                verified[inverse_indices[is_verified]] = true_classes[is_verified]
            with limit_blas_threads():
                ensemble = build_ensemble(reference_set, graph, predictions, k)
                del reference_set  # its points are as large as the input
                columns |= _score_labels(ensemble, graph, columns["mi"], batches[first_indices], verified)
    table = pd.DataFrame(columns, range(len(first_indices)))
    index_columns = ["suggestion_index", *NEIGHBOR_COLUMNS]
    input_indices = np.append(first_indices, -1)  # the last element maps -1 to itself
    table[index_columns] = input_indices[table[index_columns].to_numpy()]
    is_weak = bool((table["unscored_reason"] == WEAK_EMBEDDINGS_REASON).any())
    notes = {"search": "approximate" if is_approximate else "exact", "weak": is_weak}
    return Scores(table.iloc[inverse_indices].reset_index(drop=True), notes)


def _score_labels(
    ensemble: Ensemble, graph: NeighborGraph, mi: np.ndarray, batches: np.ndarray, verified: np.ndarray
) -> dict[str, Any]:
    """The evidence columns that depend on the ensemble and the decision model."""
    reference_set = ensemble.reference_set
    candidates = ensemble.candidates
    classes = reference_set.classes
    analysis = analyze_labels(ensemble, graph, mi, batches, verified)
    is_label = candidates.classes == classes[:, None]
    label_probabilities = sum_rows(analysis.probabilities * is_label).astype(np.float64).clip(1e-30)
    if _has_weak_embeddings(ensemble, analysis.probabilities[: reference_set.reference_count]):
        return {"label_log_probability": np.log(label_probabilities), "unscored_reason": WEAK_EMBEDDINGS_REASON}

    has_class = classes >= 0
    p_mislabeled = np.ones(len(classes))
    p_mislabeled[has_class] = predict_errors(analysis.evidence, verified[has_class])
    errors = analysis.posterior * ~is_label
    is_suspect = np.maximum(p_mislabeled, sum_rows(errors) * (verified < 0)) > CONSTANTS.suspect_probability
    is_suspect &= has_class
    error_shares = normalize_rows(errors + 1e-30 * ~is_label)
    posterior = np.where(is_label, 1 - p_mislabeled[:, None], p_mislabeled[:, None] * error_shares)
    suggestions, p_suggested = _suggest_classes(candidates, posterior, is_label=is_label, is_suspect=is_suspect)
    is_indistinct = _find_indistinct_classes(analysis.evidence)[classes]
    is_scored = reference_set.clip_k(MIN_SAME_CLASS_COUNT) == MIN_SAME_CLASS_COUNT
    return {
        "p_mislabeled": np.where(is_scored, p_mislabeled, np.nan),
        "label_log_probability": np.log(label_probabilities),
        "suggestion_index": reference_set.class_starts[suggestions],
        "p_suggested": p_suggested,
        "is_suspect": is_suspect,
        "is_outlier": analysis.is_outlier & (is_scored | ~has_class),
        "unscored_reason": np.select(
            [~is_scored, is_indistinct & (p_mislabeled > 0.5)], [SMALL_CLASS_REASON, INDISTINCT_CLASS_REASON], ""
        ),
    }


def _find_indistinct_classes(evidence: Evidence) -> np.ndarray:
    """Per class, whether it lacks a region of its own, in which its label is the most frequent one.

    Without one, its labels look the same whether they are all wrong or the encoder misses what marks the class.
    """
    label_scores, rival_scores, _ = evidence.scores["ensemble"]
    rows = pd.DataFrame(
        {"label": evidence.labels, "predicted": np.where(label_scores > rival_scores, evidence.labels, evidence.rivals)}
    )
    counts = rows[evidence.batches == REFERENCE_BATCH].value_counts().reset_index()
    is_agreement = counts["label"] == counts["predicted"]
    classes = range(evidence.class_count)
    own_counts = counts[is_agreement].set_index("predicted")["count"].reindex(classes, fill_value=0)
    other_counts = counts[~is_agreement].groupby("predicted")["count"].max().reindex(classes, fill_value=0)
    return (own_counts <= other_counts).to_numpy()


def _suggest_classes(
    candidates: Candidates, posterior: np.ndarray, *, is_label: np.ndarray, is_suspect: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the most probable listed class and its probability. A suspect row's given label is excluded."""
    is_listed = candidates.multiplicity == 1
    is_excluded = is_label & is_suspect[:, None]
    eligible_probabilities = posterior * is_listed * ~is_excluded
    suggestions = candidates.get_top_classes(eligible_probabilities + 1e-30 * ~is_label)
    return suggestions, eligible_probabilities.max(axis=1).astype(np.float64)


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
