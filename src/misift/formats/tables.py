"""The reader of tables: manifests of image paths, Parquet with image bytes, and tables of embeddings."""

import posixpath
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from misift.config import ColumnConfig, is_url
from misift.data.content import ArrayContent, Content
from misift.data.dataset import Dataset
from misift.errors import InputError, redact_credentials
from misift.formats import arrow, parquet
from misift.formats.columns import (
    find_column,
    holds_bytes,
    holds_vectors,
)
from misift.formats.directories import LISTING_FILE
from misift.formats.location import Location, count_common_parts
from misift.formats.shard_names import CARD_FILE, find_shard_splits, read_configuration, require_one_configuration
from misift.formats.table_files import TABLE_FORMATS, LoadedTables, load_tables
from misift.formats.table_paths import are_stems, complete_stems, open_files, parse_paths
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.schema.embeddings import parse_embeddings
from misift.schema.labels import mask_unlabeled_index, merge_spellings, parse_integer_labels
from misift.schema.samples import build_sample_table
from misift.schema.splits import are_split_names, has_both_roles

SHARD_COLUMN = "misift shard"  # added to a table of several files: the file that each row came from


def _read_shards(shards: list[Path], location: Location) -> Dataset:
    names = list(map(location.get_name, shards))
    configuration = read_configuration(location.root, names)
    if configuration is None:
        require_one_configuration(location.root, names)
        return read_tables(shards, location.root, location.source, is_sharded=True)
    listed = [file for file, name in zip(shards, names, strict=True) if configuration.find_split(name)]
    missing_splits = configuration.patterns.keys() - set(map(configuration.find_split, names))
    if missing_splits and len(listed) < len(shards):
        message = f"{location.root / CARD_FILE} declares the split {min(missing_splits)}, which matches no file"
        location.skip_unmatched(message, "splits that do not exist")
    location.skipped[f"shards that {CARD_FILE} does not list"] += len(shards) - len(listed)
    dataset = read_tables(listed, location.root, location.source, is_sharded=True)
    return replace(dataset, layout=dataset.layout | {"card": configuration.format_card()})


def _read_shards_beside_images(shards: list[Path], location: Location) -> Dataset | None:
    """The shards that hold images or embeddings, if they have more rows than there are image files."""
    row_counts = {}
    for file in shards:
        schema, row_count = parquet.read_metadata(file)
        if any(holds_bytes(column) or holds_vectors(column) for column in schema):
            row_counts[file] = row_count
    if sum(row_counts.values()) <= len(location.images):
        return None
    location.skipped["image files beside the dataset"] += len(location.images)
    return _read_shards(list(row_counts), location)


def read_dataset(location: Location) -> Dataset | None:
    """A table, or a directory of one table or of Parquet shards."""
    if location.path.name == LISTING_FILE:
        return None
    source = location.source
    top_level = location.list_top_level(TABLE_FORMATS)
    if not location.path.is_dir():
        return read_tables(top_level, source.root or location.root, source, is_sharded=False) if top_level else None
    arrow_files, sidecars = arrow.find_shards(location)
    if arrow_files:
        dataset = read_tables(arrow_files, location.root, source, is_sharded=True)
        return replace(dataset, layout=dataset.layout | {"sidecars": sidecars})
    shards = location.list_files(".parquet", ".pq")
    if location.images:
        return _read_shards_beside_images(shards, location)
    candidates = location.list_top_level({*TABLE_FORMATS, ".npz"})
    if shards and set(candidates) <= set(shards):
        return _read_shards(shards, location)
    if len(candidates) > 1:
        raise InputError(
            f"{location.root} holds several tables ({', '.join(file.name for file in candidates[:5])}); name one"
        )
    return read_tables(top_level, location.root, source, is_sharded=False) if top_level else None


def read_tables(
    files: list[Path], root: Path, config: ColumnConfig, *, is_sharded: bool, is_nested: bool = False
) -> Dataset:
    """Read files as one table. Image paths are relative to `root` or, with `is_nested`, to each file's directory."""
    loaded = load_tables(files, config)
    layout = dict(loaded.layout)
    name = layout["name"]
    table = pa.concat_tables(loaded.tables, promote_options="permissive")
    file_indices = np.repeat(np.arange(len(files)), list(map(len, loaded.tables)))
    shard_names = np.array([file.relative_to(root).as_posix() if is_sharded else name for file in files], object)

    content: Content
    paths = None
    if "packed" in layout:
        row_indices = np.concatenate([np.arange(len(shard)) for shard in loaded.tables])
        content_class = arrow.ArrowContent if layout["format"] == "arrow" else parquet.ParquetContent
        content = content_class(files, layout["main"], file_indices, row_indices)
    elif len(loaded.content_columns) > 1 or holds_vectors(loaded.schema.field(layout["main"])):
        content = ArrayContent(_read_vectors(table, loaded.content_columns, name))
        layout["embeddings"] = True
    else:
        paths = parse_paths(table[layout["main"]])
        if is_nested:
            paths = list(map(_resolve_nested_path, paths, shard_names[file_indices], strict=True))
            layout["nested"] = True
        if are_stems(paths, root):
            paths = complete_stems(paths, root)
            layout["stems"] = True
        content = open_files(paths, root)
        layout["paths"] = True

    split_column = find_column(loaded.schema.names, "split", None, name)
    splits = table[split_column].to_pylist() if split_column else None
    if is_sharded:
        table = table.append_column(SHARD_COLUMN, pa.array(shard_names[file_indices], pa.string()))
        if splits is None and any(shard_splits := find_shard_splits(root, shard_names)):
            splits = np.array(shard_splits, object)[file_indices]
    if splits is None and paths:
        splits = _find_directory_splits(paths)

    ids = None if paths is None else list(map(redact_credentials, paths))
    layout["id"] = None
    if config.id_column or paths is None:
        layout["id"] = find_column(loaded.schema.names, "id", config.id_column, name)
    if layout["id"]:
        ids = table[layout["id"]].to_pylist()
    samples = build_sample_table(_read_labels(table, layout), ids, splits)
    samples["label"], merged_labels = _normalize_labels(samples["label"], loaded)
    return Dataset(CLASS_LABELS, samples, content, layout, table, {"merged_labels": merged_labels})


def _resolve_nested_path(path: str, shard_name: str) -> str:
    return path if is_url(path) else posixpath.join(posixpath.dirname(shard_name), path)


def _find_directory_splits(paths: list[str]) -> list[str | None] | None:
    """The first directory in which the paths differ, or else their first, if those are named like splits."""
    directories = [path.split("/")[:-1] for path in paths]
    shared_count = count_common_parts(directories)
    for depth in shared_count, 0:
        names = [parts[depth] if len(parts) > depth else None for parts in directories]
        distinct_names = set(filter(None, names))
        if are_split_names(distinct_names) and (depth == 0 or has_both_roles(distinct_names)):
            return names
    return None


def _read_labels(table: pa.Table, layout: dict[str, Any]) -> pd.Series:
    """The label column, with class names in place of the indices of a ClassLabel feature."""
    values = table[layout["label"]].to_pylist()
    if class_names := layout.get("class_names"):
        for row, value in enumerate(values):
            if isinstance(value, int):
                values[row] = class_names[value] if value >= 0 else None
    return pd.Series(values, dtype=object)


def _normalize_labels(labels: pd.Series, loaded: LoadedTables) -> tuple[pd.Series, dict[str, list[str]]]:
    """The labels with one spelling per class and without unlabeled markers, and the spellings that were merged."""
    merged_labels: dict[str, list[str]] = {}
    if not loaded.layout.get("class_names"):
        labels, merged_labels = merge_spellings(labels)
    if loaded.layout["format"] in ("csv", "xlsx"):
        labels = mask_unlabeled_index(parse_integer_labels(labels))
    if b"pandas" in (loaded.schema.metadata or {}):  # to_pandas() of a binary Hugging Face dataset has -1, 0 and 1
        labels = mask_unlabeled_index(labels, sign_codes=(-1, 1))
    return labels, merged_labels


def _read_vectors(table: pa.Table, columns: list[str], file_name: str) -> np.ndarray:
    try:
        if len(columns) > 1:
            return parse_embeddings(np.column_stack([table[name].cast(pa.float64()).to_numpy() for name in columns]))
        lengths = pc.unique(pc.list_value_length(table[columns[0]])).to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            raise InputError(
                f"{file_name}: every row of {columns[0]!r} must have the same length (found: {lengths[:5]})"
            )
        return parse_embeddings(pc.list_flatten(table[columns[0]]).to_numpy().reshape(len(table), -1))
    except pa.ArrowException as error:
        raise InputError(f"{file_name}: embeddings must be numbers with a decimal point ({error})") from error
