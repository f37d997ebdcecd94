"""Bad captures, judged against the dataset and the class. They are reported, and stay in the dataset."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from misift.checks.base import CheckInputs, Finding
from misift.schema.labels import format_labels
from misift.schema.samples import DECODE_ERROR_COLUMN

COMMON_FRACTION = 0.2  # a condition that this fraction of the dataset shares is normal for it
MIN_CLASS_SIZE, MIN_HISTORY_SIZE = 5, 20
SHARPNESS_FLOOR = 0.17  # the sharpness of an image without any fine detail
MIN_BLUR_SIDE, MIN_TRUNCATION_SIDE = 32, 64  # digits and icons have no fine detail, and end in rows of background

REASONS = {
    "truncated": "the lower part of the image was not decoded",
    "dark": "much darker than the other images",
    "bright": "overexposed",
    "low_information": "nearly uniform",
    "odd_size": "an unusual size or aspect ratio",
    "blurry": "much blurrier than the other images",
}


def check_captures(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    if inputs.measurements is None:
        return
    margins = measure_margins(inputs.table, inputs.measurements)
    # An underexposed frame is also uniform, and a uniform frame has no detail: report the cause alone.
    margins["low_information"] = margins["low_information"].mask(
        (margins[["dark", "bright", "truncated"]] < 1).any(axis=1)
    )
    margins["blurry"] = margins["blurry"].mask((margins[["dark", "low_information"]] < 1).any(axis=1))
    lowest = margins.min(axis=1).clip(upper=1e6)
    for issue, reason in REASONS.items():
        is_found = (margins[issue] < 1) & ~(inputs.measurements["blank"] & (issue == "low_information"))
        yield Finding(issue, is_found, None, reason, columns={"quality_score": lowest / (1 + lowest)})


def measure_margins(table: pd.DataFrame, metadata: pd.DataFrame) -> pd.DataFrame:
    """Per issue, each image's measurement as a multiple of its limit. A value below 1 is a finding."""
    metadata = metadata.select_dtypes("number").where(metadata[DECODE_ERROR_COLUMN].isna(), axis=0).astype(float)
    labels, is_history = format_labels(table["label"]), table.get("change", pd.Series("added", table.index)) == ""
    is_reference = is_history | (is_history.sum() < MIN_HISTORY_SIZE)

    def compare(values: pd.Series, ratio: float, max_limit: float = np.inf) -> pd.Series:
        """`values` over their limit: `ratio` times what is normal in the dataset, or in the class if that is less."""
        by_class = values.where(is_reference | ~labels.isin(labels[is_reference])).groupby(labels)
        medians = by_class.transform("median").where((by_class.transform("count") >= MIN_CLASS_SIZE) & (labels != ""))
        normal = np.fmin(medians, values[is_reference].quantile(COMMON_FRACTION))
        return (values.clip(lower=0) + 1e-6) / (ratio * normal).clip(1e-9, max_limit)

    width, height = metadata["width"], metadata["height"]
    side, squareness = np.sqrt(width * height), np.minimum(width / height, height / width)
    return pd.DataFrame(
        {
            "truncated": compare(1 - metadata["undecoded"], 0.9).where(side >= MIN_TRUNCATION_SIDE),
            "dark": compare(metadata["highlights"], 0.38, 0.3),
            "bright": np.fmin(compare(1 - metadata["clipped"], 0.68), compare(1 - metadata["shadows"], 0.4, 0.3)),
            "low_information": compare(1 - metadata["uniform"], 0.2, 0.12),
            "odd_size": np.fmin.reduce([compare(side, 0.3), compare(1 / side, 0.15), compare(squareness, 0.5, 0.28)]),
            "blurry": compare(metadata["sharpness"] - SHARPNESS_FLOOR, 0.52).where(side >= MIN_BLUR_SIDE),
        }
    )
