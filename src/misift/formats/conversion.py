"""A dataset as another format's writer expects it."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from misift.data.dataset import Content, Dataset, Item, Missing
from misift.errors import InputError
from misift.formats import webdataset
from misift.formats.boxes.annotations import BOX_FORMATS, convert_annotations
from misift.formats.location import escape_file_name
from misift.formats.mixed import concatenate_columns
from misift.formats.parquet import set_column
from misift.imaging.decoding import DecodeError, decode_image, encode_losslessly
from misift.schema.labels import format_labels
from misift.storage.file_types import IMAGE_SUFFIXES


@dataclass(frozen=True)
class EncodedContent:
    """Pixel arrays and boxes as PNG files."""

    content: Content
    value_range: tuple[float, float]

    def iter_items(self) -> Iterator[Item]:
        for item in self.content.iter_items():
            try:
                is_stored = isinstance(item, bytes | Missing)
                yield item if is_stored else encode_losslessly(decode_image(item, value_range=self.value_range).image)
            except DecodeError as error:
                yield Missing(str(error))

    def select(self, indices: np.ndarray) -> EncodedContent:
        return EncodedContent(self.content.select(indices), self.value_range)


def _guess_suffix(item: Item) -> str:
    try:
        return (
            f".{str(Image.open(io.BytesIO(item)).format).lower().replace('jpeg', 'jpg')}"
            if isinstance(item, bytes)
            else ".png"
        )
    except OSError, ValueError, Image.DecompressionBombError:
        return ".bin"


def _name_files(dataset: Dataset) -> list[str]:
    """Each sample's file name: that in its id, or else its id with the suffix of its content."""
    names = [escape_file_name(PurePosixPath(sample_id).name.lstrip(".")) for sample_id in dataset.samples["id"]]
    pending = np.flatnonzero([PurePosixPath(name).suffix.lower() not in IMAGE_SUFFIXES for name in names])
    for index, item in zip(pending, dataset.content.select(pending).iter_items(), strict=True):
        names[index] += _guess_suffix(item)
    return names


def convert_dataset(dataset: Dataset, labels: pd.Series, name: str) -> Dataset:
    """`dataset` in the format `name`, under `labels`. Other columns are kept where that format has columns."""
    if name == dataset.layout["format"]:
        return dataset
    if name in BOX_FORMATS:
        if not dataset.has_boxes:
            raise InputError(f"--format {name} needs a dataset of bounding boxes (found: {dataset.layout['format']})")
        return convert_annotations(dataset, name)
    extra = concatenate_columns([(dataset, np.arange(len(labels)))])
    if name == "parquet":
        content = EncodedContent(dataset.content, dataset.value_range) if dataset.has_boxes else dataset.content
        return replace(dataset, content=content, columns=extra, layout=dataset.layout | {"format": "mixed"})
    if not dataset.has_images:
        raise InputError(f"--format {name} needs images, and this dataset holds embeddings; use --format parquet")
    samples, file_names = dataset.samples.assign(label=labels), _name_files(dataset)
    is_stored = isinstance(next(dataset.content.iter_items()), bytes | Missing) and dataset.layout["format"] != "mixed"
    content = dataset.content if is_stored else EncodedContent(dataset.content, dataset.value_range)
    parts = zip(format_labels(samples["split"]), format_labels(labels), strict=True)
    paths = [
        "/".join([*map(escape_file_name, filter(None, part)), file_name])
        for part, file_name in zip(parts, file_names, strict=True)
    ]
    if name == "folders":
        return Dataset(samples.assign(id=paths), content, {"format": "folders"})
    own = samples[["label", "id", "split"] if samples["split"].notna().any() else ["label", "id"]]
    table = pa.Table.from_pandas(own, preserve_index=False).replace_schema_metadata()
    for column in extra.column_names if extra is not None else ():
        if column not in own:
            table = set_column(table, f"source_{column}" if column == "path" else column, extra[column])  # type: ignore[index]
    if name == "webdataset":
        extensions = [file_name.rpartition(".")[2].lower() for file_name in file_names]
        return Dataset(
            samples, content, {"format": name}, webdataset.build_columns(samples, extensions, table.to_pylist())
        )
    layout: dict[str, Any] = {"format": name, "name": f"manifest.{name}", "main": "path", "label": "label"}
    return Dataset(samples, content, layout | {"paths": True, "delimiter": ","}, table.add_column(0, "path", [paths]))
