"""WebDataset: tar shards in which the files of a sample share the part of their name before the first dot."""

import io
import json
import re
import tarfile
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from misift.data.content import FileContent
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.columns import find_column
from misift.formats.location import Location
from misift.formats.output_files import create_output_path, escape_file_name
from misift.formats.table_files import TABLE_FORMATS
from misift.formats.text import normalize_column_name, report_malformed
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.schema.labels import mask_unlabeled_index, parse_integer_labels
from misift.schema.samples import build_sample_table
from misift.schema.splits import find_split_in_path
from misift.storage.archives import ArchiveMount, is_archive
from misift.storage.file_types import IMAGE_SUFFIXES, is_auxiliary_name
from misift.storage.mounts import MountedPath
from misift.system.parallel import split_range

LABEL_EXTENSIONS = ("cls", "cls2", "class", "label")
SHARD_SIZE = 10_000  # samples, for a dataset converted from another format
IMAGE_TYPES = {suffix.removeprefix(".") for suffix in IMAGE_SUFFIXES}
COLUMN_TYPES = {
    **dict.fromkeys(("shard", "key", "extension", "label_member", "label_field"), pa.string()),
    "members": pa.map_(pa.string(), pa.binary()),  # all but the image
}


@dataclass(frozen=True)
class Label:
    text: str | None = None
    extension: str | None = None  # of the member that holds it
    json_field: str | None = None


def _group_members(mount: ArchiveMount) -> dict[str, dict[str, str]]:
    """Member names by key and extension."""
    samples: dict[str, dict[str, str]] = {}
    for name in mount.members:
        if match := re.fullmatch(r"((?:.*/)?[^./]+)\.([^/]+)", name):
            samples.setdefault(match[1], {})[match[2]] = name
    return samples


def _select_extensions(extensions: Iterable[str], types: Collection[str]) -> list[str]:
    """Those that end in one of `types`: input.JPG is a jpg."""
    return [extension for extension in extensions if extension.lower().rpartition(".")[2] in types]


def _choose_extension(candidates: list[str], role: str, sample_name: str) -> str | None:
    if len(candidates) > 1:
        raise InputError(
            f"{sample_name} has several {role} members ({', '.join(candidates[:4])}); name one with --{role}-column. "
            "If they are different samples, rename them: a sample's key ends at the first dot"
        )
    return candidates[0] if candidates else None


def _find_image(extensions: Collection[str], requested: str | None, sample_name: str) -> str:
    """The extension of the sample's image, which need not exist."""
    if requested:
        return next((extension for extension in extensions if extension.lower() == requested.lower()), requested)
    images = _select_extensions(extensions, IMAGE_TYPES)
    photos = [extension for extension in images if not is_auxiliary_name(extension)]
    return _choose_extension(photos, "image", sample_name) or "jpg"


def _find_label(members: dict[str, bytes], requested: str | None, sample_name: str) -> Label:
    if requested:
        extension = next((extension for extension in members if extension.lower() == requested.lower()), None)
    else:
        candidates = next(filter(None, (_select_extensions(members, [name]) for name in LABEL_EXTENSIONS)), [])
        extension = _choose_extension(candidates, "label", sample_name)
    with report_malformed(sample_name, "UTF-8 text or JSON"):
        if extension:
            return Label(members[extension].decode("utf-8-sig").strip(), extension)
        for extension in _select_extensions(members, ["json"]):
            fields = json.loads(members[extension])
            names = list(fields) if isinstance(fields, dict) else []
            if requested and normalize_column_name(requested) not in map(normalize_column_name, names):
                continue
            if name := find_column(names, "label", requested, f"{sample_name}.{extension}"):
                if isinstance(fields[name], list | dict):
                    raise InputError(f"{sample_name}.{extension}: {name} must be one class (found: {fields[name]!r})")
                return Label(None if fields[name] is None else str(fields[name]), extension, name)
    return Label()


def _looks_like_shard(mount: ArchiveMount) -> bool:
    samples = _group_members(mount).values()
    labeled_count = sum(bool(_select_extensions(sample, LABEL_EXTENSIONS)) for sample in samples)
    sidecar_count = sum(bool(_select_extensions(sample, ["json"])) and len(sample) > 1 for sample in samples)
    is_flat = len({name.rpartition("/")[0] for name in mount.members}) == 1
    return labeled_count > len(samples) / 2 or (sidecar_count > len(samples) / 2 and is_flat)


def _list_shards(location: Location) -> dict[str, ArchiveMount]:
    is_requested = location.source.source_format == "webdataset"
    if isinstance(location.path, MountedPath) and isinstance(mount := location.path.mount, ArchiveMount):
        return {mount.archive.name: mount} if not mount.is_zip and (is_requested or _looks_like_shard(mount)) else {}
    files = [file for file in location.files if is_archive(file) and file.suffix.lower() != ".zip"]
    if not files or not (is_requested or location.images or location.list_top_level(TABLE_FORMATS)):
        return {location.get_name(file): ArchiveMount(file, location.skipped) for file in files}
    # Beside other data, archives are the dataset only if they are shards and hold most of the bytes.
    shard_bytes = sum(file.stat().st_size for file in files)
    if not is_requested and shard_bytes < sum(image.stat().st_size for image in location.images if image.is_file()):
        location.skipped["archives beside the images"] += len(files)
        return {}
    mounts = {location.get_name(file): ArchiveMount(file, location.skipped) for file in files}
    if not is_requested and not any(map(_looks_like_shard, mounts.values())):
        return {}
    location.skipped["image files beside the dataset"] += len(location.images)
    return mounts


def read_dataset(location: Location) -> Dataset | None:
    source = location.source
    rows: list[dict[str, Any]] = []
    paths = []
    labels = []
    for shard, mount in _list_shards(location).items():
        if mount.replaced_names:
            raise InputError(
                f"{mount.archive} has several members named {mount.replaced_names[0]}; give each sample its own key"
            )
        for key, names in _group_members(mount).items():
            sample_name = f"{mount.archive}/{key}"
            extension = _find_image(names, source.image_column, sample_name)
            members = {other: mount.read(name) for other, name in names.items() if other != extension}
            label = _find_label(members, source.label_column, sample_name)
            values = (shard, key, extension, label.extension, label.json_field, list(members.items()))
            rows.append(dict(zip(COLUMN_TYPES, values, strict=True)))
            paths.append(mount.path / f"{key}.{extension}")
            labels.append(label.text)
    if not rows:
        return None
    if not any(labels) and source.source_format is None:
        _require_unlabeled_images(location, rows)
    key_counts = Counter(row["key"] for row in rows)
    ids = [row["key"] if key_counts[row["key"]] == 1 else f"{row['shard']}/{row['key']}" for row in rows]
    splits = [find_split_in_path(row["shard"]) for row in rows]
    annotations = build_sample_table(labels, ids, splits if any(splits) else None)
    annotations["label"] = mask_unlabeled_index(parse_integer_labels(annotations["label"]))
    columns = pa.Table.from_pylist(rows, pa.schema(COLUMN_TYPES))
    return Dataset(CLASS_LABELS, annotations, FileContent(np.array(paths, object)), {"format": "webdataset"}, columns)


def _require_unlabeled_images(location: Location, rows: list[dict[str, Any]]) -> None:
    """Shards without labels must not hold annotations of another kind."""
    extensions = {extension for row in rows for extension, _ in row["members"]}
    if location.source.label_column:
        raise InputError(f"{location.path} has no member or JSON field {location.source.label_column!r}")
    if "xml" in extensions or any("/" in row["key"] for row in rows):
        raise InputError(f"{location.path} holds archives that are not WebDataset shards with labels; name one of them")
    if masks := _select_extensions(extensions, IMAGE_TYPES):
        location.skipped[f"members such as {min(masks)}, which are exported but not audited"] += len(rows)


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
    members = dict(row["members"])
    extension = row["label_member"] or "cls"
    field = row["label_field"]
    if pd.isna(label):
        return members
    if field is None:
        is_unchanged = members.get(extension, b"").strip() == str(label).encode()
        return members if is_unchanged else members | {extension: str(label).encode()}
    if str((fields := json.loads(members[extension]))[field]) == str(label):
        return members
    value: Any = str(label)
    if not isinstance(fields[field], str):
        with suppress(ValueError):
            value = json.loads(value)
    return members | {extension: json.dumps(fields | {field: value}).encode()}


def _write_shard(request: WriteRequest, shard: str, indices: np.ndarray) -> None:
    columns = request.dataset.columns
    assert columns is not None
    path = create_output_path(request.directory, shard)
    suffix = path.suffix.lower()
    mode: Any = {".tar": "w|", ".tgz": "w|gz"}.get(suffix, f"w|{suffix[1:]}")
    rows = (row for block in split_range(len(indices), 1024) for row in columns.take(indices[block]).to_pylist())
    items = request.dataset.files.select(indices).iter_items()
    key_counts = Counter[str]()  # appended versions may repeat a key
    with path.open("wb") as file, tarfile.open(fileobj=file, mode=mode) as archive:
        for row, label, item in zip(rows, request.labels.iloc[indices], items, strict=True):
            assert isinstance(item, bytes)
            key_counts[row["key"]] += 1
            key = row["key"] if key_counts[row["key"]] == 1 else f"{row['key']}_{key_counts[row['key']]}"
            for extension, data in ({row["extension"]: item} | _replace_label(row, label)).items():
                member = tarfile.TarInfo(f"{key}.{extension}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def write_dataset(request: WriteRequest) -> WriteResult:
    assert request.dataset.columns is not None
    rows = request.dataset.columns.drop_columns("members").take(request.indices).to_pandas()
    for shard, indices in pd.Series(request.indices).groupby(rows["shard"]):
        _write_shard(request, shard, indices.to_numpy())
    # If all samples have their image or label under one name, that name may have been chosen with an option.
    names = {"image_column": rows["extension"], "label_column": rows["label_field"].fillna(rows["label_member"])}
    options = {option: values.dropna().iloc[0] for option, values in names.items() if values.nunique() == 1}
    return WriteResult(options=options)
