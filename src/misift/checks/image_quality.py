"""Blank frames and pure noise."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from misift.checks.base import CheckInputs, Finding
from misift.schema.labels import format_labels
from misift.schema.splits import is_training


def check_image_quality(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    table, metadata = inputs.table, inputs.measurements
    if metadata is None or inputs.config.rule == "mi":
        return
    yield Finding("low_information", _exclude_typical(metadata["blank"], table, 0.5), "corrupted", "a blank frame")
    is_unsupported = ((table["label_log_probability"] < np.log(0.9)) & (table["unscored_reason"] == "")) | table[
        "label"
    ].isna()
    yield Finding(
        "noise", _exclude_typical(metadata["speckled"], table, 0.1) & is_unsupported, "corrupted", "pure noise"
    )


def _exclude_typical(mask: pd.Series, table: pd.DataFrame, max_fraction: float) -> pd.Series:
    """Clear `mask` in classes where it covers more than `max_fraction`: a class may be meant to be blank."""
    fractions = mask.astype(float).where(is_training(table)).groupby(format_labels(table["label"])).transform("mean")
    return mask & ~(fractions > max_fraction)
