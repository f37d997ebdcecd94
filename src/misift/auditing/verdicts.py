"""Run the checks, and combine their findings into one verdict per sample."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from misift.auditing.selection import rank_by_score, select_fraction
from misift.checks.base import Check, CheckInputs
from misift.errors import InputError
from misift.schema.labels import format_labels
from misift.schema.splits import is_held_out

KEPT_VERDICTS = ("ok", "unscored")


def find_protected(labels: pd.Series, class_names: list[str] | None) -> np.ndarray:
    text = format_labels(labels)
    names = set(class_names or ()) - {""}
    if unknown := names - set(text.unique()):
        classes = ", ".join(sorted(set(text) - {""})[:30])
        raise InputError(f"--protect must name a class (found: {min(unknown)!r}; classes: {classes})")
    return text.isin(names).to_numpy()


def _select_top_fraction(table: pd.DataFrame, is_ranked: pd.Series, fraction: float, *, per_class: bool) -> np.ndarray:
    """`mi` is at most -log(class prior), so by that score alone the largest classes would be dropped whole."""
    ranked = table[is_ranked]
    ranked = ranked.assign(mi=ranked["mi"] - ranked.groupby("label")["mi"].transform("max"))
    classes = pd.factorize(ranked["label"])[0] if per_class else None
    positions = select_fraction(rank_by_score(ranked), fraction, classes=classes)
    return table.index.isin(ranked.index[positions])


def assign_verdicts(inputs: CheckInputs, checks: Sequence[Check]) -> pd.DataFrame:
    """`inputs.table` with the columns verdict, reason, issues and keep, and the scores of the `checks`."""
    config = inputs.config
    table = inputs.table.assign(quality_score=np.nan)
    is_protected = find_protected(table["label"], config.protect)
    verdicts = np.full(len(table), "ok", object)
    reasons = np.full(len(table), "", object)
    issues = np.full(len(table), "", object)
    is_unusable = np.zeros(len(table), bool)  # whatever its score
    for check in checks:
        for finding in check(inputs, verdicts != "ok"):
            mask = np.asarray(finding.mask, bool)
            issues[mask] += f"{finding.issue},"
            is_open = mask & (verdicts == "ok")
            is_decided = is_open & (finding.verdict is not None) & (~is_protected | finding.applies_to_protected)
            is_described = is_decided | (is_open & (reasons == ""))
            verdicts[is_decided] = finding.verdict
            reasons[is_described] = pd.Series(finding.reason, table.index).to_numpy(object)[is_described]
            if finding.verdict:
                reasons[is_described & ~is_decided] += "; kept in a protected class"
            if finding.verdict == "duplicate" or finding.applies_to_protected:
                is_unusable |= mask
            table = table.assign(**finding.columns)
    table["issues"] = pd.Series(issues, dtype="str").str.removesuffix(",")

    has_no_score = table["mi"].isna() if config.rule == "mi" else table["unscored_reason"] != ""
    is_unscored = (verdicts == "ok") & has_no_score & table["label"].notna()
    verdicts[is_unscored] = "unscored"
    reasons[is_unscored] = table["unscored_reason"][is_unscored]

    held_out = is_held_out(table["split"])
    is_unflagged = np.isin(verdicts, KEPT_VERDICTS)
    keep = is_unflagged
    if config.keep is not None:
        is_ranked = table["mi"].notna() & ~held_out & ~is_protected & ~is_unusable
        is_selected = _select_top_fraction(table, is_ranked, config.keep, per_class=config.per_class)
        keep = np.where(is_ranked, is_selected, keep)
        reasons[is_unflagged & ~keep] = f"not among the best {config.keep:.0%} by score"
    return table.assign(verdict=pd.array(verdicts, "str"), reason=pd.array(reasons, "str"), keep=keep | held_out)
