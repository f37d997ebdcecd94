"""The evidence table: the annotations with what scoring says about each."""

import numpy as np
import pandas as pd

from misift.auditing.planning import ScoringPlan
from misift.schema.labels import cast_labels, format_labels
from misift.schema.samples import EVIDENCE_DEFAULTS, NEIGHBOR_COLUMNS


def join_evidence(annotations: pd.DataFrame, plan: ScoringPlan, scores: pd.DataFrame) -> pd.DataFrame:
    """`annotations` with their `scores`, `suggested_label` in the labels' type, and neighbors as row indices."""
    evidence = scores.drop(columns="suggestion_index")
    evidence["suggested_label"] = np.append(format_labels(plan.inputs.labels), "")[scores["suggestion_index"]]
    evidence[NEIGHBOR_COLUMNS] = np.append(plan.sample_indices, -1)[scores[NEIGHBOR_COLUMNS].to_numpy()]
    evidence = evidence.set_axis(plan.sample_indices)[plan.sample_indices >= 0]
    if plan.retained is not None:
        evidence = pd.concat([plan.retained, evidence.drop(index=plan.retained.index, errors="ignore")])
    evidence = evidence.reindex(annotations.index).fillna(EVIDENCE_DEFAULTS)
    evidence = evidence.astype({name: type(value) for name, value in EVIDENCE_DEFAULTS.items()})
    evidence["suggested_label"] = cast_labels(format_labels(evidence["suggested_label"]), annotations["label"])
    return pd.concat([annotations, evidence], axis=1)


def reconcile_conflicts(table: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """Identical images have one true label, so the probabilities of their labels must not sum to more than 1."""
    rows = table.assign(group=groups, p_correct=(1 - table["p_mislabeled"]).clip(1e-6, 1 - 1e-6))
    rows = rows[groups.duplicated(keep=False)].dropna(subset=["p_correct", "label"])
    rows = rows.sort_values(["p_correct", "id"], ascending=False)
    is_first = ~rows.duplicated(["group", "label"])
    is_inconsistent = (rows["p_correct"] * is_first).groupby(rows["group"]).transform("sum") > 1.001
    odds = rows["p_correct"] / (1 - rows["p_correct"])
    p_correct = odds / (odds * is_first).groupby(rows["group"]).transform("sum")
    best_labels = rows.groupby("group")["label"].transform("first")
    best_probabilities = p_correct.groupby(rows["group"]).transform("first")
    superseded_indices = rows.index[is_inconsistent & (rows["label"] != best_labels)]
    table = table.copy()
    table.loc[rows.index[is_inconsistent], "p_mislabeled"] = 1 - p_correct[is_inconsistent]
    table.loc[superseded_indices, "suggested_label"] = best_labels[superseded_indices]
    table.loc[superseded_indices, "p_suggested"] = best_probabilities[superseded_indices]
    return table
