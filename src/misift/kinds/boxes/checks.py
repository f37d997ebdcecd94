"""The checks of boxes: findings about their image, invalid geometry, boxes on background and doubled boxes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from misift.checks.base import Check, CheckInputs, Finding
from misift.checks.completeness import check_completeness
from misift.checks.label import check_labels
from misift.checks.outlier import check_outliers
from misift.kinds.boxes.columns import REGION_COLUMNS, find_crowds
from misift.kinds.boxes.geometry import compute_areas, list_doubled_pairs
from misift.schema.labels import format_labels
from misift.schema.samples import has_issue
from misift.scoring.background import MAX_BACKGROUND_SCORE

INHERITED_SCORES = ["duplicate_group", "duplicate_score", "quality_score"]
DECIDING_ISSUES = {"leak": "duplicate", "duplicate": "duplicate", "low_information": "corrupted", "noise": "corrupted"}
MIN_INSIDE_FRACTION = 0.5  # of the box's area
MAX_OVERHANG = 0.01  # of the image's size
MIN_ASPECT_RATIO = 0.02  # of the shorter side to the longer; a pole or a ski is several times wider


def restrict_to_objects(check: Check) -> Check:
    """`check` without crowd regions, and without the rows that stand for an image with no boxes."""

    def check_objects(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
        is_object = inputs.table["box_index"].notna() & ~find_crowds(inputs.table)
        for finding in check(inputs, is_flagged):
            applies = is_object | (finding.issue == "unreadable")
            yield replace(finding, mask=np.asarray(finding.mask, bool) & applies)

    return check_objects


def check_whole_images(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    """An off-topic image is only reported, since each of its boxes is judged by itself."""
    assert inputs.regions is not None
    images = inputs.regions.image_verdicts
    scores = dict(images[INHERITED_SCORES].items())
    reasons = "the image: " + images["reason"]
    found_issues = images["issues"].drop_duplicates().str.split(",").explode()
    for issue in dict.fromkeys([*DECIDING_ISSUES, *found_issues]):
        if issue in ("", "unreadable"):
            continue
        verdict = DECIDING_ISSUES.get(issue)
        is_found = has_issue(images, issue)
        is_decided = is_found & (images["verdict"] == verdict)
        yield Finding(issue, is_decided, verdict, reasons, applies_to_protected=issue == "leak", columns=scores)
        yield Finding(issue, is_found & ~is_decided, None, reasons)


def check_crowds(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    reason = "a crowd region, which training ignores"
    yield Finding("crowd", find_crowds(inputs.table), "unscored", reason, applies_to_protected=True)


def check_geometry(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    regions = inputs.table[REGION_COLUMNS].to_numpy()
    regions = np.where(np.isfinite(regions).all(axis=1, keepdims=True), regions, 0)
    areas = compute_areas(regions)
    is_empty = areas == 0
    is_invalid = is_empty | (compute_areas(regions.clip(0, 1)) < MIN_INSIDE_FRACTION * areas)
    reasons = pd.Series(np.where(is_empty, "the box has no area", "the box lies mostly outside the image"))
    yield Finding("invalid_box", is_invalid, "corrupted", reasons, applies_to_protected=True)
    overhangs = np.abs(regions - regions.clip(0, 1)).max(axis=1) > MAX_OVERHANG
    yield Finding("out_of_bounds", overhangs & ~is_invalid, None, "the box extends beyond the image")

    assert inputs.measurements is not None
    assert inputs.regions is not None
    sides = inputs.measurements[["width", "height"]]
    is_thin = sides.min(axis=1) < MIN_ASPECT_RATIO * sides.max(axis=1)
    is_reported = has_issue(inputs.regions.image_verdicts, "odd_size")
    yield Finding("odd_size", is_thin & ~is_invalid & ~is_reported, None, "the box is extremely thin")


def check_background(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    assert inputs.regions is not None
    scores = pd.Series(inputs.regions.background_scores)
    is_background = (scores > MAX_BACKGROUND_SCORE) & ~is_flagged
    columns = {"background_score": scores}
    yield Finding("background", is_background, "corrupted", "the box shows background", columns=columns)


def check_doubled_boxes(inputs: CheckInputs, is_flagged: np.ndarray) -> Iterator[Finding]:
    """Of two boxes with one label the later is dropped. Two labels may both be meant, such as person and rider."""
    first, second = list_doubled_pairs(inputs.table).T
    labels = format_labels(inputs.table["label"]).to_numpy()
    rows = np.arange(len(labels))
    is_same = labels[first] == labels[second]
    is_redundant = np.isin(rows, second[is_same & (~is_flagged[first] | is_flagged[second])])
    yield Finding("doubled_box", is_redundant, "duplicate", "a second box on the same object")
    has_conflict = np.isin(rows, [first[~is_same], second[~is_same]])
    reason = "another box on the same object has another label"
    yield Finding("doubled_box", has_conflict & ~is_redundant, None, reason)
    yield Finding("label_conflict", has_conflict, None, reason)


OBJECT_CHECKS = (check_geometry, check_background, check_outliers, check_labels, check_doubled_boxes)
CHECKS: tuple[Check, ...] = (
    restrict_to_objects(check_completeness),
    check_whole_images,
    check_crowds,
    *map(restrict_to_objects, OBJECT_CHECKS),
)
