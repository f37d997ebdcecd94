"""Parquet files with a column of image bytes, and Hugging Face's class names in their metadata."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from misift.config import is_url
from misift.data.content import Item, Missing, read_file
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.text import report_malformed
from misift.schema.labels import UNLABELED_INDEX, disambiguate_class_names
from misift.storage.mounts import MountedPath
from misift.storage.remote import find_version
from misift.system.parallel import split_range

IMAGE_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
ROW_GROUP_SIZE = 100


def open_file(path: Path) -> pq.ParquetFile:
    """A remote file is read by exact ranges, so that reading its labels does not fetch its images."""
    return pq.ParquetFile(
        path.open("rb", 0) if isinstance(path, MountedPath) else path, buffer_size=2**22, pre_buffer=False
    )


def read_metadata(path: Path) -> tuple[pa.Schema, int]:
    """The schema and the row count, from the footer alone."""
    try:
        with open_file(path) as file:
            return file.schema_arrow, file.metadata.num_rows
    except pa.ArrowException as error:
        raise InputError(f"{path} is truncated or is not Parquet ({error})") from error


def _split_runs(keys: np.ndarray) -> list[np.ndarray]:
    """The indices of each run of equal consecutive `keys`."""
    return np.split(np.arange(len(keys)), np.flatnonzero(np.diff(keys)) + 1) if len(keys) else []


@dataclass(frozen=True)
class ParquetContent:
    """A column of bytes, or of Hugging Face's {bytes, path} structs."""

    files: list[Path]
    column: str
    file_indices: np.ndarray
    row_indices: np.ndarray

    def iter_items(self) -> Iterator[Item]:
        for run in _split_runs(self.file_indices):
            yield from self.read_rows(self.files[self.file_indices[run[0]]], self.row_indices[run])

    def read_rows(self, path: Path, row_indices: np.ndarray) -> Iterator[Item]:
        with open_file(path) as file:
            starts = np.cumsum([0, *(file.metadata.row_group(index).num_rows for index in range(file.num_row_groups))])
            groups = np.searchsorted(starts, row_indices, "right") - 1
            for run in _split_runs(groups):
                requested = row_indices[run] - starts[groups[run[0]]]
                offset = 0
                for batch in file.iter_batches(64, [groups[run[0]]], [self.column], use_threads=False):
                    in_batch = requested[slice(*np.searchsorted(requested, [offset, offset + len(batch)]))]
                    yield from (read_cell(cell, path.parent) for cell in batch[0].take(in_batch - offset).to_pylist())
                    offset += len(batch)
                    if offset > requested[-1]:
                        break

    def list_versions(self) -> list[str | None]:
        versions = list(map(find_version, self.files))
        return [
            versions[file] and f"{versions[file]} {self.column} {row}"
            for file, row in zip(self.file_indices, self.row_indices, strict=True)
        ]

    def select(self, indices: np.ndarray) -> ParquetContent:
        return replace(self, file_indices=self.file_indices[indices], row_indices=self.row_indices[indices])


def read_cell(cell: bytes | dict[str, Any] | None, directory: Path) -> Item:
    cell = cell if isinstance(cell, dict) else {"bytes": cell}
    if cell["bytes"] is None and cell.get("path"):
        return read_file(cell["path"] if is_url(cell["path"]) else directory / cell["path"])
    return Missing("the row holds no image") if cell["bytes"] is None else cell["bytes"]


def set_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name not in table.column_names:
        return table.append_column(name, values)
    return table.set_column(table.column_names.index(name), name, values)


def unify_class_names(
    tables: list[pa.Table], files: list[Path], column: str
) -> tuple[list[pa.Table], list[str] | None]:
    """Re-index each shard's ClassLabel `column` into the union of all shards' class names, and return that union."""
    with report_malformed(files[0], "Parquet with Hugging Face's metadata"):
        descriptions = [json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")) for table in tables]
    features = [description.get("info", {}).get("features", {}).get(column) for description in descriptions]
    name_lists = [
        disambiguate_class_names(feature.get("names") or []) if isinstance(feature, dict) else []
        for feature in features
    ]
    union = list(dict.fromkeys(name for names in name_lists for name in names))
    if not union:
        return tables, None
    first = next(index for index, names in enumerate(name_lists) if names)
    if len(union) > len(name_lists[first]):
        features[first]["names"] = union
    metadata = {**tables[first].schema.metadata, b"huggingface": json.dumps(descriptions[first])}
    union_indices = {name: index for index, name in enumerate(union)}
    unified = []
    for table, file, names in zip(tables, files, name_lists, strict=True):
        if pa.types.is_integer(table[column].type):
            indices = table[column].cast(pa.int64()).fill_null(UNLABELED_INDEX).to_numpy().clip(UNLABELED_INDEX)
            if indices.max(initial=-1) >= len(names):
                raise InputError(f"{file} names {len(names)} classes, but holds the class index {indices.max()}")
            mapping = np.array([*(union_indices[name] for name in names), UNLABELED_INDEX])
            table = set_column(
                table, column, pa.array(mapping[indices], table[column].type, table[column].is_null().to_numpy())
            )
        unified.append(table.replace_schema_metadata(metadata))
    return unified, union


@contextmanager
def open_writer(path: Path, schema: pa.Schema) -> Iterator[Any]:
    """A writer of Parquet or, by the suffix, of an Arrow stream."""
    with (
        path.open("wb") as file,
        (pa.ipc.new_stream if path.suffix == ".arrow" else pq.ParquetWriter)(file, schema) as writer,
    ):
        yield writer


def write_records(path: Path, schema: pa.Schema, records: Iterable[dict[str, Any]]) -> None:
    with open_writer(path, schema) as writer:
        for batch in batched(records, ROW_GROUP_SIZE, strict=False):
            writer.write_table(pa.Table.from_pylist(list(batch), schema))


def write_with_images(path: Path, table: pa.Table, dataset: Dataset, indices: np.ndarray) -> None:
    """Write `table` with the image bytes of the samples at `indices` restored to their column."""
    name = dataset.layout["main"]
    items = dataset.files.select(indices).iter_items()

    def restore_images(part: pa.Table) -> pa.Table:
        column = pa.array([next(items) for _ in range(len(part))], pa.binary())
        if dataset.layout["packed"] == "struct":
            struct = part[name].combine_chunks() if name in part.column_names else None
            fields = {} if struct is None else dict(zip(struct.type.names, struct.flatten(), strict=True))
            column = pa.StructArray.from_arrays([column, *fields.values()], ["bytes", *fields])
        return set_column(part, name, column).select(dataset.layout["order"])

    with open_writer(path, restore_images(table[:0]).schema) as writer:
        for block in split_range(len(table), ROW_GROUP_SIZE):
            writer.write_table(restore_images(table[block]))
