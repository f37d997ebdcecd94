"""Shards: Parquet files that hold embeddings and image metadata by content id."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from misift.data.content import Items
from misift.data.dataset import Dataset
from misift.data.stages import Embeddings
from misift.encoders.factory import describe_encoder, load_encoder
from misift.imaging.capture import ANALYSIS_SIDE
from misift.imaging.decoding import DecodeError, map_images
from misift.imaging.measurements import BINARY_COLUMNS, MEASUREMENT_SCHEMA, describe_error, describe_image
from misift.schema.samples import DECODE_ERROR_COLUMN
from misift.system.device import get_device
from misift.system.memmap import allocate_array
from misift.system.parallel import prefetch_items, split_range

SHARD_FILE = "embeddings.parquet"
SHARD_SIZES = {"vae": 4096, "pretrained": 256, "vision-language": 64}  # a few seconds of work each


@dataclass(frozen=True)
class BinaryColumn:
    """Byte strings in one array, which may be memory-mapped."""

    data: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def __getitem__(self, index: int) -> np.ndarray:
        return self.data[self.starts[index] :][: self.lengths[index]]

    def stack(self, length: int) -> np.ndarray:
        """The strings as (rows, length), if all have that length."""
        return self.data[: self.lengths.sum()].reshape(-1, length)[self.starts // length]


def write_shard(directory: Path, items: Items, encoder_directory: Path) -> None:
    encoder = load_encoder(encoder_directory)
    records = []
    blocks = []
    side = max(encoder.side, ANALYSIS_SIDE)
    batches = map_images(lambda decoded: (describe_image(decoded), encoder.preprocess(decoded.image)), items, side=side)
    if get_device() != "cpu":
        batches = prefetch_items(batches)  # decode while the device embeds
    for batch in batches:
        records += [describe_error(result) if isinstance(result, DecodeError) else result[0] for result in batch]
        pixels = [result[1] for result in batch if not isinstance(result, DecodeError)]
        if pixels:
            blocks.append(encoder.encode(np.stack(pixels)))
    records = [record | {"content_id": key} for record, key in zip(records, items.samples["content_id"], strict=True)]
    values = np.concatenate(blocks) if blocks else np.zeros((0, 0), np.float32)
    is_readable = [DECODE_ERROR_COLUMN not in record for record in records]
    offsets = np.cumsum([0, *is_readable]) * values.shape[1]
    table = pa.Table.from_pylist(records, MEASUREMENT_SCHEMA)
    table = table.append_column("embedding", pa.ListArray.from_arrays(offsets.astype(np.int32), values.ravel()))
    pq.write_table(table, directory / SHARD_FILE, use_dictionary=False)


def _read_columns(shard: Path, names: list[str]) -> pa.Table:
    """Columns that an earlier release did not store are null."""
    file = pq.ParquetFile(shard)
    table = file.read([name for name in names if name in file.schema_arrow.names])
    for name in names:
        if name not in table.column_names:
            table = table.append_column(name, pa.nulls(len(table), MEASUREMENT_SCHEMA.field(name).type))
    return table.select(names)


def locate_rows(shards: Sequence[Path], content_ids: pd.Series) -> pd.DataFrame:
    """Per content id: the index of a `shard` that holds it (-1 if none), its `row` there, and `is_complete`.

    A complete row takes precedence over one with only an embedding, and that over a decode error.
    """
    tables = [_read_columns(shard, ["content_id", DECODE_ERROR_COLUMN, "sharpness"]) for shard in shards]
    rows = pa.concat_tables(tables or [MEASUREMENT_SCHEMA.empty_table()]).to_pandas()
    rows["shard"] = np.repeat(np.arange(len(tables)), np.array(list(map(len, tables)), int))
    completeness = rows[DECODE_ERROR_COLUMN].isna() * (1 + rows["sharpness"].notna())
    rows = rows.assign(row=rows.groupby("shard").cumcount(), completeness=completeness)
    rows = rows.sort_values("completeness", ascending=False, kind="stable").drop_duplicates("content_id")
    located = rows.set_index("content_id")[["shard", "row", "completeness"]].reindex(content_ids, fill_value=-1)
    return located.assign(is_complete=located["completeness"] == 2).reset_index(drop=True)


def plan_shards(
    dataset: Dataset, encoder_directory: Path, stored: Sequence[Path], cached: Sequence[Path]
) -> tuple[list[Path], list[Items]]:
    """The existing shards that hold samples of `dataset`, and the remaining samples in shard-sized batches.

    An image that a `stored` shard lists as unreadable, or without this release's measurements, is decoded again.
    """
    shards = [*stored, *cached]
    content_ids = dataset.annotations["content_id"]
    located = locate_rows(shards, content_ids)
    is_pending = ~located["is_complete"] & ((located["shard"] < len(stored)) & ~content_ids.duplicated().to_numpy())
    pending = np.flatnonzero(is_pending)
    size = SHARD_SIZES[describe_encoder(encoder_directory)["kind"]]
    existing = [shards[index] for index in np.unique(located["shard"]) if index >= 0]
    return existing, [dataset.select_items(pending[block]) for block in split_range(len(pending), size)]


def iter_rows(
    shards: Sequence[Path], content_ids: pd.Series, columns: list[str]
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Per shard, the indices into `content_ids` that it holds, and their `columns`."""
    located = locate_rows(shards, content_ids)
    for index, group in located[located["shard"] >= 0].groupby("shard"):
        yield group.index.to_numpy(), _read_columns(shards[index], columns).take(group["row"].to_numpy())


def read_shards(shards: Sequence[Path], content_ids: pd.Series) -> Embeddings:
    columns = [name for name in MEASUREMENT_SCHEMA.names if name not in BINARY_COLUMNS]
    parts = []
    values = np.zeros((len(content_ids), 0), np.float32)
    for indices, table in iter_rows(shards, content_ids, [*columns, "embedding"]):
        parts.append(table.select(columns).to_pandas().set_axis(indices))
        readable = indices[parts[-1][DECODE_ERROR_COLUMN].isna()]
        if len(readable):
            block = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(readable), -1)
            if not values.size:
                values = allocate_array((len(content_ids), block.shape[1]), np.float32)
            values[readable] = block
    return Embeddings(values, pd.concat(parts).sort_index().reset_index(drop=True), shards)


def read_binary_column(shards: Sequence[Path], content_ids: pd.Series, name: str) -> BinaryColumn:
    starts = np.zeros(len(content_ids), np.int64)
    lengths = np.zeros(len(content_ids), np.int64)
    with tempfile.TemporaryFile() as file:
        for indices, table in iter_rows(shards, content_ids, [name]):
            values = [value or b"" for value in table[name].to_pylist()]
            lengths[indices] = list(map(len, values))
            starts[indices] = file.tell() + lengths[indices].cumsum() - lengths[indices]
            file.writelines(values)
        file.write(b"\0")  # an empty file cannot be mapped
        file.flush()
        return BinaryColumn(np.asarray(np.memmap(file, mode="r")), starts, lengths)


def copy_new_rows(shards: Sequence[Path], content_ids: pd.Series, target: Path, stored: Sequence[Path] = ()) -> int:
    """Write the rows of `content_ids` that `stored` lacks to `target`. Returns how many embeddings are new."""
    available = locate_rows(shards, content_ids)
    existing = locate_rows(stored, content_ids)
    is_new = (existing["shard"] < 0) | (available["is_complete"] & ~existing["is_complete"])
    if not shards or not is_new.any():
        return 0
    columns = [*MEASUREMENT_SCHEMA.names, "embedding"]
    new_ids = content_ids[is_new.to_numpy()].drop_duplicates()
    table = pa.concat_tables(rows for _, rows in iter_rows(shards, new_ids, columns))
    pq.write_table(table.sort_by("content_id"), target, use_dictionary=False)  # independent of the cache's state
    has_new_embedding = (available["completeness"] > 0) & (existing["completeness"] <= 0)
    return content_ids[has_new_embedding.to_numpy()].nunique()
