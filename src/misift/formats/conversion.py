"""A dataset as another format's writer expects it."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from misift.config import is_url
from misift.data.content import Content, Item, Missing
from misift.data.dataset import Dataset
from misift.data.kind import AnnotationKind
from misift.errors import InputError
from misift.formats import webdataset
from misift.formats.boxes.annotations import convert_annotations
from misift.formats.columns import is_split_column
from misift.formats.mixed import concatenate_columns
from misift.formats.output_files import make_usable_name
from misift.formats.parquet import set_column
from misift.imaging.decoding import DecodeError, decode_image, encode_losslessly
from misift.schema.labels import format_labels
from misift.storage.file_types import IMAGE_SUFFIXES


@dataclass(frozen=True)
class EncodedContent:
    """Pixel arrays and crops as PNG files."""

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
    paths = (urlsplit(sample_id).path if is_url(sample_id) else sample_id for sample_id in dataset.annotations["id"])
    names = [PurePosixPath(path).name.lstrip(".") or "image" for path in paths]
    pending = np.flatnonzero([PurePosixPath(name).suffix.lower() not in IMAGE_SUFFIXES for name in names])
    for index, item in zip(pending, dataset.content.select(pending).iter_items(), strict=True):
        names[index] += _guess_suffix(item)
    return list(map(make_usable_name, names))


def _encode_content(dataset: Dataset) -> Content:
    """The samples as image files. Those that already are stay as they are, so that they can be linked."""
    is_stored = isinstance(next(dataset.content.iter_items()), bytes | Missing) and dataset.layout["format"] != "mixed"
    return (
        dataset.content if is_stored or not dataset.has_images else EncodedContent(dataset.content, dataset.value_range)
    )


def _build_columns(annotations: pd.DataFrame, extra: pa.Table | None) -> pa.Table:
    names = ["label", "id", "split"] if annotations["split"].notna().any() else ["label", "id"]
    table = pa.Table.from_pandas(annotations[names], preserve_index=False).replace_schema_metadata()
    if extra is not None:
        for name in extra.column_names:
            if name not in names:
                is_taken = name == "path" or ("split" in names and is_split_column(name))
                table = set_column(table, f"source_{name}" if is_taken else name, extra[name])
    return table


def convert_dataset(dataset: Dataset, labels: pd.Series, name: str, kind: AnnotationKind) -> Dataset:
    """`dataset` in the format `name`, which holds annotations of `kind`. Other columns stay where it has columns."""
    if name == dataset.layout["format"]:
        return replace(dataset, files=_encode_content(dataset)) if name == "mixed" else dataset
    if kind.has_regions:
        if dataset.kind.name != kind.name:
            raise InputError(f"--format {name} needs a dataset of {kind.name} (found: {dataset.layout['format']})")
        return convert_annotations(dataset, name)
    annotations = dataset.annotations[["id", "split"]].assign(label=labels)
    files = _encode_content(dataset)
    extra = concatenate_columns([(dataset, np.arange(len(labels)))])
    if name == "parquet":
        return Dataset(kind, annotations, files, {"format": "mixed", "embeddings": not dataset.has_images}, extra)
    if not dataset.has_images:
        raise InputError(f"--format {name} needs images, and this dataset holds embeddings; use --format parquet")
    file_names = _name_files(dataset)
    directories = zip(format_labels(annotations["split"]), format_labels(labels), strict=True)
    # The directory of a class is its label only in the format `folders`, whose writer refuses an unusable one.
    paths = [
        "/".join([*map(make_usable_name, filter(None, parts)), file_name])
        for parts, file_name in zip(directories, file_names, strict=True)
    ]
    if name == "folders":
        return Dataset(kind, annotations.assign(id=paths), files, {"format": name})
    table = _build_columns(annotations, extra)
    if name == "webdataset":
        extensions = [file_name.rpartition(".")[2].lower() for file_name in file_names]
        columns = webdataset.build_columns(annotations, extensions, table.to_pylist())
        return Dataset(kind, annotations, files, {"format": name}, columns)
    layout = {
        "format": name,
        "name": f"manifest.{name}",
        "main": "path",
        "label": "label",
        "paths": True,
        "delimiter": ",",
    }
    return Dataset(kind, annotations, files, layout, table.add_column(0, "path", [paths]))
