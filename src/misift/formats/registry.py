"""The registry of formats: detect a source's format, read it, and write a subset back."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from misift.config import Source
from misift.data.dataset import Content, Dataset, FileContent, Missing, compute_box_id, compute_content_id
from misift.errors import InputError
from misift.formats import arrays, directories, idx, manifests, mixed, table_export, tables, webdataset
from misift.formats.boxes import coco, voc, yolo
from misift.formats.columns import find_column
from misift.formats.location import Location
from misift.formats.parquet import ParquetContent
from misift.imaging.decoding import LFS_POINTER_PREFIX, LFS_POINTER_REASON
from misift.schema.labels import format_labels, parse_labels
from misift.schema.samples import REGION_COLUMNS
from misift.storage.archives import is_archive
from misift.storage.remote import get_object_cache, is_remote
from misift.system.parallel import map_in_threads, split_range
from misift.system.progress import track_progress

# In order of precedence. A reader returns None if the location is in another format.
READERS: tuple[Callable[[Location], Dataset | None], ...] = tuple(
    module.read_dataset for module in (idx, webdataset, coco, voc, yolo, tables, manifests, arrays, directories)
)
# By `layout["format"]`. A writer takes the dataset, the indices to write, all samples' labels and a directory.
WRITERS: dict[str, Callable[[Dataset, np.ndarray, pd.Series, Path], None]] = {
    **dict.fromkeys(("csv", "jsonl", "xlsx", "parquet", "arrow"), table_export.write_dataset),
    **dict.fromkeys(("npz", "npy"), arrays.write_dataset),
    "idx": idx.write_dataset,
    "folders": directories.write_dataset,
    "webdataset": webdataset.write_dataset,
    "coco": coco.write_dataset,
    "yolo": yolo.write_dataset,
    "voc": voc.write_dataset,
    "mixed": mixed.write_dataset,
}


def read_source(source: Source) -> Dataset:
    location = Location.open(source)
    try:
        dataset = next(filter(None, (read(location) for read in READERS)), None)
    except InputError as error:
        if not is_remote(location.path) and (pointer := next(filter(_is_lfs_pointer, location.files), None)):
            raise InputError(f"{pointer} is {LFS_POINTER_REASON}") from error
        raise
    if dataset is not None:
        return replace(dataset, notes=dataset.notes | {"skipped": dict(+location.skipped)})
    if archives := [file.name for file in location.files if is_archive(file)]:
        raise InputError(f"{source.path} holds the archive {archives[0]} and no dataset; name the archive itself")
    if location.path.is_dir() and location.files:
        raise InputError(f"{source.path} holds no images, IDX files, arrays or tables")
    if not location.path.is_file():
        raise InputError(f"{source.path} is empty")
    raise InputError(
        f"{location.path.name} is not a supported source; name a directory (also for .npy files), an archive, COCO "
        f"JSON, YOLO's data.yaml, or a file ending in .npz, {', '.join(tables.TABLE_FORMATS)}"
    )


def _is_lfs_pointer(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(LFS_POINTER_PREFIX)


def _hash_content(content: Content, ids: list[str]) -> list[str]:
    def hash_block(block: slice) -> list[str]:
        items = content.select(np.arange(block.start, block.stop)).iter_items()
        return [compute_content_id(item, sample_id) for item, sample_id in zip(items, ids[block], strict=True)]

    is_local = isinstance(content, FileContent) and not content.is_remote
    first = next(content.iter_items(), None) if is_local else None
    use_threads = isinstance(first, bytes) and len(first) > 50_000  # smaller files are bound by the GIL
    blocks = map_in_threads(hash_block, split_range(len(ids), 64)) if use_threads else [hash_block(slice(0, len(ids)))]
    return [content_id for block in blocks for content_id in block]


def _list_content_ids(dataset: Dataset) -> list[str]:
    """A remote object whose version was hashed before is not fetched."""
    content, ids = dataset.content, dataset.samples["id"].tolist()
    versions = content.list_versions() if isinstance(content, FileContent | ParquetContent) else []
    if not any(versions):
        return _hash_content(content, ids)
    cache = get_object_cache()
    content_ids = [version and cache.get(version) for version in versions]
    pending = np.flatnonzero([content_id is None for content_id in content_ids])
    for block in track_progress(split_range(len(pending), 2048), "Reading remote images"):  # a retry resumes
        hashed = _hash_content(content.select(pending[block]), [ids[index] for index in pending[block]])
        with cache.transact():
            for index, content_id in zip(pending[block], hashed, strict=True):
                content_ids[index] = content_id
                if versions[index] and content_id != compute_content_id(Missing(""), ids[index]):
                    cache[versions[index]] = content_id
    return list(map(str, content_ids))


def open_source(source: Source, audited: pd.DataFrame | None = None) -> Dataset:
    """Read a source, and add the columns content_id and, if `source.group_column` is set, group.

    With the table of an earlier audit of the same rows, the content ids are taken from it.
    """
    dataset = read_source(source)
    samples = dataset.samples
    if audited is not None and audited["id"].equals(samples["id"]):
        known = audited.filter(["content_id", "image_content_id"])
        samples[known.columns] = known
    elif dataset.has_boxes:
        images, image_indices = dataset.get_whole_images()
        samples["image_content_id"] = np.array(_list_content_ids(images))[image_indices]
        samples["content_id"] = list(
            map(compute_box_id, samples["image_content_id"], samples[REGION_COLUMNS].to_numpy(), strict=True)
        )
    else:
        samples.insert(1, "content_id", _list_content_ids(dataset))
    if source.group_column:
        if dataset.columns is None:
            raise InputError(
                f"{source.path} has no columns, so --group-column {source.group_column} cannot be used; use a manifest"
            )
        name = find_column(dataset.columns.column_names, "group", source.group_column, str(source.path))
        samples["group"] = format_labels(parse_labels(dataset.columns[name].to_pylist()))
    return dataset
