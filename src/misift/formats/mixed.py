"""Versions that a store appended in different formats. They are exported as one Parquet file."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from misift.data.dataset import Dataset
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.columns import is_split_column
from misift.formats.parquet import IMAGE_TYPE, write_records
from misift.formats.tables import SHARD_COLUMN
from misift.formats.text import normalize_column_name

FILE_NAME = "data.parquet"


def concatenate_columns(selections: Sequence[tuple[Dataset, np.ndarray]]) -> pa.Table | None:
    """The extra columns of each (dataset, row indices), null where absent and text where their types conflict."""
    frames = []
    for dataset, indices in selections:
        frame = pd.DataFrame(index=indices)
        if dataset.columns is not None:
            layout = dataset.layout
            redundant = [SHARD_COLUMN, layout.get("label", "labels"), layout.get("main"), *layout.get("one_hot", ())]
            frame = dataset.columns.take(indices).to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            frame = frame.drop(columns=redundant if layout["format"] != "mixed" else [], errors="ignore")
        frames.append(frame)
    merged = pd.concat(frames, ignore_index=True)
    merged = merged.astype({name: "str" for name in merged if merged[name].dtype == object})
    return pa.Table.from_pandas(merged, preserve_index=False).replace_schema_metadata() if len(merged.columns) else None


def write_dataset(request: WriteRequest) -> WriteResult:
    """The images of `request.dataset` must be encoded files."""
    dataset = request.dataset
    content_field = (
        pa.field("image", IMAGE_TYPE) if dataset.has_images else pa.field("embedding", pa.list_(pa.float64()))
    )
    table = pa.Table.from_pandas(
        dataset.annotations[["id", "split"]].assign(label=request.labels), preserve_index=False
    )
    if dataset.columns is not None:
        for name in dataset.columns.column_names:
            is_taken = normalize_column_name(name) in (*table.column_names, content_field.name) or is_split_column(name)
            table = table.append_column(f"source_{name}" if is_taken else name, dataset.columns[name])
    rows = table.take(request.indices).to_pylist()
    items = dataset.files.select(request.indices).iter_items()
    cells = ({"bytes": item} for item in items) if dataset.has_images else items
    records = ({**row, content_field.name: cell} for row, cell in zip(rows, cells, strict=True))
    write_records(request.directory / FILE_NAME, table.schema.remove_metadata().append(content_field), records)
    return WriteResult(FILE_NAME, {"label_column": "label", "image_column": content_field.name, "id_column": "id"})
