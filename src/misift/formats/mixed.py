"""Versions that a store appended in different formats. They are exported as one Parquet file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from misift.data.dataset import Dataset, Item
from misift.formats.parquet import IMAGE_TYPE, write_records
from misift.formats.tables import SHARD_COLUMN
from misift.imaging.decoding import decode_image, encode_losslessly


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


def write_dataset(dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path) -> None:
    field = pa.field("image", IMAGE_TYPE) if dataset.has_images else pa.field("embedding", pa.list_(pa.float64()))

    def encode_item(item: Item) -> Any:
        if isinstance(item, np.ndarray) and dataset.has_images:
            item = encode_losslessly(decode_image(item, value_range=dataset.value_range).image)
        return {"bytes": item} if dataset.has_images else item

    table = pa.Table.from_pandas(dataset.samples[["id", "split"]].assign(label=labels), preserve_index=False)
    for name in dataset.columns.column_names if dataset.columns is not None else ():
        is_taken = name in (*table.column_names, field.name)
        table = table.append_column(f"source_{name}" if is_taken else name, dataset.columns[name])  # type: ignore[index]
    rows = zip(table.take(indices).to_pylist(), dataset.content.select(indices).iter_items(), strict=True)
    records = ({**row, field.name: encode_item(item)} for row, item in rows)
    write_records(directory / "data.parquet", table.schema.remove_metadata().append(field), records)
