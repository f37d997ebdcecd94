"""Labels that are stored as one column of zeros and ones per class."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from misift.errors import InputError
from misift.formats.parquet import set_column
from misift.schema.labels import format_labels

LABEL_COLUMN = "misift label"  # added to such a table
MAX_INVALID_FRACTION = 0.25  # of a column's cells: with no more, it is a class column with typing errors
MIN_LABELED_FRACTION = 0.75  # other binary columns, such as attributes, do not mark nearly every row


def _parse_cells(column: pa.ChunkedArray) -> np.ndarray:
    """0 or 1 per cell, and NaN for any other value."""
    if pa.types.is_nested(column.type):
        return np.full(len(column), np.nan)
    codes, distinct = pd.factorize(column.to_pandas().astype(object).fillna(""))
    text = pd.Series(distinct).astype(str).str.strip().str.lower().replace({"": "0", "true": "1", "false": "0"})
    values = pd.to_numeric(text, errors="coerce")
    return values.where(values.isin([0, 1])).to_numpy(float)[codes]


def add_label_column(tables: list[pa.Table], excluded: list[str], file_name: str) -> tuple[list[pa.Table], list[str]]:
    """The `tables` with `LABEL_COLUMN`, and the names of their class columns. Without any, all labels are null."""
    table = pa.concat_tables(tables, promote_options="permissive")
    cells = {name: _parse_cells(table[name]) for name in table.column_names if name not in excluded}
    indicators = {
        name: values == 1
        for name, values in cells.items()
        if np.isnan(values).sum() <= MAX_INVALID_FRACTION * len(table)
    }
    unlabeled = [set_column(shard, LABEL_COLUMN, pa.nulls(len(shard), pa.string())) for shard in tables]
    if len(indicators) < 2:
        return unlabeled, []
    matrix = np.column_stack(list(indicators.values()))
    names = np.array(list(indicators), object)
    if (counts := matrix.sum(axis=1)).clip(max=1).mean() < MIN_LABELED_FRACTION:
        return unlabeled, []
    for name in names:
        if np.isnan(cells[name]).any():
            row = int(np.isnan(cells[name]).argmax())
            raise InputError(
                f"{file_name}: row {row + 1} of {name!r} must be 0 or 1 (found: {table[name][row].as_py()!r})"
            )
    if (counts > 1).any():
        row = int(counts.argmax())
        raise InputError(
            f"{file_name}: row {row + 1} has a 1 in several columns ({', '.join(names[matrix[row]])}); misift does "
            "not audit multi-label data. Remove the columns that are not classes, or name one with --label-column"
        )
    labels = np.append(names, [None])[np.where(counts > 0, matrix.argmax(axis=1), -1)]
    parts = zip(tables, np.split(labels, np.cumsum(list(map(len, tables)))[:-1]), strict=True)
    return [set_column(shard, LABEL_COLUMN, pa.array(part, pa.string())) for shard, part in parts], list(names)


def encode_one_hot(table: pa.Table, names: list[str]) -> pa.Table:
    """Set the class columns `names` from `LABEL_COLUMN`, in their own spelling of 0 and 1, and remove that column."""
    labels = format_labels(table[LABEL_COLUMN].to_pandas()).to_numpy()
    for name in names:
        is_unchanged = pa.array((_parse_cells(table[name]) == 1) == (labels == name))
        values = pa.array((labels == name).astype(np.int8)).cast(table[name].type)
        table = set_column(table, name, pc.if_else(is_unchanged, table[name], values))
    return table.drop_columns([LABEL_COLUMN])
