"""What every reader returns: images, and the annotations about them."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from misift.data.content import ArrayContent, Content, Items
from misift.data.kind import AnnotationKind


@dataclass(frozen=True)
class Images:
    """The images of a dataset, each once."""

    table: pd.DataFrame  # id, content_id, split and, if present, group and a store's columns
    content: Content
    annotation_images: np.ndarray  # per annotation, the index of its image


@dataclass(frozen=True)
class Dataset:
    """`annotations` has one row per claim about an image: id, label, split, and the columns of `kind`.

    `open_source` adds content_id and, on request, group. An image without any claim has one row without a label.
    """

    kind: AnnotationKind
    annotations: pd.DataFrame
    files: Content  # per annotation, its image or its given embedding
    layout: dict[str, Any]  # JSON from the format's reader, from which its writer restores the source's form
    columns: pa.Table | None = None  # the source's own columns, without image bytes
    notes: dict[str, Any] = field(default_factory=dict)  # what reading skipped or merged
    root: Path | str | None = None  # the directory that the source stands for, if that is not the source itself

    @cached_property
    def images(self) -> Images:
        annotations = self.annotations
        if not self.kind.has_regions:
            return Images(annotations.drop(columns="label"), self.files, np.arange(len(annotations)))
        table = annotations.assign(id=annotations["image_id"], content_id=annotations.get("image_content_id"))
        image_indices = table.groupby(["id", "content_id"], sort=False, dropna=False).ngroup()
        first_rows = np.flatnonzero(~image_indices.duplicated())
        table = table.drop(columns=["label", *self.kind.stored_columns], errors="ignore")
        table = table.iloc[first_rows].reset_index(drop=True)
        return Images(table, self.files.select(first_rows), image_indices.to_numpy())

    @cached_property
    def content(self) -> Content:
        """Per annotation, what is embedded: its region, or its whole image."""
        return self.kind.attach_regions(self.annotations, self.files)

    @property
    def has_images(self) -> bool:
        return not self.layout.get("embeddings")

    @property
    def value_range(self) -> tuple[float, float]:
        """The black and white levels of image arrays that are not uint8."""
        black, white = self.layout.get("value_range", (0, 255))
        return black, white

    @property
    def embeddings(self) -> np.ndarray:
        """The embeddings of a dataset without images."""
        assert isinstance(self.files, ArrayContent)
        return self.files.values

    def select_rows(self, indices: np.ndarray) -> Dataset:
        """The annotations at the ascending `indices`, with their content but without the source's own columns."""
        annotations = self.annotations.iloc[indices].reset_index(drop=True)
        return Dataset(self.kind, annotations, self.files.select(indices), self.layout)

    def select_items(self, indices: np.ndarray) -> Items:
        identities = self.annotations[["id", "content_id"]].iloc[indices]
        return Items(identities, self.content.select(indices), self.value_range)

    def select_images(self, image_indices: np.ndarray) -> Items:
        identities = self.images.table[["id", "content_id"]].iloc[image_indices]
        return Items(identities, self.images.content.select(image_indices), self.value_range)
