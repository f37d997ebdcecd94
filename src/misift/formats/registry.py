"""The formats, and the choice among them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from misift.config import Source
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats import arrays, directories, idx, manifests, mixed, table_export, webdataset
from misift.formats.base import Format
from misift.formats.boxes import coco, objects, voc, yolo
from misift.formats.columns import find_column
from misift.formats.identification import identify_annotations
from misift.formats.location import Location
from misift.formats.table_files import TABLE_FORMATS
from misift.imaging.decoding import LFS_POINTER_PREFIX, LFS_POINTER_REASON
from misift.kinds.boxes.kind import BOXES
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.schema.labels import format_labels, parse_labels
from misift.schema.multi_label import require_single_labels
from misift.storage.archives import is_archive
from misift.storage.remote import is_remote

# In order of precedence.
READ_ORDER = (
    Format("idx", CLASS_LABELS, ("idx",), idx.read_dataset, idx.write_dataset),
    Format("webdataset", CLASS_LABELS, ("webdataset",), webdataset.read_dataset, webdataset.write_dataset),
    Format("coco", BOXES, ("coco",), coco.read_dataset, coco.write_dataset, coco.find_annotations, True),
    Format("voc", BOXES, ("voc",), voc.read_dataset, voc.write_dataset, voc.find_annotations, True),
    Format("yolo", BOXES, ("yolo",), yolo.read_dataset, yolo.write_dataset, yolo.find_annotations),
    Format("objects", BOXES, ("objects",), objects.read_dataset, objects.write_dataset, objects.find_annotations, True),
    Format(
        "table",
        CLASS_LABELS,
        ("csv", "jsonl", "xlsx", "parquet", "arrow"),
        manifests.read_dataset,
        table_export.write_dataset,
    ),
    Format("arrays", CLASS_LABELS, ("npz", "npy"), arrays.read_dataset, arrays.write_dataset),
    Format("folders", CLASS_LABELS, ("folders",), directories.read_dataset, directories.write_dataset),
)
MIXED_FORMAT = Format("table", CLASS_LABELS, ("mixed",), manifests.read_dataset, mixed.write_dataset)
FORMATS = {layout: entry for entry in (*READ_ORDER, MIXED_FORMAT) for layout in entry.layouts}


def _select_formats(location: Location) -> Sequence[Format]:
    """The formats to try, in order. Annotations in two formats may differ, so neither is preferred."""
    if location.source.source_format:
        return [entry for entry in READ_ORDER if entry.name == location.source.source_format]
    files = {entry.name: entry.find_annotations(location) for entry in READ_ORDER}
    found = {name: file for name, file in files.items() if file}
    if len(found) > 1:
        listing = ", ".join(f"{name} in {file}" for name, file in found.items())
        raise InputError(
            f"{location.path} holds annotations in several formats ({listing}); choose one with --source-format"
        )
    return [entry for entry in READ_ORDER if entry.name in found or not (found or entry.kind.has_regions)]


def _is_lfs_pointer(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(LFS_POINTER_PREFIX)


def _explain_missing_dataset(location: Location) -> str:
    source = location.source
    if source.source_format:
        return f"{source.path} holds no dataset in the format {source.source_format}; omit --source-format"
    if archives := [file.name for file in location.files if is_archive(file)]:
        return f"{source.path} holds the archive {archives[0]} and no dataset; name the archive itself"
    if location.path.is_dir() and location.files:
        return f"{source.path} holds no images, IDX files, arrays or tables"
    if not location.path.is_file():
        return f"{source.path} is empty"
    return (
        f"{location.path.name} is not a supported source; name a directory (also for .npy files), an archive, COCO "
        f"JSON, YOLO's data.yaml, or a file ending in .npz, {', '.join(TABLE_FORMATS)}"
    )


def read_location(location: Location) -> Dataset:
    try:
        dataset = next(filter(None, (entry.read(location) for entry in _select_formats(location))), None)
    except InputError as error:
        if not is_remote(location.path) and (pointer := next(filter(_is_lfs_pointer, location.files), None)):
            raise InputError(f"{pointer} is {LFS_POINTER_REASON}") from error
        raise
    if dataset is None:
        raise InputError(_explain_missing_dataset(location))
    if not location.source.single_label and not dataset.kind.has_regions:
        require_single_labels(dataset.annotations, str(location.source.path))
    return replace(dataset, notes=dataset.notes | {"skipped": dict(+location.skipped)})


def read_source(source: Source) -> Dataset:
    return read_location(Location.open(source))


def open_source(source: Source, audited: pd.DataFrame | None = None) -> Dataset:
    """Read a source, and add the columns content_id and, if `source.group_column` is set, group.

    With the table of an earlier audit of the same rows, image files are not read to find their content ids.
    """
    dataset = read_source(source)
    annotations = identify_annotations(dataset, audited)
    if source.group_column:
        if dataset.columns is None:
            raise InputError(
                f"{source.path} has no columns, so --group-column {source.group_column} cannot be used; use a manifest"
            )
        name = find_column(dataset.columns.column_names, "group", source.group_column, str(source.path))
        annotations["group"] = format_labels(parse_labels(dataset.columns[name].to_pylist()))
    return replace(dataset, annotations=annotations)
