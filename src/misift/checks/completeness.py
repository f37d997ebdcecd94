"""Samples without a readable image or without a label."""

from collections.abc import Iterator

import numpy as np

from misift.checks.base import CheckInputs, Finding
from misift.schema.samples import DECODE_ERROR_COLUMN


def check_completeness(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    if inputs.measurements is not None:
        errors = inputs.measurements[DECODE_ERROR_COLUMN]
        yield Finding("unreadable", errors.notna(), "unreadable", errors, applies_to_protected=True)
    if inputs.table["label"].notna().any():  # a dataset without any label is checked as images alone
        yield Finding("unlabeled", inputs.table["label"].isna(), "unlabeled", "no label (empty, or -1)")
