"""The samples that a person should look at, in order."""

import numpy as np
import pandas as pd

from misift.schema.samples import FLAGGED_VERDICTS, has_issue

# Wrong labels come first, since a decision can correct them. Suspect labels are kept, and follow the dropped rows.
VERDICT_ORDER = ("mislabeled", "unreadable", "unlabeled", "corrupted", "duplicate")


def rank_issues(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that are dropped or have an issue: by verdict, and then by descending `p_mislabeled`."""
    is_listed = table["verdict"].isin(FLAGGED_VERDICTS) | ~table["keep"] | (table["issues"] != "")
    rows = table[is_listed]
    verdict_ranks = rows["verdict"].map({verdict: rank for rank, verdict in enumerate(VERDICT_ORDER)})
    priorities = (-rows["p_mislabeled"]).mask(rows["verdict"] == "duplicate", rows["duplicate_group"].astype(float))
    is_minor = rows["keep"] & ~has_issue(rows, "label_suspect", "label_conflict")
    verdict_ranks = verdict_ranks.fillna(len(VERDICT_ORDER) + rows["keep"].astype(int) + is_minor)
    priorities = priorities.mask(is_minor, rows["duplicate_group"].astype(float))
    return rows.iloc[np.lexsort((rows["mi"], priorities, verdict_ranks))]


def rank_rescored_issues(table: pd.DataFrame, issues: pd.Index) -> pd.Index:
    """After rescoring: all suspect labels by descending `p_mislabeled`, and then the rest of `issues`."""
    is_suspect = table["is_suspect"] | has_issue(table, "label_suspect")
    is_suspect &= table["verdict"].isin(["mislabeled", "unscored", "ok"])
    suspect_rows = table["p_mislabeled"][is_suspect].sort_values(ascending=False, kind="stable").index
    return suspect_rows.append(issues.difference(suspect_rows, sort=False))


def list_open_issues(table: pd.DataFrame) -> pd.DataFrame:
    """`rank_issues`; in a store, only the delivery's unreviewed rows, with the changed ones first."""
    issues = rank_issues(table)
    if "change" not in issues:
        return issues
    unreviewed = issues[issues["delivered"] & (issues["reviewed"] == "")]
    return unreviewed.sort_values("change", key=lambda change: change == "", kind="stable")
