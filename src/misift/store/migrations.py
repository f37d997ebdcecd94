"""Upgrades of tables that earlier formats stored. They apply on reading, so stored versions are never rewritten."""

import numpy as np
import pandas as pd

from misift.schema.samples import LEAK_REASON, NEIGHBOR_COLUMNS, SCORE_COLUMNS
from misift.schema.splits import is_held_out

FORMAT_1_COLUMNS = {"doubt": "unscored_reason", "support": "label_log_probability", "classless": "is_outlier"} | {
    name.replace("neighbor", "neighbour"): name for name in NEIGHBOR_COLUMNS
}
FORMAT_1_ISSUES = {
    "unreadable": "unreadable",
    "unlabeled": "unlabeled",
    "mislabeled": "label_suspect",
    "duplicate": "duplicate",
}
# A run that records no reading options was made by a release that read every source in this way.
IMPLICIT_READ_OPTIONS = {
    "single_label": True,
    "allow_unmatched": True,
    "include_unlisted": True,
    "archive_encoding": "cp437",
}


def migrate_table(table: pd.DataFrame) -> pd.DataFrame:
    """Upgrade a state.parquet or a samples.parquet of an earlier release."""
    table = table.assign(**{name: np.nan for name in (*SCORE_COLUMNS, "name_log_odds") if name not in table})
    if "issues" in table:
        return table
    held_out = is_held_out(table["split"])
    has_held_out_copy = table["content_id"].isin(table["content_id"][held_out]) & ~held_out
    is_leaked = table.get("leaked", (table["reason"] == LEAK_REASON) | has_held_out_copy)
    issues = table["verdict"].map(FORMAT_1_ISSUES).fillna("").astype("str").mask(is_leaked, "leak")
    table = table.rename(columns=FORMAT_1_COLUMNS).drop(columns=["leaked", "nearly_leaked"], errors="ignore")
    return table.assign(issues=issues, is_suspect=table["verdict"] == "mislabeled")
