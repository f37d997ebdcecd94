"""Content ids of a source's samples."""

from itertools import chain

import numpy as np
import pandas as pd

from misift.data.content import Content, FileContent, compute_content_id, compute_missing_id
from misift.data.dataset import Dataset
from misift.formats.parquet import ParquetContent
from misift.storage.remote import get_object_cache
from misift.system.parallel import map_in_threads, split_range
from misift.system.progress import track_progress

HASH_BLOCK_SIZE = 64
REMOTE_BLOCK_SIZE = 2048
MIN_THREADED_FILE_BYTES = 50_000  # smaller files are bound by the GIL


def _hash_content(content: Content, ids: list[str]) -> list[str]:
    def hash_block(block: slice) -> list[str]:
        items = content.select(np.arange(block.start, block.stop)).iter_items()
        return [compute_content_id(item, sample_id) for item, sample_id in zip(items, ids[block], strict=True)]

    is_local = isinstance(content, FileContent) and not content.is_remote
    first = next(content.iter_items(), None) if is_local else None
    if not isinstance(first, bytes) or len(first) <= MIN_THREADED_FILE_BYTES:
        return hash_block(slice(0, len(ids)))
    return list(chain.from_iterable(map_in_threads(hash_block, split_range(len(ids), HASH_BLOCK_SIZE))))


def list_content_ids(content: Content, ids: list[str]) -> list[str]:
    """A remote object whose version was hashed before is not fetched."""
    versions = content.list_versions() if isinstance(content, FileContent | ParquetContent) else []
    if not any(versions):
        return _hash_content(content, ids)
    object_cache = get_object_cache()
    content_ids = [version and object_cache.get(version) for version in versions]
    pending = np.flatnonzero([content_id is None for content_id in content_ids])
    for block in track_progress(split_range(len(pending), REMOTE_BLOCK_SIZE), "Reading remote images"):
        hashed = _hash_content(content.select(pending[block]), [ids[index] for index in pending[block]])
        with object_cache.transact():  # so that a retry resumes
            for index, content_id in zip(pending[block], hashed, strict=True):
                content_ids[index] = content_id
                if versions[index] and content_id != compute_missing_id(ids[index]):
                    object_cache[versions[index]] = content_id
    return list(map(str, content_ids))


def identify_annotations(dataset: Dataset, audited: pd.DataFrame | None = None) -> pd.DataFrame:
    """The annotations with content ids. Those of image files are taken from `audited`, if it lists the same rows."""
    annotations = dataset.annotations
    if audited is not None and isinstance(dataset.files, FileContent) and audited["id"].equals(annotations["id"]):
        image_content_ids = audited.get("image_content_id", audited["content_id"]).to_numpy()
    else:
        images = dataset.images
        content_ids = np.array(list_content_ids(images.content, images.table["id"].tolist()), object)
        image_content_ids = content_ids[images.annotation_images]
    return dataset.kind.assign_content_ids(annotations, image_content_ids)
