"""The task sequence from `Features` to verdicts."""

from collections.abc import Sequence

import pandas as pd

from misift.auditing.evidence import join_evidence
from misift.auditing.planning import ScoringPlan, find_constraints, plan_scoring
from misift.checks.base import CheckInputs
from misift.config import AuditConfig, ScoringConfig, VerdictConfig
from misift.data.dataset import Dataset
from misift.data.stages import Audit, Features
from misift.system.files import read_json
from misift.tasks.audit import NOTES_FILE, TABLE_FILE, assign_verdicts, score_samples


def audit_dataset(
    dataset: Dataset, features: Features, config: AuditConfig, predictions: Sequence[pd.DataFrame] = ()
) -> Audit:
    """Score every annotation against the training rows."""
    constraints = find_constraints(dataset, features)
    plan = plan_scoring(dataset.annotations, features.embeddings.values, constraints, predictions)
    return run_plan(dataset, features, plan, config)


def run_plan(dataset: Dataset, features: Features, plan: ScoringPlan, config: AuditConfig) -> Audit:
    scores = score_samples(plan.inputs, config.select(ScoringConfig))
    evidence = join_evidence(dataset.annotations, plan, pd.read_parquet(scores.directory / TABLE_FILE))
    inputs = CheckInputs(
        evidence, config.select(VerdictConfig), features.embeddings.measurements, features.copies, features.regions
    )
    verdicts = assign_verdicts(inputs, dataset.kind.name)
    details = {
        "settings": config.select(AuditConfig).model_dump(),
        **read_json(scores.directory / NOTES_FILE),
        **dataset.notes,
    }
    return Audit(pd.read_parquet(verdicts.directory / TABLE_FILE), details)
