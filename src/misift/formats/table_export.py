"""The writer of every kind of table."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from misift.data.dataset import Dataset
from misift.formats import arrow, parquet
from misift.formats.excel import encode_workbook
from misift.formats.location import create_output_path
from misift.formats.one_hot import encode_one_hot
from misift.formats.table_paths import parse_paths, write_listed_files
from misift.formats.tables import SHARD_COLUMN
from misift.schema.labels import UNLABELED_INDEX


def write_dataset(dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path) -> None:
    assert dataset.columns is not None
    layout, table = dataset.layout, dataset.columns
    table = parquet.set_column(table, layout["label"], _encode_labels(labels, table[layout["label"]], layout))
    table = encode_one_hot(table, layout["one_hot"]) if "one_hot" in layout else table
    all_names = np.full(len(table), layout["name"], object)
    if SHARD_COLUMN in table.column_names:  # null in rows that a store appended from a single file
        all_names = table[SHARD_COLUMN].fill_null(layout["name"]).to_numpy()
        table = table.drop_columns([SHARD_COLUMN])
    table, file_names = table.take(indices), all_names[indices]
    if layout.get("paths"):
        paths = write_listed_files(dataset, indices, parse_paths(table[layout["main"]]), file_names, directory)
        table = parquet.set_column(table, layout["main"], pa.array(paths, pa.string()))
    # A split of save_to_disk needs a file even if it has become empty.
    names = list(dict.fromkeys(all_names if "sidecars" in layout else file_names)) or [layout["name"]]
    for name in names:
        path, in_file = create_output_path(directory, name), np.flatnonzero(file_names == name)
        if layout.get("packed"):
            parquet.write_with_images(path, table.take(in_file), dataset, indices[in_file])
        else:
            _write_table(path, table.take(in_file), layout)
    if "sidecars" in layout:
        arrow.write_sidecars(directory, layout["sidecars"], names, [indices.tolist(), labels.tolist()])


def _write_table(path: Path, table: pa.Table, layout: dict[str, Any]) -> None:
    match layout["format"]:
        case "xlsx":
            path.with_suffix(".xlsx").write_bytes(encode_workbook(table.to_pandas()))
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
