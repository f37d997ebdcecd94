"""Incremental scoring: what changed in a version is scored against the accepted history."""

import numpy as np
import pandas as pd

from misift.auditing.planning import ScoringPlan, find_constraints, plan_scoring
from misift.data.stages import Features
from misift.results.decisions import apply_decisions
from misift.schema.labels import format_labels
from misift.schema.samples import EVIDENCE_DEFAULTS, NEIGHBOR_COLUMNS
from misift.schema.splits import is_held_out, is_training
from misift.scoring.scores import DELIVERY_BATCH, HELD_OUT_BATCH, REFERENCE_BATCH, ScoringInputs
from misift.store.ingestion import PendingVersion
from misift.system.memmap import gather_rows

MIN_BULK_RELABEL_FRACTION = 0.2


def _select_reference_labels(history: pd.DataFrame, version: PendingVersion, is_rescored: np.ndarray) -> pd.Series:
    """The labels of the history's reference rows: kept ones, and those that a person decided individually."""
    samples = version.dataset.annotations
    labels = format_labels(history["label"]).mask(history["is_relabeled"], format_labels(history["suggested_label"]))
    is_usable = (history["keep"] | history["is_relabeled"]) & ~history["bulk"] & (history["verdict"] != "unreadable")
    is_usable &= ~version.dataset.kind.find_ignored(history)
    is_usable &= (labels != "") & labels.isin(format_labels(samples["label"]))  # a vanished class was merged or renamed
    # A sample must not be evidence for its own old label. Where much of a class is relabeled, though, only the old
    # rows can reveal a swap.
    was_relabeled = pd.Series(history.index.isin(version.old_indices[samples["change"] == "relabelled"]))
    is_superseded = history.index.isin(version.old_indices[is_rescored])
    is_superseded &= was_relabeled.groupby(labels).transform("mean") < MIN_BULK_RELABEL_FRACTION
    return labels[is_usable & ~is_superseded & is_training(history)]


def _retain_evidence(version: PendingVersion, is_rescored: np.ndarray, new_indices: np.ndarray) -> pd.DataFrame:
    assert version.old_state is not None
    retained = version.old_state[[*EVIDENCE_DEFAULTS, "suggested_label"]].iloc[version.old_indices[~is_rescored]]
    retained = retained.set_axis(np.flatnonzero(~is_rescored))
    retained["suggested_label"] = format_labels(retained["suggested_label"])
    retained[NEIGHBOR_COLUMNS] = new_indices[retained[NEIGHBOR_COLUMNS].to_numpy()]
    return retained


def _assign_batches(version: PendingVersion, history: pd.DataFrame, reference: pd.Series) -> np.ndarray:
    """Per annotation. Those of a new class, and of a class that was merged into another, join the reference rows."""
    annotations = version.dataset.annotations
    labels = format_labels(annotations["label"])
    was_merged = ~format_labels(history["label"]).isin(["", *labels.unique()]) & history["keep"]
    has_history = labels.isin(set(reference)) & ~np.append(was_merged, False)[version.old_indices]
    conditions = [is_held_out(annotations["split"]), has_history]
    return np.select(conditions, [HELD_OUT_BATCH, DELIVERY_BATCH], REFERENCE_BATCH)


def plan_version_scoring(version: PendingVersion, features: Features) -> ScoringPlan:
    """Score the samples that changed or have no score yet. The others retain their evidence."""
    annotations = version.dataset.annotations
    old_indices = version.old_indices
    constraints = find_constraints(version.dataset, features)
    if version.old_state is None or version.old_embeddings is None:
        return plan_scoring(annotations, features.embeddings.values, constraints)
    history = apply_decisions(version.old_state, version.store.read_decisions())
    had_no_score = (history["unscored_reason"] != "") | (history["verdict"] == "unreadable")
    had_no_score &= history["reviewed"] == ""
    is_rescored = (annotations["change"] != "").to_numpy() | np.append(had_no_score, False)[old_indices]
    indices = np.flatnonzero(is_rescored & constraints.is_scorable)
    new_indices = np.full(len(history) + 1, -1)  # of each old row; the last entry maps -1 to -1
    new_indices[old_indices[old_indices >= 0]] = np.flatnonzero(old_indices >= 0)

    reference = _select_reference_labels(history, version, is_rescored)
    if not len(indices):
        reference = reference.iloc[:0]
    reference_rows = new_indices[reference.index.to_numpy()]
    labels = format_labels(annotations["label"]).iloc[indices]
    batches = _assign_batches(version, history, reference)[indices]
    groups, is_overlapped = constraints.select_dependencies(np.concatenate([reference_rows, indices]))
    inputs = ScoringInputs(
        gather_rows((version.old_embeddings.values, reference.index.to_numpy()), (features.embeddings.values, indices)),
        pd.concat([reference, labels.where(labels != "")], ignore_index=True),
        np.concatenate([np.full(len(reference), REFERENCE_BATCH), batches]),
        groups=groups,
        is_overlapped=is_overlapped,
    )
    reference_samples = np.where(np.append(is_rescored, True)[reference_rows], -1, reference_rows)
    retained = _retain_evidence(version, is_rescored, new_indices)
    return ScoringPlan(inputs, constraints, np.concatenate([reference_samples, indices]), retained)
