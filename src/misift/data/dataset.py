"""What every reader returns: a sample table, and streaming access to the samples' content."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from misift.errors import InputError
from misift.schema.samples import BOX_COLUMNS, REGION_COLUMNS
from misift.storage.remote import CONCURRENT_REQUESTS, find_version, get_address, is_remote, read_url
from misift.system.parallel import map_ahead


@dataclass(frozen=True)
class Missing:
    """A placeholder for content that cannot be read."""

    reason: str


@dataclass(frozen=True)
class Frame:
    """An image that several boxes share. It is compared by its content id alone."""

    content_id: str
    item: Item = field(compare=False)


@dataclass(frozen=True)
class Box:
    frame: Frame
    region: np.ndarray  # left, top, right and bottom, as fractions of the image's size


type Item = bytes | np.ndarray | Missing | Box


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
class BoxContent:
    images: Content  # each box's image
    keys: np.ndarray  # (boxes, 2) its id and, once known, its content id; a run of equal keys reads the image once
    regions: np.ndarray

    def iter_items(self) -> Iterator[Item]:
        starts = np.flatnonzero(np.append(True, (self.keys[1:] != self.keys[:-1]).any(axis=1))[: len(self.keys)])
        items = self.images.select(starts).iter_items()
        for (start, stop), item in zip(pairwise([*starts, len(self.keys)]), items, strict=True):
            frame = Frame(compute_content_id(item, self.keys[start, 0]), item)
            yield from (Box(frame, region) for region in self.regions[start:stop])

    def select(self, indices: np.ndarray) -> BoxContent:
        return BoxContent(self.images.select(indices), self.keys[indices], self.regions[indices])


def attach_boxes(samples: pd.DataFrame, images: Content) -> Content:
    """The content of `samples`, given the image of each. A dataset without boxes is its images."""
    if "box_index" not in samples:
        return images
    return BoxContent(
        images, samples.filter(["image_id", "image_content_id"]).to_numpy(), samples[REGION_COLUMNS].to_numpy()
    )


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
class Dataset:
    samples: pd.DataFrame  # id, label, split; `open_source` adds content_id and, on request, group
    content: Content
    layout: dict[str, Any]  # JSON that describes the source's format: enough to write another like it
    columns: pa.Table | None = None  # the source's own columns, without image bytes
    notes: dict[str, Any] = field(default_factory=dict)  # what reading skipped or merged

    @property
    def has_images(self) -> bool:
        return not self.layout.get("embeddings")

    @property
    def has_boxes(self) -> bool:
        return isinstance(self.content, BoxContent)

    def get_stored(self) -> Dataset:
        """Row by row, the files behind the samples: each box's image, or else the samples themselves."""
        if not isinstance(self.content, BoxContent):
            return self
        samples = self.samples.assign(id=self.samples["image_id"], content_id=self.samples.get("image_content_id"))
        return Dataset(samples.drop(columns=BOX_COLUMNS, errors="ignore"), self.content.images, self.layout)

    def get_whole_images(self) -> tuple[Dataset, np.ndarray]:
        """The images of a dataset of boxes, without labels, and each box's index among them."""
        stored = self.get_stored()
        image_indices = stored.samples.groupby(["id", "content_id"], sort=False, dropna=False).ngroup()
        rows = np.flatnonzero(~image_indices.duplicated())
        samples = stored.samples.iloc[rows].reset_index(drop=True)
        samples["label"] = samples["label"].mask(samples["label"].notna())
        return Dataset(samples, stored.content.select(rows), self.layout), image_indices.to_numpy()

    @property
    def value_range(self) -> tuple[float, float]:
        """The black and white levels of image arrays that are not uint8."""
        black, white = self.layout.get("value_range", (0, 255))
        return black, white

    @property
    def embeddings(self) -> np.ndarray:
        """The embeddings of a dataset without images."""
        assert isinstance(self.content, ArrayContent)
        return self.content.values

    def select_items(self, indices: np.ndarray) -> Items:
        samples = self.samples[["id", "content_id"]].iloc[indices]
        return Items(samples, self.content.select(indices), self.value_range)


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


def compute_box_id(image_content_id: str, region: np.ndarray) -> str:
    return hashlib.sha256(f"{image_content_id} {np.round(region, 6).tolist()}".encode()).hexdigest()


def compute_content_id(item: Item, sample_id: str = "") -> str:
    """SHA-256 of the stored bytes, or of an array's dtype, shape and values. Missing content hashes `sample_id`."""
    if isinstance(item, Box):
        return compute_box_id(item.frame.content_id, item.region)
    if isinstance(item, np.ndarray):
        return hashlib.sha256(_format_array_header(item.dtype, item.shape) + item.tobytes()).hexdigest()
    return hashlib.sha256(f"missing {sample_id}".encode() if isinstance(item, Missing) else item).hexdigest()
