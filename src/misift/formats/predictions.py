"""A user's predicted class probabilities, as a file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.arrays import load_arrays
from misift.formats.python_objects import save_object, save_to_cache
from misift.formats.table_files import TABLE_FORMATS, read_text_table
from misift.schema.labels import format_labels
from misift.schema.probabilities import parse_probabilities


def save_predictions(values: Any) -> Path:
    """Save a DataFrame or an array into the cache."""
    if isinstance(values, pd.DataFrame) and not isinstance(values.columns, pd.RangeIndex):
        return save_object(values)

    def write_array(directory: Path) -> Path:
        np.save(directory / "pred_probs.npy", np.asarray(values))
        return directory / "pred_probs.npy"

    return save_to_cache(write_array)


def read_predictions(path: Path, dataset: Dataset) -> pd.DataFrame:
    if not path.is_file() or (suffix := path.suffix.lower()) not in (".npy", *TABLE_FORMATS):
        raise InputError(f"pred_probs must be an existing .npy, CSV, Excel, JSON Lines or Parquet file (found: {path})")
    if suffix == ".npy":
        (values,) = load_arrays(path).values()
    elif TABLE_FORMATS[suffix] == "parquet":
        values = pd.read_parquet(path)
    else:
        values = read_text_table(path, list(format_labels(dataset.annotations["label"].dropna()).unique()))[
            0
        ].to_pandas()
    return parse_probabilities(values, dataset.annotations, dataset.layout.get("class_names"))
