"""The geometry of bounding boxes. A region is (left, top, right, bottom), as fractions of the image's size."""

import numpy as np
import pandas as pd

from misift.kinds.boxes.columns import REGION_COLUMNS, find_crowds
from misift.system.parallel import split_range

MIN_DOUBLED_IOU = 0.8
MIN_OUTLINE_IOU = 0.6  # two drawings of one thin object agree less than their boxes do
OUTLINE_SCALE = 1000  # OpenCV's tolerances suit pixels, not fractions


def compute_areas(regions: np.ndarray) -> np.ndarray:
    return (regions[..., 2:] - regions[..., :2]).clip(0).prod(axis=-1)


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each of `first` shares with each of `second`."""
    lower = np.maximum(first[:, None, :2], second[:, :2])
    upper = np.minimum(first[:, None, 2:], second[:, 2:])
    return (upper - lower).clip(0).prod(axis=-1)


def encode_outline(points: np.ndarray) -> bytes:
    """The convex hull of `points` (count, 2), as the column `outline` holds it."""
    import cv2

    return cv2.convexHull(np.ascontiguousarray(points, np.float32)).tobytes()


def compute_outline_iou(first: bytes, second: bytes) -> float:
    import cv2

    hulls = [np.frombuffer(outline, np.float32).reshape(-1, 2) * OUTLINE_SCALE for outline in (first, second)]
    if min(map(len, hulls)) < 3:
        return 0.0
    shared_area, _ = cv2.intersectConvexConvex(hulls[0], hulls[1])
    union_area = sum(map(cv2.contourArea, hulls)) - shared_area
    return shared_area / union_area if union_area > 0 else 0.0


def list_overlaps(annotations: pd.DataFrame, min_iou: float) -> np.ndarray:
    """The row positions (pairs, 2) of boxes of one image whose intersection over union exceeds `min_iou`."""
    regions = np.nan_to_num(annotations[REGION_COLUMNS].to_numpy(), posinf=0, neginf=0)
    pairs = [np.zeros((0, 2), int)]
    for rows in annotations.groupby(["image_id", "image_content_id"]).indices.values():
        areas = compute_areas(regions[rows])
        for block in split_range(len(rows), 512):
            shared = compute_intersections(regions[rows[block]], regions[rows])
            first, second = np.nonzero(shared > min_iou * (areas[block, None] + areas - shared))
            is_ordered = block.start + first < second
            pairs.append(np.column_stack([rows[block][first], rows[second]])[is_ordered])
    return np.concatenate(pairs)


def list_doubled_pairs(annotations: pd.DataFrame) -> np.ndarray:
    """The row positions (pairs, 2) of two boxes on one object. Outlines tell apart two objects that cross."""
    rows = np.flatnonzero(~find_crowds(annotations))
    pairs = rows[list_overlaps(annotations.iloc[rows], MIN_DOUBLED_IOU)]
    outlines = annotations.reindex(columns=["outline"])["outline"].to_numpy()[pairs]
    is_doubled = np.ones(len(pairs), bool)
    for index in np.flatnonzero(pd.notna(outlines).all(axis=1)):
        is_doubled[index] = compute_outline_iou(*outlines[index]) > MIN_OUTLINE_IOU
    return pairs[is_doubled]
