"""The `AnnotationKind` of class labels. Each image has one annotation, so the image checks apply to it directly."""

import numpy as np
import pandas as pd
from PIL import Image

from misift.checks.capture import check_captures
from misift.checks.completeness import check_completeness
from misift.checks.duplicate import check_duplicates
from misift.checks.image_quality import check_image_quality
from misift.checks.label import check_labels
from misift.checks.outlier import check_outliers
from misift.data.content import Content, Item
from misift.data.dataset import Dataset
from misift.data.kind import AnnotationKind
from misift.data.stages import Corrections, ExportPlan
from misift.imaging.decoding import decode_image
from misift.schema.samples import has_issue


class ClassLabels:
    name = "images"
    has_regions = False
    output_columns = ()
    stored_columns = ()
    checks = (check_completeness, check_image_quality, check_outliers, check_labels, check_duplicates, check_captures)

    def assign_content_ids(self, annotations: pd.DataFrame, image_content_ids: np.ndarray) -> pd.DataFrame:
        identified = annotations.copy()
        identified.insert(1, "content_id", image_content_ids)
        return identified

    def attach_regions(self, annotations: pd.DataFrame, files: Content) -> Content:
        return files

    def select_input_side(self, median_side: int) -> None:
        return None

    def find_samples(self, table: pd.DataFrame) -> np.ndarray:
        return np.ones(len(table), bool)

    def find_ignored(self, annotations: pd.DataFrame) -> np.ndarray:
        return np.zeros(len(annotations), bool)

    def find_dependent(self, annotations: pd.DataFrame) -> None:
        return None

    def sample_background(self, dataset: Dataset) -> None:
        return None

    def draw_overlay(self, item: Item, value_range: tuple[float, float], side: int | None) -> Image.Image:
        return decode_image(item, side=side, value_range=value_range).image

    def resolve_drops(self, table: pd.DataFrame, plan: ExportPlan, corrections: Corrections) -> ExportPlan:
        """A sample is relabeled only on request, and never beside an identical image."""
        if not corrections.is_requested:
            return plan
        groups = table["duplicate_group"].mask(has_issue(table, "near_duplicate"))
        has_exported_copy = groups.isin(groups[plan.is_exported].dropna())
        has_corrected_copy = groups.where(corrections.is_confident).duplicated()
        is_redundant = groups.notna() & (has_exported_copy | has_corrected_copy)
        return plan.relabel_rows(corrections.is_confident & ~is_redundant)

    def find_moved(self, expected: pd.DataFrame, actual: pd.DataFrame, tolerances: np.ndarray) -> np.ndarray:
        return np.zeros(len(expected), bool)


CLASS_LABELS: AnnotationKind = ClassLabels()
