"""Which rows an export holds, and why not. The summary, the gate, the review app and the export all ask here."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from misift.data.content import compute_missing_id
from misift.data.stages import Corrections, ExportPlan
from misift.kinds.registry import find_kind
from misift.schema.labels import format_labels
from misift.schema.samples import FLAGGED_VERDICTS, has_issue
from misift.schema.splits import is_held_out

MIN_RELABEL_PROBABILITY = 0.9
LABEL_VERDICTS = ("mislabeled", "unlabeled")


def plan_export(
    table: pd.DataFrame, *, protect: Sequence[str] | None = None, relabel: bool = False, all_splits: bool = False
) -> ExportPlan:
    """`table` holds verdicts, before or after `apply_decisions`. `protect` is the audit's option."""
    is_reviewed = table.get("reviewed", pd.Series("", table.index)) != ""
    is_relabeled = table.get("is_relabeled", pd.Series(False, table.index)) & table["suggested_label"].notna()
    plan = ExportPlan(table["keep"] | is_relabeled, is_relabeled, table["reason"])
    if all_splits:
        plan = plan.exclude_rows(is_held_out(table["split"]) & ~is_reviewed & table["verdict"].isin(FLAGGED_VERDICTS))

    is_disputed = ~plan.is_exported & ~is_reviewed & table["verdict"].isin(LABEL_VERDICTS)
    is_disputed &= ~has_issue(table, "leak", "duplicate")
    is_probable = (table["p_suggested"] >= MIN_RELABEL_PROBABILITY) & table["suggested_label"].notna()
    is_protected = format_labels(table["label"]).isin(set(protect or ()) - {""})
    corrections = Corrections(is_disputed, is_disputed & is_probable, is_protected, relabel)
    plan = find_kind(table).resolve_drops(table, plan, corrections)
    plan = plan.exclude_rows(_find_missing_files(table))
    if all_splits:
        plan = replace(plan, notes=(*plan.notes, *_describe_inflation(table, plan, is_reviewed)))
    return plan


def count_exported(table: pd.DataFrame, plan: ExportPlan) -> int:
    return int((plan.is_exported & find_kind(table).find_samples(table)).sum())


def _find_missing_files(table: pd.DataFrame) -> np.ndarray:
    """Rows whose file does not exist cannot be exported, even if they are held out or were kept in review."""
    rows = table[has_issue(table, "unreadable")]
    image_ids = rows.get("image_id", rows["id"])
    content_ids = rows.get("image_content_id", rows["content_id"])
    is_missing = content_ids.to_numpy() == np.array(list(map(compute_missing_id, image_ids)), object)
    return table.index.isin(rows.index[is_missing])


def _describe_inflation(table: pd.DataFrame, plan: ExportPlan, is_reviewed: pd.Series) -> list[str]:
    """A model has chosen which held-out rows to change, and they are the rows that models get wrong."""
    is_evaluated = is_held_out(table["split"]) & table["label"].notna() & find_kind(table).find_samples(table)
    is_changed = is_evaluated & ~is_reviewed & (~plan.is_exported | plan.is_relabeled)
    if not is_changed.any():
        return []
    note = (
        f"--all-splits dropped or relabelled {is_changed.sum():,} of {is_evaluated.sum():,} test and validation "
        "samples. They include the hardest ones, so this inflates the accuracy measured on the export"
    )
    is_predicted = is_evaluated & table["suggested_label"].notna()
    if not (is_predicted & plan.is_exported).any():
        return [f"{note}, by up to {100 * is_changed.sum() / is_evaluated.sum():.1f} points."]
    is_correct = format_labels(table["suggested_label"]) == format_labels(table["label"])
    accuracy_before = is_correct[is_predicted].mean()
    accuracy_after = (is_correct | plan.is_relabeled)[is_predicted & plan.is_exported].mean()
    return [f"{note}: that of misift's own predictions goes from {accuracy_before:.1%} to {accuracy_after:.1%}."]
