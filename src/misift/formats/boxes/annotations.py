"""What the readers of detection formats share: annotated images as a dataset of boxes.

An image without boxes gets a row too, after all boxes and with a null `box_index`, so that it is checked and exported.
"""

import math
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from misift.data.content import FileContent
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.location import Location
from misift.kinds.boxes.columns import REGION_COLUMNS, format_region_key
from misift.kinds.boxes.geometry import encode_outline
from misift.kinds.boxes.kind import BOXES
from misift.schema.samples import build_sample_table
from misift.schema.splits import is_held_out
from misift.storage.remote import get_address

RECORD_COLUMNS = ("annotation_file", "image_record", "record")  # the source's own text, from which it is rewritten
WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)

type Region = tuple[float, ...]  # left, top, right and bottom


@dataclass(frozen=True)
class Annotation:
    """Coordinates are fractions of the upright image's size, or pixels until `normalize_images` has run."""

    label: str | None
    region: Region
    record: str | None = None  # None after a conversion from another format
    outline: np.ndarray | None = None  # (points, 2) of a polygon or a rotated box
    is_crowd: bool = False
    stated_region: Region | None = None  # the source's own numbers, if its convention differs from that of `region`


@dataclass(frozen=True)
class AnnotatedImage:
    name: str  # the path relative to the dataset's root
    split: str | None
    annotation_file: str | None
    record: str | None
    boxes: list[Annotation] = field(default_factory=list)
    size: tuple[float, float] | None = None  # as declared; in writing, the true size of a converted image


def compute_bounds(points: np.ndarray) -> Region:
    return (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())


def rotate_box(box: Annotation, degrees: float) -> Annotation:
    """A box in pixels, turned clockwise about its center, as CVAT's attribute `rotation` means it."""
    if not degrees % 180:
        return box
    left, top, right, bottom = box.region
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    center = corners.mean(axis=0)
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    outline = center + (corners - center) @ np.array([(cosine, sine), (-sine, cosine)])
    return replace(box, region=compute_bounds(outline), outline=outline, stated_region=None)


def format_box_id(image_name: str, box_index: int | None) -> str:
    return image_name if box_index is None else f"{image_name}#{box_index}"


def build_dataset(images: list[AnnotatedImage], location: Location, layout: dict[str, Any]) -> Dataset:
    rows: list[tuple[AnnotatedImage, int | None, Annotation]] = [
        (image, index, box) for image in images for index, box in enumerate(image.boxes)
    ]
    rows += [(image, None, Annotation(None, WHOLE_IMAGE)) for image in images if not image.boxes]
    boxes = [box for _, _, box in rows]
    annotations = build_sample_table(
        pd.Series([box.label for box in boxes], dtype="str"),
        [format_box_id(image.name, index) for image, index, _ in rows],
        pd.Series([image.split for image, _, _ in rows], dtype="str"),
    )
    annotations["image_id"] = [image.name for image, _, _ in rows]
    annotations["box_index"] = pd.array([index for _, index, _ in rows], "Int64")
    annotations[REGION_COLUMNS] = np.array([box.region for box in boxes], float)
    annotations["region_key"] = [format_region_key(box.stated_region or box.region) for box in boxes]
    outlines = [None if box.outline is None else encode_outline(box.outline) for box in boxes]
    annotations["outline"] = pd.Series(outlines, dtype=object)
    annotations["is_crowd"] = [box.is_crowd for box in boxes]
    records = [(image.annotation_file, image.record, box.record) for image, _, box in rows]
    columns = pa.table([pa.array(values, pa.string()) for values in zip(*records, strict=True)], RECORD_COLUMNS)
    paths = {image.name: location.root / image.name for image in images}
    files = FileContent(np.array([paths[name] for name in annotations["image_id"]], object))
    return Dataset(BOXES, annotations, files, layout, columns, root=get_address(location.root))


def convert_annotations(dataset: Dataset, name: str) -> Dataset:
    """The boxes alone, without the fields that are particular to their format."""
    columns = pa.table({column: pa.nulls(len(dataset.annotations), pa.string()) for column in RECORD_COLUMNS})
    return replace(dataset, layout={"format": name, "class_names": dataset.layout["class_names"]}, columns=columns)


def resolve_splits(members: Mapping[str, set[str]], location: Location) -> dict[str, str]:
    """Each listed name's split. A name in several goes to the first held-out one, so that it is not trained on.

    A held-out split that repeats the whole of the training split holds nothing of it out.
    """
    held_out = is_held_out(pd.Series(list(members), dtype="str"))
    splits = {name: split for split in np.array(list(members))[~held_out].tolist() for name in members[split]}
    training_names = set(splits)
    for split in reversed(np.array(list(members))[held_out].tolist()):
        names = members[split] - training_names if members[split] >= training_names else members[split]
        splits |= dict.fromkeys(names, split)
        location.skipped[f"training entries that {split} lists too"] += len(names & training_names)
    return splits


def list_candidate_images(location: Location) -> list[str]:
    """The names of the images that annotations may refer to: all, or those in --image-directory."""
    directory = location.source.image_directory
    if directory is None:
        return location.image_names
    prefix = f"{posixpath.normpath(directory)}/".removeprefix("./")
    names = [name for name in location.image_names if name.startswith(prefix)]
    if not names:
        raise InputError(f"--image-directory must be a directory of images in {location.root} (found: {directory})")
    return names
