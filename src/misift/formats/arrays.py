"""NumPy sources: an .npz file, or a directory of memory-mapped .npy files."""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from misift.config import ColumnConfig
from misift.data.content import ArrayContent
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.location import Location
from misift.formats.output_files import escape_file_name
from misift.imaging.decoding import find_value_range
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.schema.embeddings import parse_embeddings
from misift.schema.labels import UNLABELED_INDEX, format_labels
from misift.schema.samples import build_sample_table
from misift.schema.splits import HELD_OUT_WORDS
from misift.storage.mounts import MountedPath
from misift.system.parallel import split_range

ARRAY_NAMES = {
    "images": ("images", "image", "imgs", "x", "data"),
    "embeddings": ("embeddings", "embedding", "features"),
    "labels": ("labels", "label", "y", "targets", "target"),
    "ids": ("ids", "id"),
    "split": ("split", "splits"),
}
SPLIT_PATTERN = f"train|training|{HELD_OUT_WORDS}"
type SplitArrays = dict[str, dict[str, tuple[str, np.ndarray]]]  # split -> role -> (stored name, values)


def read_dataset(location: Location) -> Dataset | None:
    archives = location.list_top_level({".npz"})
    is_directory = location.path.is_dir()
    if not archives and not (is_directory and location.list_top_level({".npy"})):
        return None
    path = archives[0] if archives else location.root
    if not location.images:
        return _read_arrays(path, location.source)
    if len(archives) > 1:
        return None
    with suppress(InputError):  # beside image files, arrays are the dataset only if they hold more samples
        dataset = _read_arrays(path, location.source)
        if len(dataset.annotations) > len(location.images):
            location.skipped["image files beside the dataset"] += len(location.images)
            return dataset
    return None


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.is_dir() or path.suffix.lower() == ".npy":
            files = [file for file in sorted(path.iterdir()) if file.match("[!.]*.npy")] if path.is_dir() else [path]
            return {
                file.stem: np.load(io.BytesIO(file.read_bytes()))
                if isinstance(file, MountedPath)
                else np.load(file, "r")
                for file in files
            }
        with path.open("rb") as file, zipfile.ZipFile(file):
            file.seek(0)
            return dict(np.load(file))
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if re.search("pickle|object", str(error)):
            raise InputError(
                f"{path} holds pickled objects, which can run code and are never loaded; save text with dtype=str"
            ) from error
        raise InputError(f"{path} is truncated or is not a NumPy file ({error})") from error


def _assign_roles(arrays: dict[str, np.ndarray], columns: ColumnConfig, path: Path) -> SplitArrays:
    """Group per-sample arrays by split and role. An array without a known role gets the role "+name"."""
    named = {"labels": columns.label_column, "images": columns.image_column, "ids": columns.id_column}
    listing = f"(found: {', '.join(arrays) or 'nothing'})"
    parts: SplitArrays = {}
    for key, values in arrays.items():
        match = re.fullmatch(rf"(?:({SPLIT_PATTERN})_)?(.*?)(?:_({SPLIT_PATTERN}))?", key, re.IGNORECASE)
        assert match
        split = (match[1] or match[3] or "").lower()
        stem = match[2]
        default_roles = (role for role, names in ARRAY_NAMES.items() if stem.lower() in names and not named.get(role))
        named_role = next((role for role, name in named.items() if name in (key, stem)), None)
        role = named_role or next(default_roles, f"+{stem}")
        if role in parts.setdefault(split, {}):
            raise InputError(
                f"{path} has several arrays of {role} {listing}; name one with --label-column or --image-column"
            )
        parts[split][role] = key, values
    parts = {split: part for split, part in parts.items() if {"images", "embeddings", "labels"} & set(part)}
    if not parts or not all("labels" in part and {"images", "embeddings"} & set(part) for part in parts.values()):
        raise InputError(f"{path} must hold `labels`, and `images` or `embeddings` {listing}")
    for part in parts.values():  # an array of another length, such as class names, is not per sample
        length = part["labels"][1].shape[:1]
        for role in [role for role, (_, values) in part.items() if role[0] == "+" and values.shape[:1] != length]:
            del part[role]
    return dict(sorted(parts.items(), key=lambda item: not item[0].startswith("train")))


def _read_arrays(path: Path, columns: ColumnConfig) -> Dataset:
    arrays = load_arrays(path)
    stacked, splits, names = concatenate_splits(_assign_roles(arrays, columns, path))
    main = "embeddings" if "embeddings" in stacked and not columns.image_column else "images"
    values = stacked[main]
    layout: dict[str, Any] = {
        "format": "npy" if path.is_dir() else "npz",
        "name": path.name,
        "parts": names,
        "main": main,
    }
    if main == "embeddings" or (values.ndim == 2 and not next(iter(names.values()))[main].lower().startswith("im")):
        layout |= {"embeddings": True, "type": values.dtype.str}
        values = parse_embeddings(values)
    else:
        layout |= describe_images(values)
    layout["others"] = {role: [array.dtype.str, array.shape[1:]] for role, array in stacked.items() if role != main}
    per_sample_keys = {name for part in names.values() for name in part.values()}
    layout["whole"] = {
        key: [array.dtype.str, array.shape, array.tobytes().hex()]
        for key, array in arrays.items()
        if key not in per_sample_keys
    }
    table = pa.table({role.removeprefix("+"): _convert_to_arrow(stacked[role]) for role in layout["others"]})
    samples = build_sample_table(
        stacked["labels"], stacked.get("ids"), stacked.get("split") if splits is None else splits
    )
    return Dataset(CLASS_LABELS, samples, ArrayContent(values), layout, table)


def _convert_to_arrow(values: np.ndarray) -> pa.Array:
    flat = pa.array(np.asarray(values).ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values[0].size)


def concatenate_splits(
    parts: SplitArrays,
) -> tuple[dict[str, np.ndarray], np.ndarray | None, dict[str, dict[str, str]]]:
    """Returns the arrays by role, each row's split, and the stored names by split and role."""
    for part in parts.values():
        lengths = {name: len(values) if values.ndim else 0 for name, values in part.values()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"lengths differ: {', '.join(f'{name} has {n:,} rows' for name, n in lengths.items())}")
    stacked = {}
    for role in dict.fromkeys(role for part in parts.values() for role in part):
        arrays = [part[role][1] for part in parts.values() if role in part]
        if len(arrays) < len(parts) or len({array.shape[1:] for array in arrays}) > 1:
            shapes = [array.shape for array in arrays]
            raise InputError(f"every split needs {role.removeprefix('+')} of one shape (found: {shapes})")
        stacked[role] = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    sizes = [len(part["labels"][1]) for part in parts.values()]
    names = {split: {role: name for role, (name, _) in part.items()} for split, part in parts.items()}
    return stacked, np.repeat(list(parts), sizes) if any(parts) else None, names


def describe_images(images: np.ndarray) -> dict[str, Any]:
    """Validate an array of images, and return its black and white levels unless it is uint8."""
    if images.ndim not in (3, 4) or images.dtype.kind not in "buif" or not images.size:
        raise InputError(
            f"images must be numbers shaped (samples, height, width[, channels]), not {images.dtype} {images.shape}"
        )
    if images.dtype == np.uint8:
        return {}
    ranges = [find_value_range(images[block]) for block in split_range(len(images), 1 + 2**22 // images[0].size)]
    low = min(low for low, _ in ranges)
    high = max(high for _, high in ranges)
    if low < 0:
        return {"value_range": (low, high)}
    if high <= 1:
        return {"value_range": (0, 1)}
    return {"value_range": (0, 255 if 64 < high <= 255 else high)}


def stack_items(dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """The selected arrays as one, with the right shape even if `indices` is empty."""
    first = next(dataset.files.iter_items())
    assert isinstance(first, np.ndarray)
    return np.fromiter(dataset.files.select(indices).iter_items(), np.dtype((first.dtype, first.shape)), len(indices))


def encode_labels(labels: pd.Series, dtype: str) -> np.ndarray:
    kind = np.dtype(dtype).kind
    if kind in "SU":
        text = format_labels(labels).to_numpy(str)
        return np.char.encode(text, "utf-8") if kind == "S" else text
    if labels.hasnans:
        return labels.to_numpy(dtype, na_value=np.nan if kind == "f" else UNLABELED_INDEX)
    return labels.to_numpy(dtype)


def iter_splits(dataset: Dataset, indices: np.ndarray) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """For each stored split, its array names by role and its subset of `indices`."""
    parts = dataset.layout["parts"]
    splits = format_labels(dataset.annotations["split"]).to_numpy()[indices]
    return ((names, indices if len(parts) == 1 else indices[splits == split]) for split, names in parts.items())


def _describe_roles(layout: dict[str, Any]) -> dict[str, Any]:
    """The options that give each array the role that it had."""
    split, names = next(iter(layout["parts"].items()))
    stems = {role: re.sub(rf"(?i)^{split}_|_{split}$", "", name) if split else name for role, name in names.items()}
    image_column = stems["images"] if layout["main"] == "images" else None
    return {"label_column": stems["labels"], "image_column": image_column}


def write_dataset(request: WriteRequest) -> WriteResult:
    dataset = request.dataset
    labels = request.labels
    directory = request.directory
    layout = dataset.layout
    assert dataset.columns is not None
    arrays = {
        key: np.frombuffer(bytes.fromhex(data), dtype).reshape(shape)
        for key, (dtype, shape, data) in layout["whole"].items()
    }
    for names, split_indices in iter_splits(dataset, request.indices):
        content = stack_items(dataset, split_indices)
        arrays[names[layout["main"]]] = content.astype(layout.get("type", content.dtype), copy=False)
        for role, (dtype, shape) in layout["others"].items():
            if role == "labels" and math.prod(shape) > 1:
                class_indices = labels.iloc[split_indices].to_numpy(float, na_value=-1)
                values = (class_indices[:, None] == np.arange(shape[0])).astype(dtype)
            elif role == "labels":
                values = encode_labels(labels.iloc[split_indices], dtype)
            else:
                column = dataset.columns[role.removeprefix("+")].take(split_indices).combine_chunks()
                values = (column.flatten() if shape else column).to_numpy(zero_copy_only=False)
                values = values.astype(np.dtype(dtype).kind if values.dtype == object else dtype)
            arrays[names[role]] = values.reshape(len(split_indices), *shape)
    if layout["format"] == "npz":
        with (directory / escape_file_name(layout["name"])).open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
    else:
        for key, values in arrays.items():
            with (directory / f"{escape_file_name(key)}.npy").open("wb") as file:
                np.save(file, values)
    return WriteResult(options=_describe_roles(layout))
