"""All that differs between a class label, a box and any other kind of annotation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd
from PIL import Image

from misift.data.content import Content, Item
from misift.data.stages import Corrections, ExportPlan

if TYPE_CHECKING:
    from misift.checks.base import Check
    from misift.data.dataset import Dataset


class AnnotationKind(Protocol):
    @property
    def name(self) -> str:
        """A plural noun, for messages."""

    @property
    def has_regions(self) -> bool:
        """Whether an annotation covers a part of its image, which `image_id` and `image_content_id` then identify."""

    @property
    def output_columns(self) -> Sequence[str]:
        """The columns that it adds to samples.parquet. They identify the kind of a stored table."""

    @property
    def stored_columns(self) -> Sequence[str]:
        """The columns that its readers add to the annotations."""

    @property
    def checks(self) -> Sequence[Check]:
        """In order of precedence: the first check that gives an annotation a verdict decides it."""

    def assign_content_ids(self, annotations: pd.DataFrame, image_content_ids: np.ndarray) -> pd.DataFrame:
        """`annotations` with content ids, given that of each row's image."""

    def attach_regions(self, annotations: pd.DataFrame, files: Content) -> Content:
        """What is embedded for each annotation, given its image in `files`."""

    def select_input_side(self, median_side: int) -> int | None:
        """The default encoder's input size for regions of `median_side` pixels; None for its usual size."""

    def find_samples(self, table: pd.DataFrame) -> np.ndarray:
        """The mask of rows that are listed and counted as samples. The others stand for an image alone."""

    def find_ignored(self, annotations: pd.DataFrame) -> np.ndarray:
        """The mask of annotations that their format excludes from training, so that they are not scored."""

    def find_dependent(self, annotations: pd.DataFrame) -> np.ndarray | None:
        """The mask of annotations that share pixels with another, and so must be no evidence for each other."""

    def sample_background(self, dataset: Dataset) -> Dataset | None:
        """Regions that no annotation covers; None if the kind has no background."""

    def draw_overlay(self, item: Item, value_range: tuple[float, float], side: int | None) -> Image.Image:
        """The annotation as a reviewer sees it: in a preview of about `side` pixels, or in full."""

    def resolve_drops(self, table: pd.DataFrame, plan: ExportPlan, corrections: Corrections) -> ExportPlan:
        """`plan` with the consequences of the rows that it leaves out for their label."""

    def find_moved(self, expected: pd.DataFrame, actual: pd.DataFrame, tolerances: np.ndarray) -> np.ndarray:
        """The mask of rows whose regions differ by more than `tolerances`, as fractions of the image's size."""
