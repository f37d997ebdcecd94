"""From pixels to fractions of the upright image, whose size may differ from the one that an annotation declares."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from misift.data.content import read_file
from misift.errors import InputError
from misift.formats.boxes.annotations import AnnotatedImage, Annotation, Region, compute_bounds
from misift.formats.location import Location
from misift.formats.text import map_files
from misift.imaging.headers import ImageHeader, read_image_header
from misift.storage.mounts import MountedPath
from misift.storage.remote import fetch_once, find_version

MAX_OVERHANG = 1.02  # of a frame, for a box that fits it
# By EXIF orientation: from fractions (x, y) of the stored image to fractions of the upright one.
UPRIGHT_TRANSFORMS: dict[int, Callable[[Any, Any], tuple[Any, Any]]] = {
    5: lambda x, y: (y, x),
    6: lambda x, y: (1 - y, x),
    7: lambda x, y: (1 - y, 1 - x),
    8: lambda x, y: (y, 1 - x),
}


def parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None if either is missing, zero or infinite."""
    size = float(width or 0), float(height or 0)
    return size if all(0 < side < np.inf for side in size) else None


def _read_header(path: Path) -> ImageHeader | None:
    if not path.is_file():
        return None
    if not isinstance(path, MountedPath):
        with suppress(PermissionError), path.open("rb") as file:
            return read_image_header(file)
        return None
    version = find_version(path)

    def fetch_header() -> ImageHeader | None:
        item = read_file(path)
        return read_image_header(io.BytesIO(item)) if isinstance(item, bytes) else None

    return fetch_once(f"header of {version}", fetch_header) if version else fetch_header()


def _fits(boxes: list[Annotation], size: tuple[float, float]) -> bool:
    far_corners = np.array([box.region[2:] for box in boxes])
    return not (far_corners > MAX_OVERHANG * np.array(size)).any()


def _select_frame(transposed: list[AnnotatedImage], location: Location) -> str:
    """The frame in which the boxes of the `transposed` images were drawn: the only one that they fit."""
    if location.source.box_frame:
        return location.source.box_frame
    frames = set()
    for image in transposed:
        assert image.size
        fits_stored = _fits(image.boxes, image.size)
        if fits_stored != _fits(image.boxes, image.size[::-1]):
            frames.add("stored" if fits_stored else "upright")
    if len(frames) != 1:
        raise InputError(
            f"{location.root / str(transposed[0].annotation_file)} gives the size of {transposed[0].name} before "
            "rotation, and its boxes may be drawn on either form; say which with --box-frame upright or stored"
        )
    return frames.pop()


def _scale_box(box: Annotation, size: tuple[float, float], orientation: int) -> Annotation:
    """`orientation` is the EXIF value that turns the box's frame upright."""
    width, height = size

    def scale_region(region: Region) -> Region:
        return region[0] / width, region[1] / height, region[2] / width, region[3] / height

    region = scale_region(box.region)
    outline = None if box.outline is None else box.outline / size
    transform = UPRIGHT_TRANSFORMS.get(orientation)
    if transform is None:
        stated_region = box.stated_region and scale_region(box.stated_region)
        return Annotation(box.label, region, box.record, outline, box.is_crowd, stated_region)
    corners = np.column_stack(transform(*np.reshape(region, (2, 2)).T))
    outline = None if outline is None else np.column_stack(transform(*outline.T))
    return Annotation(box.label, compute_bounds(corners), box.record, outline, box.is_crowd)


def normalize_images(images: list[AnnotatedImage], location: Location) -> tuple[list[AnnotatedImage], str | None]:
    """`images` with boxes in fractions, and the value of --box-frame that applied, if any did."""
    # The declared size of a square image cannot be transposed.
    probed = [image for image in images if image.boxes and (image.size is None or image.size[0] != image.size[1])]
    paths = [location.root / image.name for image in probed]
    headers = dict(zip((image.name for image in probed), map_files(_read_header, paths), strict=True))
    transposed = [image for image in probed if (header := headers[image.name]) and image.size == header.size[::-1]]
    transposed_names = {image.name for image in transposed}
    frame = _select_frame(transposed, location) if transposed else None
    normalized = []
    for image in images:
        header = headers.get(image.name)
        size = image.size or (header.size if header else (1, 1))
        orientation = 1
        if header and image.name in transposed_names:
            size = header.size if frame == "upright" else size
            orientation = header.orientation if frame == "stored" else 1
        normalized.append(replace(image, boxes=[_scale_box(box, size, orientation) for box in image.boxes]))
    return normalized, frame
