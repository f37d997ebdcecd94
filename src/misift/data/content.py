"""Streaming access to the stored form of samples, and their content ids."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from misift.errors import InputError
from misift.storage.remote import CONCURRENT_REQUESTS, find_version, get_address, is_remote, read_url
from misift.system.parallel import map_ahead


@dataclass(frozen=True)
class Missing:
    """A placeholder for content that cannot be read."""

    reason: str


@dataclass(frozen=True)
class Frame:
    """An image that several crops share. It is compared by its content id alone."""

    content_id: str
    item: Item = field(compare=False)


@dataclass(frozen=True)
class Crop:
    frame: Frame
    region: np.ndarray  # left, top, right and bottom, as fractions of the image's size
    region_key: str  # identifies the region within the image


type Item = bytes | np.ndarray | Missing | Crop


class Content(Protocol):
    """The stored form of each sample: an image file's bytes, a pixel array, or an embedding.

    Implementations hold arrays and not lists, because Prefect traverses every list in a task's arguments.
    """

    def iter_items(self) -> Iterator[Item]: ...

    def select(self, indices: np.ndarray) -> Content:
        """The samples at the ascending `indices`, as an object that is cheap to send to a worker."""


def read_file(path: Path | str) -> bytes | Missing:
    """A string is a URL. A failed request raises, since it says nothing about the file."""
    try:
        if isinstance(address := get_address(path), str):
            return read_url(address)
        return address.read_bytes() if address.is_file() else Missing("file not found")
    except InputError:
        raise
    except FileNotFoundError:
        return Missing("file not found")
    except (OSError, ValueError) as error:
        return Missing(f"cannot read the file: {getattr(error, 'strerror', error)}")


@dataclass(frozen=True)
class FileContent:
    paths: np.ndarray  # of `Path` objects and URLs

    @property
    def is_remote(self) -> bool:
        return any(map(is_remote, self.paths))

    def _map[Result](self, function: Callable[[Any], Result]) -> Iterator[Result]:
        return map_ahead(function, self.paths, CONCURRENT_REQUESTS) if self.is_remote else map(function, self.paths)

    def iter_items(self) -> Iterator[Item]:
        return self._map(read_file)

    def list_versions(self) -> list[str | None]:
        return list(self._map(find_version))

    def select(self, indices: np.ndarray) -> FileContent:
        return FileContent(self.paths[indices])


@dataclass(frozen=True)
class LoadedContent:
    items: np.ndarray  # of `Item` objects

    def iter_items(self) -> Iterator[Item]:
        return iter(self.items)

    def select(self, indices: np.ndarray) -> LoadedContent:
        return LoadedContent(self.items[indices])


@dataclass(frozen=True)
class CropContent:
    """Rectangles of images. Consecutive crops with equal `image_keys` read their image once."""

    files: Content  # each crop's image
    image_keys: np.ndarray  # (crops, 2) its id and its content id
    regions: np.ndarray
    region_keys: np.ndarray

    def iter_items(self) -> Iterator[Item]:
        is_start = np.ones(len(self.regions), bool)
        is_start[1:] = (self.image_keys[1:] != self.image_keys[:-1]).any(axis=1)
        starts = np.flatnonzero(is_start)
        images = self.files.select(starts).iter_items()
        for (start, stop), image in zip(pairwise([*starts, len(self.regions)]), images, strict=True):
            frame = Frame(compute_content_id(image, self.image_keys[start, 0]), image)
            for index in range(start, stop):
                yield Crop(frame, self.regions[index], self.region_keys[index])

    def select(self, indices: np.ndarray) -> CropContent:
        files = self.files.select(indices)
        return CropContent(files, self.image_keys[indices], self.regions[indices], self.region_keys[indices])


@dataclass(frozen=True)
class ArrayContent:
    values: np.ndarray
    indices: np.ndarray | None = None  # selection is lazy, since `values` may be memory-mapped

    def iter_items(self) -> Iterator[Item]:
        values = np.asarray(self.values)
        return iter(values) if self.indices is None else (values[index] for index in self.indices)

    def select(self, indices: np.ndarray) -> ArrayContent:
        return ArrayContent(self.values, indices if self.indices is None else self.indices[indices])

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayContent, (np.asarray(self.values if self.indices is None else self.values[self.indices]),)


@dataclass(frozen=True)
class Items:
    """The content of some samples, identified by their content ids and verified against them when it is read."""

    samples: pd.DataFrame
    content: Content
    value_range: tuple[float, float]

    @property
    def cache_key(self) -> list[Any]:
        return [sorted(self.samples["content_id"]), self.value_range]

    def make_portable(self) -> Items:
        """For a worker that shares no disk: remote files stay references, and everything else is read now."""
        if isinstance(self.content, FileContent) and all(map(is_remote, self.content.paths)):
            return self
        return replace(self, content=LoadedContent(np.fromiter(self.content.iter_items(), object)))

    def iter_items(self) -> Iterator[Item]:
        for sample_id, content_id, item in zip(
            self.samples["id"], self.samples["content_id"], self.content.iter_items(), strict=True
        ):
            if compute_content_id(item, sample_id) != content_id:
                raise InputError(f"{sample_id} changed while it was being read; wait until the source is complete")
            yield item


@lru_cache
def _format_array_header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    return f"{dtype.str}{shape}".encode()


def compute_region_id(image_content_id: str, region_key: str) -> str:
    return hashlib.sha256(f"{image_content_id} {region_key}".encode()).hexdigest()


def compute_missing_id(sample_id: str) -> str:
    return hashlib.sha256(f"missing {sample_id}".encode()).hexdigest()


def compute_content_id(item: Item, sample_id: str = "") -> str:
    """SHA-256 of the stored bytes, or of an array's dtype, shape and values. Missing content hashes `sample_id`."""
    if isinstance(item, Crop):
        return compute_region_id(item.frame.content_id, item.region_key)
    if isinstance(item, Missing):
        return compute_missing_id(sample_id)
    if isinstance(item, np.ndarray):
        return hashlib.sha256(_format_array_header(item.dtype, item.shape) + item.tobytes()).hexdigest()
    return hashlib.sha256(item).hexdigest()
