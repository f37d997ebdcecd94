"""The results of the stages between a dataset and its export. No stage changes an earlier one's result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misift.schema.samples import DECODE_ERROR_COLUMN


@dataclass(frozen=True)
class Embeddings:
    values: np.ndarray  # (rows, dimensions); zeros for unreadable images
    measurements: pd.DataFrame | None = None  # the columns of MEASUREMENT_SCHEMA; None for given embeddings
    shards: Sequence[Path] = ()  # the files that hold both

    @property
    def is_readable(self) -> np.ndarray:
        if self.measurements is None:
            return np.ones(len(self.values), bool)
        return self.measurements[DECODE_ERROR_COLUMN].isna().to_numpy()


@dataclass(frozen=True)
class Copies:
    exact_groups: pd.Series  # per row, a number that identical images share
    near_groups: pd.Series  # per row, a number that the copies of one image share
    scores: pd.Series
    links: np.ndarray  # (links, 2) two near groups with a verified pair of copies between them


@dataclass(frozen=True)
class RegionEvidence:
    """Per annotation of a kind with regions."""

    image_verdicts: pd.DataFrame  # the result of checking its whole image
    background_scores: np.ndarray


@dataclass(frozen=True)
class Features:
    """All that an audit derives from pixels."""

    embeddings: Embeddings
    copies: Copies | None = None  # None for given embeddings
    regions: RegionEvidence | None = None
    pairs_path: Path | None = None  # the scores of the pairs that were compared as copies
    auxiliary: Sequence[Embeddings] = ()  # those of whole images and of background, from which `regions` derives


@dataclass(frozen=True)
class Audit:
    table: pd.DataFrame  # the annotations with their evidence and verdicts
    details: dict[str, Any]  # how they were obtained, for the summary


@dataclass(frozen=True)
class Corrections:
    """Per row, what an export may do about a wrong or missing label."""

    is_disputed: pd.Series  # it is left out for its label alone, and no person has decided on it
    is_confident: pd.Series  # and its suggested label is probable enough to use
    is_protected: pd.Series
    is_requested: bool  # --relabel


@dataclass(frozen=True)
class ExportPlan:
    """Per row, whether an export holds it, and why not."""

    is_exported: pd.Series
    is_relabeled: pd.Series  # it is exported under its suggested label
    reasons: pd.Series
    notes: tuple[str, ...] = ()  # consequences that the user must be told

    def exclude_rows(self, mask: pd.Series | np.ndarray, reason: str | None = None) -> ExportPlan:
        reasons = self.reasons if reason is None else self.reasons.mask(mask & self.is_exported, reason)
        return ExportPlan(self.is_exported & ~mask, self.is_relabeled & ~mask, reasons, self.notes)

    def relabel_rows(self, mask: pd.Series) -> ExportPlan:
        return replace(self, is_exported=self.is_exported | mask, is_relabeled=self.is_relabeled | mask)
