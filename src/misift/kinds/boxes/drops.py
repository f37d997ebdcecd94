"""What dropping a box means for an export. A mislabeled box marks an object, which must not become background."""

from dataclasses import replace

import pandas as pd

from misift.data.stages import Corrections, ExportPlan
from misift.kinds.boxes.geometry import list_doubled_pairs
from misift.schema.samples import has_issue

INCOMPLETE_IMAGE_REASON = "its image is left out, since the label of another box in it is unresolved"


def _find_covered(table: pd.DataFrame, is_exported: pd.Series, is_disputed: pd.Series) -> pd.Series:
    """The disputed boxes whose object has another box: an exported one, or an earlier disputed one."""
    rows = table[table["image_id"].isin(table["image_id"][is_disputed]) & (is_exported | is_disputed)]
    first, second = (rows.index[positions] for positions in list_doubled_pairs(rows).T)
    is_covered = table.index.isin(second) | table.index.isin(first[is_exported[second].to_numpy()])
    return is_disputed & is_covered & has_issue(table, "doubled_box")


def resolve_drops(table: pd.DataFrame, plan: ExportPlan, corrections: Corrections) -> ExportPlan:
    """Relabel such a box if its suggestion is confident, and otherwise leave out its whole image."""
    if not corrections.is_disputed.any():
        return plan
    is_uncovered = corrections.is_disputed & ~_find_covered(table, plan.is_exported, corrections.is_disputed)
    is_corrected = is_uncovered & corrections.is_confident
    plan = plan.relabel_rows(is_corrected)

    images = [table["image_id"], table["image_content_id"]]
    is_unresolved = is_uncovered & ~is_corrected
    # A protected box is never dropped, so the other boxes of its image stay as they are.
    has_protected = (corrections.is_protected & plan.is_exported).groupby(images).transform("any")
    plan = replace(plan, is_exported=plan.is_exported | (is_unresolved & has_protected))
    is_incomplete = is_unresolved.groupby(images).transform("any") & ~has_protected
    lost_count = (is_incomplete & plan.is_exported).sum()
    plan = plan.exclude_rows(is_incomplete, INCOMPLETE_IMAGE_REASON)

    notes = []
    corrected_count = (is_corrected & plan.is_exported).sum()
    if corrected_count:
        notes.append(f"Boxes exported under their suggested label, so that no object is lost: {corrected_count:,}.")
    if is_incomplete.any():
        image_count = table["image_id"][is_incomplete].nunique()
        notes.append(
            f"Images left out until an uncertain label in them is reviewed: {image_count:,}, "
            f"with {lost_count:,} other boxes."
        )
    return replace(plan, notes=(*plan.notes, *notes))
