"""The steps from given embeddings to verdicts, in memory and without Prefect. Flows run them as cached tasks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from misift.auditing.evidence import join_evidence
from misift.auditing.planning import ScoringConstraints, plan_scoring
from misift.auditing.verdicts import assign_verdicts
from misift.checks.base import CheckInputs
from misift.config import AuditConfig
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.scoring.scores import score_samples


def audit_embeddings(
    annotations: pd.DataFrame, embeddings: np.ndarray, config: AuditConfig, predictions: Sequence[pd.DataFrame] = ()
) -> pd.DataFrame:
    constraints = ScoringConstraints(is_scorable=np.ones(len(annotations), bool))
    plan = plan_scoring(annotations, embeddings, constraints, predictions)
    scores = score_samples(plan.inputs, k=config.k)
    evidence = join_evidence(annotations, plan, scores.table)
    return assign_verdicts(CheckInputs(evidence, config), CLASS_LABELS.checks)
