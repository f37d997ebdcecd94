"""Class directories, optionally inside split directories."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from misift.data.dataset import Dataset, FileContent
from misift.errors import InputError
from misift.formats.location import Location, write_image_files
from misift.schema.samples import build_sample_table
from misift.schema.splits import are_split_names, is_split_name

LABEL_SUFFIXES = (
    ".csv",
    ".tsv",
    ".jsonl",
    ".parquet",
    ".xlsx",
    ".mat",
)  # beside unlabeled images, these may hold labels
LISTING_FILE = "image-listing.parquet"  # the snapshot of a torchvision ImageFolder: id, label and path


def read_dataset(location: Location) -> Dataset | None:
    if location.path.name == LISTING_FILE:
        listing = pd.read_parquet(location.path)
        samples, paths = build_sample_table(listing["label"], listing["id"]), listing["path"].map(Path).to_numpy(object)
        return Dataset(samples, FileContent(paths), {"format": "folders"})
    if not location.images:
        return None
    samples = list_samples(location)
    if len(names := samples["label"].dropna().unique()) and all(map(is_split_name, names)):
        samples = samples.assign(split=samples["label"], label=samples["label"].mask(samples["label"].notna()))
    if samples["label"].isna().all() and (
        tables := [file for file in location.files if file.suffix.lower() in LABEL_SUFFIXES]
    ):
        raise InputError(
            f"{location.root} has no labels in its directory names and {tables[0].name} is not a table of them that "
            "misift reads; "
            "name the table that holds the labels as the source, or remove it to check the images alone"
        )
    if location.source.label_column:
        raise InputError(f"{location.root} holds no manifest with the column {location.source.label_column!r}")
    location.skipped["files that are not images"] += len(location.files) - len(location.images)
    return Dataset(samples, FileContent(np.array(location.images, object)), {"format": "folders"})


def list_samples(location: Location) -> pd.DataFrame:
    """The images, labeled by their directory. An image outside any class directory is unlabeled."""
    paths = [file.parts[len(location.root.parts) :] for file in location.images]
    ids = ["/".join(parts) for parts in paths]
    if invalid := next((name for name in ids if re.search("[\ud800-\udfff]", name)), None):
        raise InputError(f"the file name {invalid!a} is not valid UTF-8; rename the file")
    depth = int(are_split_names({parts[0] for parts in paths if len(parts) > 2}))
    labels = [parts[depth] if len(parts) > depth + 1 else None for parts in paths]
    return build_sample_table(labels, ids, [parts[0] if depth and len(parts) > 1 else None for parts in paths])


def has_class_directories(location: Location) -> bool:
    if not location.images or location.source.label_column:
        return False
    names = list_samples(location)["label"].dropna().unique()
    return len(names) > 1 and not all(map(is_split_name, names))


def write_dataset(dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path) -> None:
    requested = []
    for sample in dataset.samples.assign(new_label=labels).iloc[indices].itertuples():
        parts, depth = sample.id.split("/"), int(pd.notna(sample.split))
        if pd.notna(sample.new_label):
            parts[depth : depth + int(pd.notna(sample.label))] = [str(sample.new_label)]
        requested.append(parts)
    write_image_files(dataset, indices, requested, directory)
