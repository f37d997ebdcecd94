"""The task sequence from `Features` to verdicts."""

from collections.abc import Sequence

import pandas as pd

from misift.auditing.evidence import join_evidence, reconcile_conflicts
from misift.auditing.planning import ScoringPlan, find_constraints, plan_scoring
from misift.checks.base import CheckInputs
from misift.config import AuditConfig, NeighborConfig, VerdictConfig
from misift.data.dataset import Dataset
from misift.data.stages import Audit, Features
from misift.flows.class_names import ClassNames, consult_class_names
from misift.system.files import read_json
from misift.tasks.audit import NOTES_FILE, TABLE_FILE, assign_verdicts, score_samples


def audit_dataset(
    dataset: Dataset,
    features: Features,
    config: AuditConfig,
    predictions: Sequence[pd.DataFrame] = (),
    class_names: ClassNames | None = None,
) -> Audit:
    """Score every annotation against the training rows."""
    constraints = find_constraints(dataset, features)
    plan = plan_scoring(dataset.annotations, features.embeddings.values, constraints, predictions)
    return run_plan(dataset, features, plan, config, class_names)


def run_plan(
    dataset: Dataset, features: Features, plan: ScoringPlan, config: AuditConfig, class_names: ClassNames | None
) -> Audit:
    scores = score_samples(plan.inputs, config.select(NeighborConfig))
    evidence = join_evidence(dataset.annotations, plan, pd.read_parquet(scores.directory / TABLE_FILE))
    notes = read_json(scores.directory / NOTES_FILE)
    if class_names:
        scored_rows = plan.sample_indices[plan.sample_indices >= 0]
        evidence, notes["class_names"] = consult_class_names(dataset, evidence, scored_rows, class_names)
    if plan.constraints.identity_groups is not None:
        evidence = reconcile_conflicts(evidence, plan.constraints.identity_groups)
    inputs = CheckInputs(
        evidence, config.select(VerdictConfig), features.embeddings.measurements, features.copies, features.regions
    )
    verdicts = assign_verdicts(inputs, dataset.kind.name)
    details = {"settings": config.select(AuditConfig).model_dump(), **notes, **dataset.notes}
    return Audit(pd.read_parquet(verdicts.directory / TABLE_FILE), details)
