"""The interface of a check."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd

from misift.config import VerdictConfig
from misift.data.stages import Copies, RegionEvidence


@dataclass(frozen=True)
class CheckInputs:
    table: pd.DataFrame  # the annotations with their evidence
    config: VerdictConfig
    measurements: pd.DataFrame | None = None  # None without images, as is `copies`
    copies: Copies | None = None
    regions: RegionEvidence | None = None  # None for a kind without regions


@dataclass(frozen=True)
class Finding:
    """One issue for the rows in `mask`. A row's first finding with a `verdict` sets its verdict and reason."""

    issue: str  # the entry in the `issues` column
    mask: np.ndarray | pd.Series
    verdict: str | None  # None reports the issue and keeps the sample
    reason: str | pd.Series
    applies_to_protected: bool = False  # whether the verdict holds in a class named by --protect
    columns: dict[str, pd.Series] = field(default_factory=dict)  # the check's own scores, as new columns


class Check(Protocol):
    def __call__(self, inputs: CheckInputs, is_flagged: np.ndarray) -> Iterable[Finding]:
        """`is_flagged` marks the rows to which an earlier check gave a verdict."""
