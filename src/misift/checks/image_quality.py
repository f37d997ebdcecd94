"""Blank frames and pure noise."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from misift.checks.base import CheckInputs, Finding
from misift.schema.labels import format_labels
from misift.schema.splits import is_training


def check_image_quality(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    table = inputs.table
    measurements = inputs.measurements
    if measurements is None or inputs.config.rule == "mi":
        return
    is_blank = _exclude_typical(measurements["blank"], table, 0.5)
    yield Finding("low_information", is_blank, "corrupted", "a blank frame")
    has_uncertain_label = (table["label_log_probability"] < np.log(0.9)) & (table["unscored_reason"] == "")
    is_unsupported = has_uncertain_label | table["label"].isna()
    is_speckled = _exclude_typical(measurements["speckled"], table, 0.1)
    yield Finding("noise", is_speckled & is_unsupported, "corrupted", "pure noise")


def _exclude_typical(mask: pd.Series, table: pd.DataFrame, max_fraction: float) -> pd.Series:
    """Clear `mask` in classes where it covers more than `max_fraction`: a class may be meant to be blank."""
    labels = format_labels(table["label"])
    fractions = mask.astype(float).where(is_training(table)).groupby(labels).transform("mean")
    return mask & ~(fractions > max_fraction)
