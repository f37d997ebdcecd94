"""Validation of a user's predicted class probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from misift.errors import InputError
from misift.schema.labels import format_labels


def parse_probabilities(values: Any, samples: pd.DataFrame, class_names: Sequence[str] | None = None) -> pd.DataFrame:
    """A float32 table with one row per sample and one column per class, named by `format_labels`.

    A DataFrame names its classes, and may have an `id` column. The columns of an array follow `class_names` if the
    source has them, else the integer labels, else the sorted labels.
    """
    labels = samples["label"].dropna().drop_duplicates().sort_values()
    names = format_labels(labels).tolist()
    if isinstance(values, pd.DataFrame) and not isinstance(values.columns, pd.RangeIndex):
        table = values.rename(columns=str)
        if "id" in table and "id" not in names:
            table = table.set_index(table["id"].astype("str"))
            if table.index.has_duplicates:
                raise InputError(f"pred_probs repeats the id {table.index[table.index.duplicated()][0]!r}")
            missing_ids = samples["id"][~samples["id"].isin(table.index)]
            if len(missing_ids):
                raise InputError(f"pred_probs lacks {len(missing_ids):,} ids, such as {missing_ids.iloc[0]!r}")
            table = table.loc[samples["id"]]
    else:
        array = np.asarray(values)
        if array.ndim != 2:
            raise InputError(f"pred_probs must have the shape (samples, classes) (found: {array.shape})")
        is_index = labels.dtype == "Int64" and labels.between(0, array.shape[1] - 1).all()
        columns = class_names or (list(map(str, range(array.shape[1]))) if is_index else names)
        if len(columns) != array.shape[1]:
            raise InputError(
                f"pred_probs must have a column for each of {len(columns)} classes (found: {array.shape[1]})"
            )
        table = pd.DataFrame(array, columns=columns)
    if missing_names := [name for name in names if name not in table]:
        raise InputError(f"pred_probs has no column for the class {missing_names[0]!r} (found: {list(table)[:10]})")
    if len(table) != len(samples):
        raise InputError(f"lengths differ: {len(table):,} rows of pred_probs and {len(samples):,} samples")
    try:
        table = table[names].astype(np.float32).reset_index(drop=True)
    except ValueError as error:
        raise InputError(f"pred_probs must be numbers with a decimal point ({error})") from error
    invalid_rows = np.flatnonzero(~(table >= 0).all(axis=1) | (table.sum(axis=1) > 1.05))
    if len(invalid_rows):
        raise InputError(
            f"each row of pred_probs must be probabilities that sum to at most 1, not logits "
            f"(row {invalid_rows[0]}: {table.iloc[invalid_rows[0], :5].tolist()})"
        )
    return table
