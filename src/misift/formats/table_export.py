"""The writer of every kind of table."""

import json
import re
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from misift.config import ColumnConfig
from misift.data.dataset import Dataset
from misift.formats import arrow, parquet
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.columns import find_column
from misift.formats.excel import encode_workbook
from misift.formats.location import Location
from misift.formats.one_hot import encode_one_hot
from misift.formats.output_files import create_output_path, write_text
from misift.formats.shard_names import CARD_FILE, extend_card
from misift.formats.table_paths import parse_paths, write_listed_files
from misift.formats.tables import SHARD_COLUMN, read_tables
from misift.schema.labels import UNLABELED_INDEX


def write_dataset(request: WriteRequest) -> WriteResult:
    dataset = request.dataset
    indices = request.indices
    layout = dataset.layout
    assert dataset.columns is not None
    encoded_labels = _encode_labels(request.labels, dataset.columns[layout["label"]], layout)
    table = parquet.set_column(dataset.columns, layout["label"], encoded_labels)
    if "one_hot" in layout:
        table = encode_one_hot(table, layout["one_hot"])
    all_names = np.full(len(table), layout["name"], object)
    is_sharded = SHARD_COLUMN in table.column_names
    if is_sharded:
        # It is null in rows that a store appended from a single file.
        all_names = table[SHARD_COLUMN].fill_null(layout["name"]).to_numpy()
        table = table.drop_columns([SHARD_COLUMN])
    splits = dataset.annotations["split"].iloc[indices]
    loses_paths = request.transfer == "none" and layout.get("paths", False)
    table = _write_splits(table.take(indices), splits, needs_column=loses_paths)
    file_names = all_names[indices]
    ids = None
    if layout.get("paths"):
        cells, ids = write_listed_files(request, parse_paths(table[layout["main"]]), file_names)
        table = parquet.set_column(table, layout["main"], pa.array(cells, pa.string()))
    # A split of save_to_disk needs a file even if it has become empty.
    names = list(dict.fromkeys(all_names if "sidecars" in layout else file_names)) or [layout["name"]]
    written_names = []
    for name in names:
        written_names.append(str(PurePosixPath(name).with_suffix(".xlsx")) if layout["format"] == "xlsx" else name)
        path = create_output_path(request.directory, written_names[-1])
        rows = np.flatnonzero(file_names == name)
        if layout.get("packed"):
            parquet.write_with_images(path, table.take(rows), dataset, indices[rows])
        else:
            _write_table(path, table.take(rows), layout)
    if "sidecars" in layout:
        arrow.write_sidecars(request.directory, layout["sidecars"], names, [indices.tolist(), request.labels.tolist()])
    if "card" in layout:
        file_splits = dict(zip(file_names, splits.fillna("train"), strict=True))
        write_text(request.directory, CARD_FILE, extend_card(layout["card"], file_splits))
    return WriteResult(ids=ids, read=partial(_read_back, layout, written_names, is_sharded))


def _write_splits(table: pa.Table, splits: pd.Series, *, needs_column: bool) -> pa.Table:
    """Fill the split column for rows that a store appended without one, and add it if `needs_column`."""
    name = find_column(table.column_names, "split", None, "the table")
    values = pa.array(splits, pa.string(), from_pandas=True)
    if name is None:
        return table.append_column("split", values) if needs_column and splits.notna().any() else table
    if pc.any(pc.and_(table[name].is_null(), values.is_valid())).as_py():
        return parquet.set_column(table, name, pc.coalesce(table[name].cast(pa.string()), values))
    return table


def _has_vector_column(layout: dict[str, Any]) -> bool:
    """Otherwise `main` is the first of an embedding's numbered columns."""
    prefix = layout["main"].rstrip("0123456789")
    return sum(re.fullmatch(rf"{re.escape(prefix)}\d+", name) is not None for name in layout["order"]) < 2


def _read_back(layout: dict[str, Any], names: list[str], is_sharded: bool, location: Location) -> Dataset:
    """Read the files `names` with the columns that the source's reader chose."""
    config = ColumnConfig(
        label_column=None if "one_hot" in layout else layout["label"],
        image_column=layout["main"] if not layout.get("embeddings") or _has_vector_column(layout) else None,
        id_column=None if layout.get("paths") else layout.get("id"),
    )
    files = [location.root / name for name in names]
    return read_tables(files, location.root, config, is_sharded=is_sharded, is_nested=layout.get("nested", False))


def _write_table(path: Path, table: pa.Table, layout: dict[str, Any]) -> None:
    match layout["format"]:
        case "xlsx":
            path.write_bytes(encode_workbook(table.to_pandas()))
        case "csv":
            frame = table.to_pandas(types_mapper=pd.ArrowDtype)
            path.write_bytes(frame.to_csv(sep=layout["delimiter"], index=False, lineterminator="\n").encode())
        case "jsonl":
            lines = (json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in table.to_pylist())
            path.write_bytes("".join(lines).encode())
        case _:
            with parquet.open_writer(path, table.schema) as writer:
                writer.write_table(table)


def _encode_labels(labels: pd.Series, original: pa.ChunkedArray, layout: dict[str, Any]) -> pa.Array:
    """Labels in the type of the `original` column. A missing label keeps its original marker, such as -1."""
    if pa.types.is_integer(original.type) and "class_names" in layout:
        class_indices = {name: index for index, name in enumerate(layout["class_names"])}
        return pa.array([class_indices.get(label, UNLABELED_INDEX) for label in labels], original.type)
    value_type = original.type.value_type if pa.types.is_dictionary(original.type) else original.type
    return pc.coalesce(pa.array(labels).cast(value_type), original.cast(value_type)).cast(original.type)
