"""Learning from a review: decided labels are trusted, and the other samples are scored again."""

from dataclasses import replace

import numpy as np
import pandas as pd

from misift.auditing.evidence import join_evidence
from misift.auditing.planning import ScoringConstraints, plan_scoring
from misift.data.dataset import Dataset
from misift.schema.labels import format_labels
from misift.schema.samples import has_issue
from misift.scoring.network import shift_probabilities
from misift.scoring.scores import score_samples

RESCORED_COLUMNS = ["p_mislabeled", "suggested_label", "is_suspect"]


def _restore_constraints(dataset: Dataset, table: pd.DataFrame) -> ScoringConstraints:
    """The constraints of the audit, as far as its verdict `table` records them."""
    kind = dataset.kind
    is_scorable = ~has_issue(table, "unreadable").to_numpy() & ~kind.find_ignored(dataset.annotations)
    singleton_groups = pd.Series(-1 - np.arange(len(table)))
    # The `duplicate_group` of a region is that of its whole image.
    groups = singleton_groups if kind.has_regions else table["duplicate_group"].fillna(singleton_groups)
    return ScoringConstraints(is_scorable, groups.to_numpy(int), kind.find_dependent(dataset.annotations))


def rescore_samples(dataset: Dataset, table: pd.DataFrame, embeddings: np.ndarray, *, k: int) -> pd.DataFrame:
    """The `RESCORED_COLUMNS` for `table`, which is the result of `apply_decisions`. Bulk decisions are no evidence."""
    decisions = table["reviewed"].mask(table["bulk"], "")
    true_labels = format_labels(table["suggested_label"]).where(decisions == "relabel", format_labels(table["label"]))
    verified_labels = true_labels.where(decisions.isin(["keep", "relabel"]), "").to_numpy()
    annotations = table[["split"]].assign(label=table["label"].mask(decisions == "drop"))
    plan = plan_scoring(annotations, embeddings, _restore_constraints(dataset, table))
    inputs = replace(plan.inputs, verified_labels=verified_labels[plan.sample_indices])
    scores = score_samples(inputs, k=k)
    evidence = join_evidence(annotations, plan, scores.table)
    name_log_odds = np.nan_to_num(table.get("name_log_odds", 0))
    evidence["p_mislabeled"] = shift_probabilities(evidence["p_mislabeled"], name_log_odds)
    return evidence[RESCORED_COLUMNS]
