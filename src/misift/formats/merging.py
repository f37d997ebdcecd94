"""The layout and the columns of a dataset that a store has appended to another."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.mixed import concatenate_columns

FORMAT_KEYS = ("format", "main", "label", "packed", "nested", "class_names", "type", "one_hot")


def _describe_format(dataset: Dataset) -> list[Any]:
    first = next(dataset.files.iter_items())
    entries = [dataset.layout.get(key) for key in FORMAT_KEYS]
    array_roles = sorted(dataset.layout.get("others", ()))
    return [*entries, getattr(first, "shape", None), str(getattr(first, "dtype", "")), array_roles]


def _merge_value_ranges(previous: Dataset, delivery: Dataset) -> dict[str, Any]:
    ranges = [dataset.layout["value_range"] for dataset in (previous, delivery) if "value_range" in dataset.layout]
    if len(ranges) == 2 and not 0.5 < np.ptp(ranges[0]) / (np.ptp(ranges[1]) or 1) < 2:
        raise InputError(f"the store's images range over {ranges[0]} and these over {ranges[1]}; scale them alike")
    return {"value_range": ranges[0]} if ranges else {}


def merge_layouts(previous: Dataset, delivery: Dataset, retained: np.ndarray) -> tuple[dict[str, Any], pa.Table | None]:
    """For the rows `retained` of `previous` and then `delivery`: in their format if they share it, else as `mixed`."""
    if previous.kind.has_regions and previous.columns is not None:
        layout = _merge_annotation_layouts(previous.layout, delivery.layout)
        return layout, pa.concat_tables([previous.columns.take(retained), delivery.columns])
    value_range = _merge_value_ranges(previous, delivery)
    layout = previous.layout | value_range
    has_known_splits = set(delivery.layout.get("parts", ())) <= set(layout.get("parts", ()))
    has_text_labels = layout["format"] in ("csv", "folders")
    has_same_labels = has_text_labels or delivery.annotations["label"].dtype == previous.annotations["label"].dtype
    if _describe_format(previous) == _describe_format(delivery) and has_known_splits and has_same_labels:
        if previous.columns is None or delivery.columns is None:
            return layout, None
        with suppress(pa.ArrowException):
            parts = [previous.columns.take(retained), delivery.columns]
            order = list(dict.fromkeys(layout.get("order", []) + delivery.layout.get("order", [])))
            return layout | {"order": order}, pa.concat_tables(parts, promote_options="permissive")
    columns = concatenate_columns([(previous, retained), (delivery, np.arange(len(delivery.annotations)))])
    return {"format": "mixed", "embeddings": not delivery.has_images, **value_range}, columns


def _merge_annotation_layouts(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Earlier classes keep their indices, and the lists of each split's images are joined."""
    if old["format"] != new["format"]:
        raise InputError(
            f"the store holds {old['format']} annotations and this version {new['format']}; append one format"
        )
    old_lists = old.get("lists", {})
    new_lists = new.get("lists", {})
    merged = {
        "class_names": list(dict.fromkeys(old["class_names"] + new["class_names"])),
        "lists": {name: old_lists.get(name, []) + new_lists.get(name, []) for name in old_lists | new_lists},
        "sidecars": new.get("sidecars", {}) | old.get("sidecars", {}),
        "options": {name: value for name, value in new.get("options", {}).items() if value} | old.get("options", {}),
    }
    return old | merged
