"""The columns that boxes add to the annotations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

REGION_COLUMNS = ["box_left", "box_top", "box_right", "box_bottom"]  # as fractions of the image's size
BOX_COLUMNS = ["image_id", "box_index", *REGION_COLUMNS, "image_content_id"]
# A store of format 2 lacks these, so each may be absent or null.
DETAIL_COLUMNS = [
    "region_key",  # the corners as the source states them, from which the content id derives
    "outline",  # the convex hull of a polygon or of a rotated box, as float32 (x, y) pairs
    "is_crowd",  # a region that training ignores
]


def format_region_key(region: Sequence[float] | np.ndarray) -> str:
    return str(np.round(region, 6).tolist())


def list_region_keys(annotations: pd.DataFrame) -> np.ndarray:
    keys = annotations.reindex(columns=["region_key"])["region_key"].to_numpy(object, copy=True)
    regions = annotations[REGION_COLUMNS].to_numpy()
    for row in np.flatnonzero(pd.isna(keys)):
        keys[row] = format_region_key(regions[row])
    return keys


def find_crowds(annotations: pd.DataFrame) -> np.ndarray:
    return annotations.reindex(columns=["is_crowd"])["is_crowd"].isin([True]).to_numpy()
