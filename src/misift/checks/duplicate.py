"""Copies: leakage into held-out splits, redundant copies, and copies under different labels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from misift.checks.base import CheckInputs, Finding
from misift.data.stages import Copies
from misift.schema.labels import format_labels
from misift.schema.samples import LEAK_REASON
from misift.schema.splits import is_held_out


def check_duplicates(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    table = inputs.table
    copies = inputs.copies or _group_embeddings(table)
    is_grouped = copies.near_groups.duplicated(keep=False)
    group_numbers = pd.factorize(copies.near_groups[is_grouped])[0]
    groups = pd.Series(group_numbers, table.index[is_grouped], "Int64").reindex(table.index)
    columns = {"duplicate_group": groups, "duplicate_score": copies.scores}
    is_leaked = find_leaks(copies, is_held_out(table["split"]))
    yield Finding("leak", is_leaked, "duplicate", LEAK_REASON, applies_to_protected=True, columns=columns)

    is_redundant = _find_redundant(inputs, copies, is_flagged)
    yield Finding("duplicate", is_redundant, "duplicate", "a copy of another sample")
    has_conflict = table["label"].groupby(groups).transform("nunique") > 1
    yield Finding("label_conflict", has_conflict, None, "a copy of a sample with another label")
    has_near_copy = copies.exact_groups.groupby(groups).transform("nunique") > 1
    yield Finding("near_duplicate", has_near_copy, None, "a near copy of another sample")


def find_leaks(copies: Copies, held_out: np.ndarray) -> pd.Series:
    """The training rows in a group with a held-out row, or in a group that a verified pair links to such a group."""
    held_out_groups = copies.near_groups[held_out].unique()
    linked_groups = copies.links[np.isin(copies.links, held_out_groups).any(axis=1)]
    return copies.near_groups.isin(np.append(held_out_groups, linked_groups)) & ~held_out


def _find_redundant(inputs: CheckInputs, copies: Copies, is_flagged: np.ndarray) -> pd.Series:
    """All copies but one, separately in the training and the held-out rows. In a store the oldest stays."""
    table = inputs.table
    measurements = inputs.measurements
    ranking = {
        "is_flagged": is_flagged,
        "arrival": table.get("arrival", 0),
        "negative_area": 0 if measurements is None else -measurements["width"].astype(float) * measurements["height"],
        "loss": -table["label_log_probability"].round(3),
    }
    rows = table[["id", "label"]].assign(
        exact=copies.exact_groups, near=copies.near_groups, held_out=is_held_out(table["split"]), **ranking
    )
    rows = rows[copies.near_groups.duplicated(keep=False)].sort_values([*ranking, "id"])
    rows["label"] = format_labels(rows["label"])
    is_redundant = rows.duplicated(["exact", "held_out"])
    if inputs.config.drop_near_duplicates:
        is_redundant |= rows.duplicated(["near", "held_out", "label"])
    return is_redundant.reindex(table.index, fill_value=False)


def _group_embeddings(table: pd.DataFrame) -> Copies:
    """Group identical embeddings, unless they are so coarse that equality says nothing about the images."""
    content_codes, distinct_ids = pd.factorize(table["content_id"])
    is_coarse = len(distinct_ids) < 0.1 * len(table) and (table["unscored_reason"] != "").all()
    groups = pd.Series(np.arange(len(table)) if is_coarse else content_codes)
    return Copies(groups, groups, groups.duplicated(keep=False).astype(float), np.zeros((0, 2), int))
