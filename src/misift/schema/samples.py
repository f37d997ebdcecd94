"""The columns of the sample table, and the values of `verdict` and `issues`."""

from typing import Any

import numpy as np
import pandas as pd

from misift.errors import InputError
from misift.schema.labels import mask_unlabeled_index, parse_labels

MAX_SAMPLES = 20_000_000
VERDICTS = ("unreadable", "unlabeled", "corrupted", "mislabeled", "duplicate", "unscored", "ok")
FLAGGED_VERDICTS = VERDICTS[:5]
SCORE_COLUMNS = ("duplicate_score", "off_topic_score", "quality_score")
CAPTURE_ISSUES = ("blurry", "dark", "bright", "low_information", "odd_size", "truncated")
OUTPUT_COLUMNS = [
    *("id", "content_id", "label", "split", "mi", "p_mislabeled", "suggested_label", "p_suggested"),
    *("verdict", "reason", "issues", "duplicate_group", "keep", *SCORE_COLUMNS),
]
NEIGHBOR_COLUMNS = [f"neighbor_{rank}" for rank in range(5)]  # row indices of the nearest samples; -1 for none
# What scoring adds to a sample besides `suggested_label`, with the values of a sample that was not scored.
EVIDENCE_DEFAULTS = {
    **dict.fromkeys(("mi", "p_mislabeled", "label_log_probability", "p_suggested", "off_topic_score"), np.nan),
    "name_log_odds": np.nan,  # what the class names added to the log odds of `p_mislabeled`
    "is_suspect": False,
    "is_outlier": False,
    "unscored_reason": "",
    **dict.fromkeys(NEIGHBOR_COLUMNS, -1),
}
DECODE_ERROR_COLUMN = "problem"  # of the measurements; stores hold it under this name
LEAK_REASON = "leakage: also in a test or validation split"


def build_sample_table(labels: Any, ids: Any = None, splits: Any = None) -> pd.DataFrame:
    """The columns id, label and split. A row without an id gets its row index as id."""
    samples = pd.DataFrame({"label": mask_unlabeled_index(parse_labels(labels))})
    if not 0 < len(samples) <= MAX_SAMPLES:
        raise InputError(f"a source must hold between 1 and {MAX_SAMPLES:,} samples (found: {len(samples):,})")
    for name, values in (("ids", ids), ("splits", splits)):
        if values is not None and len(values) != len(samples):
            raise InputError(f"lengths differ: {len(values):,} {name} and {len(samples):,} labels")
    row_indices = samples.index.to_series().astype("str")
    samples.insert(0, "id", row_indices if ids is None else _format_ids(ids).fillna(row_indices))
    samples["split"] = pd.Series(None, samples.index, "str") if splits is None else parse_labels(splits).astype("str")
    return samples


def _format_ids(ids: Any) -> pd.Series:
    values = [value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else value for value in ids]
    text = pd.Series(values, dtype=object).astype("str")
    return text.where(text != "")


def has_issue(table: pd.DataFrame, *issues: str) -> pd.Series:
    """The mask of rows with any of `issues`."""
    return table["issues"].str.contains(rf"(?:^|,)(?:{'|'.join(issues)})(?:,|$)")
