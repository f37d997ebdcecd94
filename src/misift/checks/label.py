"""Wrong labels, and suspect labels that stay in the dataset for review."""

from collections.abc import Iterator

import numpy as np

from misift.checks.base import CheckInputs, Finding
from misift.schema.labels import format_labels


def check_labels(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    table = inputs.table
    if inputs.config.rule == "mi":
        yield Finding("label_suspect", table["mi"] < 0, "mislabeled", "negative mutual information")
        return
    suggestions = format_labels(table["suggested_label"])
    is_wrong = (table["p_mislabeled"] > 0.5) & (table["unscored_reason"] == "")
    yield Finding("label_suspect", is_wrong, "mislabeled", "looks like " + suggestions)
    yield Finding("label_suspect", table["is_suspect"] & ~is_wrong, None, "may be " + suggestions + "; kept for review")
