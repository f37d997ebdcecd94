"""WebDataset: tar shards in which the files of a sample share the part of their name before the first dot."""

import io
import json
import re
import tarfile
from collections import Counter
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from misift.data.dataset import Dataset, FileContent
from misift.errors import InputError
from misift.formats.columns import find_column
from misift.formats.location import Location, create_output_path, escape_file_name
from misift.formats.tables import find_split_in_name
from misift.schema.labels import mask_unlabeled_index, parse_integer_labels
from misift.schema.samples import build_sample_table
from misift.storage.archives import ArchiveMount, is_archive
from misift.storage.file_types import IMAGE_SUFFIXES
from misift.storage.mounts import MountedPath

LABEL_EXTENSIONS = ("cls", "cls2", "class", "label")
SHARD_SIZE = 10_000  # samples, for a dataset converted from another format
COLUMN_TYPES = {
    **dict.fromkeys(("shard", "key", "extension", "label_member", "label_field"), pa.string()),
    "members": pa.map_(pa.string(), pa.binary()),  # all but the image
}


def _group_members(mount: ArchiveMount) -> dict[str, dict[str, str]]:
    """Member names by key and extension."""
    samples: dict[str, dict[str, str]] = {}
    for name in mount.members:
        if match := re.fullmatch(r"((?:.*/)?[^./]+)\.([^/]+)", name):
            samples.setdefault(match[1], {})[match[2]] = name
    return samples


def _find_label(
    members: dict[str, bytes], requested: str | None, name: str
) -> tuple[str | None, str | None, str | None]:
    """The label as text, the extension of the member that holds it, and its field if that is JSON."""
    try:
        for extension in [requested] if requested else LABEL_EXTENSIONS:
            if extension in members:
                return members[extension].decode("utf-8-sig").strip(), extension, None
        fields = json.loads(members.get("json", b"{}"))
    except ValueError as error:
        raise InputError(f"{name}: the label must be UTF-8 text or valid JSON ({error})") from error
    field = (
        find_column(list(fields), "label", requested, f"{name}.json") if fields and isinstance(fields, dict) else None
    )
    if field and isinstance(fields[field], list | dict):
        raise InputError(f"{name}.json: {field} must be one class (found: {fields[field]!r})")
    return (
        (None, None, None) if field is None else (None if fields[field] is None else str(fields[field]), "json", field)
    )


def _list_shards(location: Location) -> dict[str, ArchiveMount]:
    if isinstance(location.path, MountedPath) and isinstance(mount := location.path.mount, ArchiveMount):
        samples = _group_members(mount).values()
        has_labels = sum(not sample.keys().isdisjoint(LABEL_EXTENSIONS) for sample in samples) > len(samples) / 2
        has_sidecars = sum("json" in sample and len(sample) > 1 for sample in samples) > len(samples) / 2
        is_flat = len({name.rpartition("/")[0] for name in mount.members}) == 1
        return {mount.archive.name: mount} if not mount.is_zip and (has_labels or (has_sidecars and is_flat)) else {}
    shards = [] if location.images else [file for file in location.files if is_archive(file) and file.suffix != ".zip"]
    return {file.relative_to(location.root).as_posix(): ArchiveMount(file, location.skipped) for file in shards}


def read_dataset(location: Location) -> Dataset | None:
    rows, paths, labels = list[dict[str, Any]](), [], []
    for shard, mount in _list_shards(location).items():
        for key, names in _group_members(mount).items():
            images = [extension for extension in names if Path(f"x.{extension.lower()}").suffix in IMAGE_SUFFIXES]
            extension = min(images, key=lambda name: (name != location.source.image_column, len(name)), default="jpg")
            members = {other: mount.read(name) for other, name in names.items() if other != extension}
            label, *origin = _find_label(members, location.source.label_column, f"{mount.archive}/{key}")
            rows.append(dict(zip(COLUMN_TYPES, (shard, key, extension, *origin, list(members.items())), strict=True)))
            paths.append(mount.path / f"{key}.{extension}")
            labels.append(label)
    if not rows:
        return None
    if not any(labels) and any("/" in row["key"] or "xml" in dict(row["members"]) for row in rows):
        raise InputError(f"{location.path} holds archives that are not WebDataset shards with labels; name one of them")
    counts, splits = Counter(row["key"] for row in rows), [find_split_in_name(row["shard"]) for row in rows]
    ids = [row["key"] if counts[row["key"]] == 1 else f"{row['shard']}/{row['key']}" for row in rows]
    samples = build_sample_table(labels, ids, splits if any(splits) else None)
    samples["label"] = mask_unlabeled_index(parse_integer_labels(samples["label"]))
    columns = pa.Table.from_pylist(rows, pa.schema(COLUMN_TYPES))
    return Dataset(samples, FileContent(np.array(paths, object)), {"format": "webdataset"}, columns)


def build_columns(samples: pd.DataFrame, extensions: list[str], records: list[dict[str, Any]]) -> pa.Table:
    """The columns for a dataset from another format. Each sample's record, with its label, becomes its JSON member."""
    prefixes = samples["split"].fillna("shard")
    numbers = prefixes.groupby(prefixes).cumcount() // SHARD_SIZE
    rows = [
        (
            f"{escape_file_name(prefix)}-{number:06}.tar",
            f"{row:09}",
            extension,
            "json",
            "label",
            [("json", json.dumps(record, default=str).encode())],
        )
        for row, (prefix, number, extension, record) in enumerate(
            zip(prefixes, numbers, extensions, records, strict=True)
        )
    ]
    return pa.Table.from_pylist([dict(zip(COLUMN_TYPES, row, strict=True)) for row in rows], pa.schema(COLUMN_TYPES))


def _replace_label(row: dict[str, Any], label: Any) -> dict[str, bytes]:
    members, extension, field = dict(row["members"]), row["label_member"] or "cls", row["label_field"]
    if pd.isna(label):
        return members
    if field is None:
        is_unchanged = members.get(extension, b"").strip() == str(label).encode()
        return members if is_unchanged else members | {extension: str(label).encode()}
    if str((fields := json.loads(members["json"]))[field]) == str(label):
        return members
    value: Any = str(label)
    if not isinstance(fields[field], str):
        with suppress(ValueError):
            value = json.loads(value)
    return members | {"json": json.dumps(fields | {field: value}).encode()}


def write_dataset(dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path) -> None:
    assert dataset.columns is not None
    for shard, group in pd.Series(indices).groupby(dataset.columns["shard"].to_numpy()[indices]):
        path = create_output_path(directory, shard)
        mode: Any = {".tar": "w|", ".tgz": "w|gz"}.get(suffix := path.suffix.lower(), f"w|{suffix[1:]}")
        rows = (
            row for part in batched(group, 1024, strict=False) for row in dataset.columns.take(list(part)).to_pylist()
        )
        items, keys = dataset.content.select(group.to_numpy()).iter_items(), Counter[str]()
        with path.open("wb") as file, tarfile.open(fileobj=file, mode=mode) as archive:
            for row, label, item in zip(rows, labels.iloc[group], items, strict=True):
                assert isinstance(item, bytes)
                keys[row["key"]] += 1  # appended versions may repeat a key
                key = row["key"] if keys[row["key"]] == 1 else f"{row['key']}_{keys[row['key']]}"
                for extension, data in ({row["extension"]: item} | _replace_label(row, label)).items():
                    (member := tarfile.TarInfo(f"{key}.{extension}")).size = len(data)
                    archive.addfile(member, io.BytesIO(data))
