"""Which rows are scored, and against which."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from misift.data.dataset import Dataset
from misift.data.stages import Features
from misift.schema.labels import validate_classes
from misift.schema.splits import is_training
from misift.scoring.scores import HELD_OUT_BATCH, REFERENCE_BATCH, ScoringInputs
from misift.system.memmap import gather_rows


@dataclass(frozen=True)
class ScoringConstraints:
    """Per annotation. The groups are None for given embeddings."""

    is_scorable: np.ndarray
    copy_groups: np.ndarray | None = None  # copies must not leak labels to each other
    is_dependent: np.ndarray | None = None  # nor must regions that share pixels
    identity_groups: pd.Series | None = None  # identical images, which have one true label

    def select_dependencies(self, indices: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The `groups` and `is_overlapped` of `ScoringInputs` for the rows at `indices`. -1 stands for no row."""
        if self.copy_groups is None:
            return None, None
        unused_groups = len(self.copy_groups) + np.arange(len(indices))
        groups = np.where(indices >= 0, self.copy_groups[indices], unused_groups)
        if self.is_dependent is None:
            return groups, None
        return groups, self.is_dependent[indices] & (indices >= 0)


@dataclass(frozen=True)
class ScoringPlan:
    inputs: ScoringInputs
    constraints: ScoringConstraints
    sample_indices: np.ndarray  # per scored row, its index among the annotations; -1 if it is none of them
    retained: pd.DataFrame | None = None  # evidence from an earlier version, by that index, which takes precedence


def find_constraints(dataset: Dataset, features: Features) -> ScoringConstraints:
    kind = dataset.kind
    is_scorable = features.embeddings.is_readable & ~kind.find_ignored(dataset.annotations)
    if features.copies is None:
        return ScoringConstraints(is_scorable)
    return ScoringConstraints(
        is_scorable,
        features.copies.near_groups.to_numpy(),
        kind.find_dependent(dataset.annotations),
        None if kind.has_regions else features.copies.exact_groups,  # one region may show two objects
    )


def plan_scoring(
    annotations: pd.DataFrame,
    embeddings: np.ndarray,
    constraints: ScoringConstraints,
    predictions: Sequence[pd.DataFrame] = (),
) -> ScoringPlan:
    """Score against the training rows. `predictions` are out-of-sample class probabilities."""
    indices = np.flatnonzero(constraints.is_scorable)
    rows = annotations.iloc[indices].reset_index(drop=True)
    validate_classes(rows["label"], has_images=constraints.copy_groups is not None)
    if len(indices) < len(annotations):
        embeddings = gather_rows((embeddings, indices))
    batches = np.where(is_training(rows), REFERENCE_BATCH, HELD_OUT_BATCH)
    row_predictions = tuple(table.loc[indices] for table in predictions)
    groups, is_overlapped = constraints.select_dependencies(indices)
    inputs = ScoringInputs(embeddings, rows["label"], batches, row_predictions, groups, is_overlapped)
    return ScoringPlan(inputs, constraints, indices)
