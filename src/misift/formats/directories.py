"""Class directories, optionally inside split directories."""

import posixpath
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misift.data.content import FileContent
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.class_trees import WRAPPER_NAMES, find_nested_dataset, parse_class_tree
from misift.formats.location import Location
from misift.formats.masks import require_no_masks
from misift.formats.output_files import assign_paths, is_usable_name, write_image_files
from misift.formats.text import matches_content
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.schema.samples import build_sample_table
from misift.schema.splits import is_held_out

LABEL_SUFFIXES = (
    ".csv",
    ".tsv",
    ".jsonl",
    ".parquet",
    ".xlsx",
    ".mat",
)  # beside unlabeled images, these may hold labels
ANNOTATION_PATTERN = rb'"(shapes|annotations?|labels?|regions|bbox|objects)"\s*:|<(annotations?|label|bndbox)\b'
MAX_PROBED_SIDECARS = 8
LISTING_FILE = "image-listing.parquet"  # the snapshot of a torchvision ImageFolder: id, label, path and maybe split


def read_dataset(location: Location) -> Dataset | None:
    if location.path.name == LISTING_FILE:
        listing = pd.read_parquet(location.path)
        annotations = build_sample_table(listing["label"], listing["id"], listing.get("split"))
        files = FileContent(listing["path"].map(Path).to_numpy(object))
        return Dataset(CLASS_LABELS, annotations, files, {"format": "folders"})
    if not location.images:
        return None
    source = location.source
    if source.label_column:
        raise InputError(f"{location.root} holds no manifest with the column {source.label_column!r}")
    if not source.single_label:
        require_no_masks(location)
    annotations = list_samples(location)
    if source.source_format is None:
        _require_one_reading(location, annotations)
    location.skipped["files that are not images"] += len(location.files) - len(location.images)
    return Dataset(CLASS_LABELS, annotations, FileContent(np.array(location.images, object)), {"format": "folders"})


def _require_one_reading(location: Location, annotations: pd.DataFrame) -> None:
    names = annotations["label"].dropna().unique()
    if WRAPPER_NAMES.issuperset(map(str, names)) and len(names) < 2:
        sidecars = location.list_files(".json", ".xml")[:MAX_PROBED_SIDECARS]
        annotation_files = [file for file in sidecars if matches_content(file, ANNOTATION_PATTERN)]
        if files := location.list_files(*LABEL_SUFFIXES) or annotation_files:
            raise InputError(
                f"{location.root} has no labels in its directory names and {files[0].name} is not a file of them that "
                "misift reads; name the table that holds the labels as the source, or check the images alone with "
                "--source-format folders"
            )
    if annotations["split"].notna().any():
        return
    if directory := find_nested_dataset(location.image_names):
        raise InputError(
            f"{location.root} has splits in {directory} and images outside them; name {directory} as the source, or "
            "read the outermost directories as classes with --source-format folders"
        )
    if len(names) == 1:
        paths = [name.split("/") for name in annotations["id"][annotations["label"].notna()]]
        subdirectories = {parts[parts.index(names[0]) + 1] for parts in paths if parts[-2] != names[0]}
        if len(subdirectories) > 1 and all(parts[-2] != names[0] for parts in paths):
            raise InputError(
                f"{location.root} has all its images in subdirectories of {names[0]}; if those are the classes, name "
                f"{names[0]} as the source, and if it is one class, pass --source-format folders"
            )


def list_samples(location: Location) -> pd.DataFrame:
    """The images, labeled by their directory. An image outside any class directory is unlabeled."""
    ids = location.image_names
    if invalid := next((name for name in ids if re.search("[\ud800-\udfff]", name)), None):
        raise InputError(f"the file name {invalid!a} is not valid UTF-8; rename the file")
    labels, splits = parse_class_tree(ids)
    return build_sample_table(labels, ids, splits)


def has_class_directories(location: Location) -> bool:
    return bool(location.images) and not location.source.label_column and list_samples(location)["label"].nunique() > 1


def _relabel_path(sample_id: str, split: Any, label: Any, new_label: Any) -> list[str]:
    """The components of `sample_id`, with `new_label` as its class directory."""
    *directories, name = sample_id.split("/")
    if pd.isna(new_label):
        return [*directories, name]
    start = directories.index(split) + 1 if pd.notna(split) and split in directories else 0
    if pd.isna(label):
        return [*directories, str(new_label), name]
    if str(label) in directories[:start] and str(label) not in directories[start:]:  # the class precedes the split
        start = 0
    # The class names of a torchvision dataset may differ from its directories'.
    position = directories.index(str(label), start) if str(label) in directories[start:] else start
    directories[position : position + 1] = [str(new_label)]
    return [*directories, name]


def _move_into_training_split(rows: pd.DataFrame) -> pd.DataFrame:
    """Beside split directories, a class directory would be read as a split."""
    is_outside = rows["split"].isna() & rows["new_label"].notna()
    inside = rows[rows["split"].notna()]
    if inside.empty or not is_outside.any():
        return rows
    example = inside.iloc[np.argmin(is_held_out(inside["split"]))]
    split = "train" if is_held_out(inside["split"]).all() else example["split"]
    wrappers = f"/{example['id']}".partition(f"/{example['split']}/")[0].removeprefix("/")
    paths = [posixpath.join(wrappers, split, name.removeprefix(f"{wrappers}/")) for name in rows["id"][is_outside]]
    rows = rows.copy()
    rows.loc[is_outside, "id"] = paths
    rows.loc[is_outside, "split"] = split
    return rows


def write_dataset(request: WriteRequest) -> WriteResult:
    rows = request.dataset.annotations.assign(new_label=request.labels).iloc[request.indices]
    for label in map(str, rows["new_label"].dropna().unique()):
        if not is_usable_name(label):
            raise InputError(f"the class {label!r} cannot be the name of a directory; export with --format csv")
    rows = _move_into_training_split(rows)
    paths = assign_paths(map(_relabel_path, rows["id"], rows["split"], rows["label"], rows["new_label"], strict=True))
    write_image_files(request, request.indices, paths)
    return WriteResult(ids=paths)
