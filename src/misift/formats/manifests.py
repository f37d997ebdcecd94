"""Manifests beside image files: at the top level, or one per split as in Hugging Face's metadata.csv layout."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import cast

import pandas as pd

from misift.data.content import FileContent
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats import directories, tables
from misift.formats.columns import MissingColumnError
from misift.formats.location import Location
from misift.formats.table_files import TABLE_FORMATS
from misift.formats.table_paths import require_unpacked
from misift.formats.tables import read_tables
from misift.schema.labels import format_labels
from misift.schema.splits import find_split_in_path, is_split_name


def read_dataset(location: Location) -> Dataset | None:
    """A table by itself, or manifests beside their images."""
    dataset = tables.read_dataset(location) or _read_manifests(location)
    if dataset and isinstance(dataset.files, FileContent) and location.source.root is None:
        require_unpacked(dataset.files, location.root, dataset.layout["name"])
    return dataset


def _read_manifests(location: Location) -> Dataset | None:
    """Manifests take precedence over directory names, unless they only repeat a part of what those say."""
    if not location.images or not (files := _find_manifests(location)):
        return None
    is_sharded = len(files) > 1 or files[0].parent != location.root
    dataset = read_tables(files, location.root, location.source, is_sharded=is_sharded, is_nested=is_sharded)
    if (listed := _collect_pairs(dataset.annotations)) < (
        in_directories := _collect_pairs(directories.list_samples(location))
    ):
        return None
    paths = _normalize_paths(cast(FileContent, dataset.files).paths)
    top_level = [file.name for file in files if file.parent == location.root]
    if len(files) > 1 and (len(paths) < len(dataset.annotations) or not all(map(find_split_in_path, top_level))):
        if listed == in_directories:
            return None
        raise InputError(f"{location.root} holds several manifests ({files[0].name}, {files[1].name}); name one")
    location.skipped[f"images that {files[0].name} does not list"] += len(_normalize_paths(location.images) - paths)
    location.skipped["files that are not images"] += len(location.files) - len(location.images) - len(files)
    return dataset


def _find_manifests(location: Location) -> list[Path]:
    candidates = [
        file
        for file in location.files
        if file.suffix.lower() in TABLE_FORMATS
        and not file.name.startswith("~$")
        and (file.parent == location.root or file.stem == "metadata" or is_split_name(file.parent.name))
    ]
    if not candidates:
        return []
    image_paths = _normalize_paths(location.images)
    manifests = []
    errors = []
    for file in candidates:
        try:
            dataset = read_tables([file], file.parent, location.source, is_sharded=False)
        except InputError as error:
            if file.stem == "metadata" and not isinstance(error, MissingColumnError):
                raise
            errors.append(error)
            continue
        is_only_table = candidates == [location.root / file.name]
        if isinstance(dataset.files, FileContent) and (
            is_only_table or image_paths & _normalize_paths(dataset.files.paths)
        ):
            manifests.append(file)
    if errors and not manifests and not directories.has_class_directories(location):
        raise errors[0]
    names = {file.name for file in manifests if file.parent != location.root}  # a test split's file may lack labels
    files = [file for file in candidates if file in manifests or file.name in names]
    parents = {file.parent for file in files}
    # Metadata inside only some class directories does not describe the dataset.
    is_per_split = all(parent == location.root or is_split_name(parent.name) for parent in parents)
    is_complete = (
        is_per_split
        or not directories.has_class_directories(location)
        or all(not parents.isdisjoint(image.parents) for image in location.images)
    )
    return files if is_complete else []


def _normalize_paths(paths: Iterable[str | Path]) -> set[str]:
    return set(map(os.path.normpath, paths))


def _collect_pairs(samples: pd.DataFrame) -> set[tuple[str, str]]:
    return set(zip(samples["id"], format_labels(samples["label"]), strict=True))
