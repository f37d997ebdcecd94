"""The `AnnotationKind` of bounding boxes."""

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from misift.data.content import Content, Crop, CropContent, Item, compute_region_id
from misift.data.dataset import Dataset
from misift.data.kind import AnnotationKind
from misift.data.stages import Corrections, ExportPlan
from misift.imaging.decoding import decode_frame, locate_region
from misift.kinds.boxes import background, checks, drops
from misift.kinds.boxes.columns import BOX_COLUMNS, DETAIL_COLUMNS, REGION_COLUMNS, find_crowds, list_region_keys
from misift.kinds.boxes.geometry import compute_areas, list_overlaps

MAX_INDEPENDENT_IOU = 0.4  # boxes that overlap more show much the same pixels
MAX_SMALL_BOX_SIDE = 160
SMALL_BOX_INPUT_SIDE = 112  # an image has many boxes, each with few pixels
PREVIEW_CONTEXT = 0.4  # of a box's size, shown on each side


class Boxes:
    name = "bounding boxes"
    has_regions = True
    output_columns = (*BOX_COLUMNS, "background_score")
    stored_columns = (*BOX_COLUMNS, *DETAIL_COLUMNS)
    checks = checks.CHECKS

    def assign_content_ids(self, annotations: pd.DataFrame, image_content_ids: np.ndarray) -> pd.DataFrame:
        content_ids = list(map(compute_region_id, image_content_ids, list_region_keys(annotations), strict=True))
        return annotations.assign(image_content_id=image_content_ids, content_id=content_ids)

    def attach_regions(self, annotations: pd.DataFrame, files: Content) -> Content:
        image_keys = annotations[["image_id", "image_content_id"]].to_numpy()
        return CropContent(files, image_keys, annotations[REGION_COLUMNS].to_numpy(), list_region_keys(annotations))

    def select_input_side(self, median_side: int) -> int | None:
        return SMALL_BOX_INPUT_SIDE if median_side <= MAX_SMALL_BOX_SIDE else None

    def find_samples(self, table: pd.DataFrame) -> np.ndarray:
        return table["box_index"].notna().to_numpy()

    def find_ignored(self, annotations: pd.DataFrame) -> np.ndarray:
        return find_crowds(annotations)

    def find_dependent(self, annotations: pd.DataFrame) -> np.ndarray:
        rows = np.flatnonzero(~find_crowds(annotations))
        pairs = rows[list_overlaps(annotations.iloc[rows], MAX_INDEPENDENT_IOU)]
        return np.isin(np.arange(len(annotations)), pairs)

    def sample_background(self, dataset: Dataset) -> Dataset:
        return background.sample_background(dataset)

    def draw_overlay(self, item: Item, value_range: tuple[float, float], side: int | None) -> Image.Image:
        """The box's outline in its whole image or, in a preview, in its surroundings."""
        assert isinstance(item, Crop)
        image = decode_frame(item.frame).convert("RGB")
        left, top, right, bottom = locate_region(item.region, image.size)
        line_width = 1 + max(right - left, bottom - top) // 100
        ImageDraw.Draw(image).rectangle((left, top, right, bottom), outline="lime", width=line_width)
        if side is None:
            return image
        return image.crop(locate_region(item.region, image.size, PREVIEW_CONTEXT))

    def resolve_drops(self, table: pd.DataFrame, plan: ExportPlan, corrections: Corrections) -> ExportPlan:
        return drops.resolve_drops(table, plan, corrections)

    def find_moved(self, expected: pd.DataFrame, actual: pd.DataFrame, tolerances: np.ndarray) -> np.ndarray:
        expected_regions = np.nan_to_num(expected[REGION_COLUMNS].to_numpy()).clip(0, 1)
        actual_regions = np.nan_to_num(actual[REGION_COLUMNS].to_numpy()).clip(0, 1)
        is_moved = np.abs(expected_regions - actual_regions).max(axis=1) > tolerances
        # A row without a key is from a store of format 2, whose regions were read by other conventions.
        is_comparable = expected.reindex(columns=["region_key"])["region_key"].notna().to_numpy()
        return is_moved & is_comparable & (compute_areas(expected_regions) > 0)


BOXES: AnnotationKind = Boxes()
