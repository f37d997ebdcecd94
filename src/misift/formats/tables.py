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
from misift.formats import arrow, one_hot, parquet
from misift.formats.columns import (
    COLUMN_NAMES,
    MissingColumnError,
    are_identifiers,
    find_column,
    find_content_columns,
    holds_bytes,
    holds_vectors,
    list_columns,
)
from misift.formats.directories import LISTING_FILE
from misift.formats.excel import EXCEL_SUFFIXES
from misift.formats.location import Location
from misift.formats.shard_names import CARD_FILE, find_shard_splits, read_configuration, require_one_configuration
from misift.formats.table_paths import are_stems, complete_stems, open_files, parse_paths
from misift.formats.text import read_delimited, read_json_lines
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.schema.embeddings import parse_embeddings
from misift.schema.labels import mask_unlabeled_index, merge_spellings, parse_integer_labels
from misift.schema.samples import MAX_SAMPLES, build_sample_table
from misift.schema.splits import are_split_names

TABLE_FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    **dict.fromkeys(EXCEL_SUFFIXES, "xlsx"),
}
SHARD_COLUMN = "misift shard"  # added to a table of several files: the file that each row came from


def _read_shards(shards: list[Path], location: Location) -> Dataset:
    names = list(map(location.get_name, shards))
    configuration = read_configuration(location.root, names)
    if configuration is None:
        require_one_configuration(location.root, names)
        return read_tables(shards, location.root, location.source, is_sharded=True)
    listed = [file for file, name in zip(shards, names, strict=True) if configuration.find_split(name)]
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


def read_text_table(path: Path, expected_columns: list[str]) -> tuple[pa.Table, dict[str, str]]:
    """A CSV, TSV or JSON Lines file, and the layout entries needed to write it again."""
    if TABLE_FORMATS[path.suffix.lower()] == "jsonl":
        return read_json_lines(path), {}
    frame, delimiter = read_delimited(path, expected_columns)
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata(), {"delimiter": delimiter}


def _load_tables(
    files: list[Path], config: ColumnConfig
) -> tuple[list[pa.Table], pa.Schema, list[str], dict[str, Any]]:
    """Each file's table without image bytes, their common schema, its content columns, and the layout."""
    name, formats = files[0].name, {TABLE_FORMATS.get(file.suffix.lower(), "arrow") for file in files}
    if len(formats) > 1:
        raise InputError(f"{files[0]} and {files[-1]} must have one format (found: {', '.join(sorted(formats))})")
    layout: dict[str, Any] = {"format": formats.pop(), "name": name}
    if is_columnar := layout["format"] in ("parquet", "arrow"):
        schemas, sizes = zip(*map(_read_schema, files), strict=True)
        if sum(sizes) > MAX_SAMPLES:
            raise InputError(f"the limit is {MAX_SAMPLES:,} samples (found: {sum(sizes):,})")
        if other := next(
            (file for file, schema in zip(files, schemas, strict=True) if not schema.equals(schemas[0])), None
        ):
            raise InputError(
                f"{files[0]} and {other} have different columns; name one file, or a directory of one dataset"
            )
        schema = schemas[0]
    else:
        expected = [config.label_column] if config.label_column else COLUMN_NAMES["label"].split()
        loaded = [read_text_table(file, expected) for file in files]
        tables, layout = [table for table, _ in loaded], layout | loaded[0][1]
        try:
            schema = pa.unify_schemas([table.schema for table in tables], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"the columns of {files[0]} and {files[-1]} must have the same types ({error})") from error
    label_column = find_column(schema.names, "label", config.label_column, name)
    if label_column is None and "objects" in schema.names:
        raise InputError(
            f"{name} has boxes in the column objects, which misift reads only from a metadata.jsonl beside image files"
        )
    no_label = MissingColumnError(
        f"{name} has no label column {list_columns(schema.names)}; name it with --label-column"
    )
    try:
        content_columns = find_content_columns(schema, label_column or "", config, name)
    except MissingColumnError as error:
        raise error if label_column else no_label from None
    layout |= {"label": label_column, "main": (main := content_columns[0]), "order": schema.names}
    if is_columnar:
        loaded_columns = schema.names
        if holds_bytes(field := schema.field(main)):  # image bytes stay on disk; only siblings such as `path` are read
            layout["packed"] = "struct" if pa.types.is_struct(field.type) else "bytes"
            siblings = [child.name for child in field.flatten() if child.name not in (main, f"{main}.bytes")]
            loaded_columns = [column for column in schema.names if column != main] + siblings
        tables = [
            _read_columns(file, loaded_columns).replace_schema_metadata(shard_schema.metadata)
            for file, shard_schema in zip(files, schemas, strict=True)
        ]
    if label_column is None:
        tables, layout["one_hot"] = one_hot.add_label_column(tables, content_columns, name)
        layout["label"] = one_hot.LABEL_COLUMN
        if not layout["one_hot"] and ("packed" not in layout or not are_identifiers(schema.names, main, config)):
            raise no_label
    elif is_columnar:
        tables, class_names = parquet.unify_class_names(tables, files, label_column)
        layout |= {"class_names": class_names} if class_names else {}
    return tables, schema, content_columns, layout


def _read_schema(path: Path) -> tuple[pa.Schema, int]:
    """The schema and the row count of a Parquet or Arrow file."""
    if path.suffix == ".arrow":
        return (table := arrow.read_table(path)).schema, len(table)
    return parquet.read_metadata(path)


def _read_columns(path: Path, names: list[str]) -> pa.Table:
    if path.suffix == ".arrow":
        return arrow.select_columns(arrow.read_table(path), names)
    with parquet.open_file(path) as file:
        return file.read(names)


def read_tables(
    files: list[Path], root: Path, config: ColumnConfig, *, is_sharded: bool, is_nested: bool = False
) -> Dataset:
    """Read files as one table. Image paths are relative to `root` or, with `is_nested`, to each file's directory."""
    tables, schema, content_columns, layout = _load_tables(files, config)
    table, main, name = pa.concat_tables(tables, promote_options="permissive"), layout["main"], layout["name"]
    file_indices = np.repeat(np.arange(len(files)), list(map(len, tables)))
    shard_names = np.array([file.relative_to(root).as_posix() if is_sharded else name for file in files], object)
    content: Content
    paths = None
    if "packed" in layout:
        row_indices = np.concatenate([np.arange(len(shard)) for shard in tables])
        content = (arrow.ArrowContent if layout["format"] == "arrow" else parquet.ParquetContent)(
            files, main, file_indices, row_indices
        )
    elif len(content_columns) > 1 or holds_vectors(schema.field(main)):
        content, layout["embeddings"] = ArrayContent(_read_vectors(table, content_columns, name)), True
    else:
        paths = parse_paths(table[main])
        if is_nested:
            layout["nested"] = True
            paths = [
                path if is_url(path) else posixpath.join(posixpath.dirname(shard), path)
                for shard, path in zip(shard_names[file_indices], paths, strict=True)
            ]
        if are_stems(paths, root):
            layout["stems"], paths = True, complete_stems(paths, root)
        content = open_files(paths, root)
        layout["paths"] = True

    split_column = find_column(schema.names, "split", None, name)
    splits = table[split_column].to_pylist() if split_column else None
    if is_sharded:
        table = table.append_column(SHARD_COLUMN, pa.array(shard_names[file_indices], pa.string()))
        if splits is None and any(shard_splits := find_shard_splits(root, shard_names)):
            splits = np.array(shard_splits, object)[file_indices]
    if splits is None and paths and are_split_names({path.split("/")[0] for path in paths if "/" in path}):
        splits = [path.split("/")[0] if "/" in path else None for path in paths]
    id_column = find_column(schema.names, "id", config.id_column, name) if config.id_column or paths is None else None
    layout["id"] = id_column
    if paths is not None:
        paths = list(map(redact_credentials, paths))
    values = table[layout["label"]].to_pylist()
    if class_names := layout.get("class_names"):
        values = [(class_names[value] if value >= 0 else None) if isinstance(value, int) else value for value in values]
    samples = build_sample_table(
        pd.Series(values, dtype=object), table[id_column].to_pylist() if id_column else paths, splits
    )
    labels, merged = (samples["label"], {}) if class_names else merge_spellings(samples["label"])
    samples["label"] = (
        mask_unlabeled_index(parse_integer_labels(labels)) if layout["format"] in ("csv", "xlsx") else labels
    )
    if b"pandas" in (schema.metadata or {}):  # to_pandas() of a binary Hugging Face dataset has the labels -1, 0 and 1
        samples["label"] = mask_unlabeled_index(samples["label"], sign_codes=(-1, 1))
    return Dataset(CLASS_LABELS, samples, content, layout, table, {"merged_labels": merged})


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
