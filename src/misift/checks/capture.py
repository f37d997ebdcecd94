"""Bad captures, judged against the dataset and the class. They are reported, and stay in the dataset."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from misift.checks.base import CheckInputs, Finding
from misift.schema.labels import format_labels
from misift.schema.samples import DECODE_ERROR_COLUMN

COMMON_FRACTION = 0.2  # a condition that this fraction of the dataset shares is normal for it
MIN_CLASS_SIZE = 5
MIN_HISTORY_SIZE = 20
SHARPNESS_FLOOR = 0.17  # the sharpness of an image without any fine detail
# Digits and icons have no fine detail, and end in rows of background.
MIN_BLUR_SIDE = 32
MIN_TRUNCATION_SIDE = 64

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
    is_uniformity_explained = (margins[["dark", "bright", "truncated"]] < 1).any(axis=1)
    margins["low_information"] = margins["low_information"].mask(is_uniformity_explained)
    is_blur_explained = (margins[["dark", "low_information"]] < 1).any(axis=1)
    margins["blurry"] = margins["blurry"].mask(is_blur_explained)
    min_margins = margins.min(axis=1).clip(upper=1e6)
    for issue, reason in REASONS.items():
        is_found = margins[issue] < 1
        if issue == "low_information":
            is_found = is_found & ~inputs.measurements["blank"]
        yield Finding(issue, is_found, None, reason, columns={"quality_score": min_margins / (1 + min_margins)})


def measure_margins(table: pd.DataFrame, measurements: pd.DataFrame) -> pd.DataFrame:
    """Per issue, each image's measurement as a multiple of its limit. A value below 1 is a finding."""
    is_readable = measurements[DECODE_ERROR_COLUMN].isna()
    measurements = measurements.select_dtypes("number").where(is_readable, axis=0).astype(float)
    labels = format_labels(table["label"])
    is_history = table.get("change", pd.Series("added", table.index)) == ""
    is_reference = is_history | (is_history.sum() < MIN_HISTORY_SIZE)

    def compute_limit_ratio(values: pd.Series, ratio: float, max_limit: float = np.inf) -> pd.Series:
        """`values` over their limit: `ratio` times what is normal in the dataset, or in the class if that is less."""
        by_class = values.where(is_reference | ~labels.isin(labels[is_reference])).groupby(labels)
        has_median = (by_class.transform("count") >= MIN_CLASS_SIZE) & (labels != "")
        medians = by_class.transform("median").where(has_median)
        baseline = np.fmin(medians, values[is_reference].quantile(COMMON_FRACTION))
        return (values.clip(lower=0) + 1e-6) / (ratio * baseline).clip(1e-9, max_limit)

    width = measurements["width"]
    height = measurements["height"]
    side = np.sqrt(width * height)
    squareness = np.minimum(width / height, height / width)
    margins = {}
    margins["truncated"] = compute_limit_ratio(1 - measurements["undecoded"], 0.9).where(side >= MIN_TRUNCATION_SIDE)
    margins["dark"] = compute_limit_ratio(measurements["highlights"], 0.38, 0.3)
    margins["bright"] = np.fmin(
        compute_limit_ratio(1 - measurements["clipped"], 0.68),
        compute_limit_ratio(1 - measurements["shadows"], 0.4, 0.3),
    )
    margins["low_information"] = compute_limit_ratio(1 - measurements["uniform"], 0.2, 0.12)
    margins["odd_size"] = np.fmin.reduce(
        [
            compute_limit_ratio(side, 0.3),
            compute_limit_ratio(1 / side, 0.15),
            compute_limit_ratio(squareness, 0.5, 0.28),
        ]
    )
    sharpness = measurements["sharpness"] - SHARPNESS_FLOOR
    margins["blurry"] = compute_limit_ratio(sharpness, 0.52).where(side >= MIN_BLUR_SIDE)
    return pd.DataFrame(margins)
