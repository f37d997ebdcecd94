"""YOLO's label files: which image each belongs to, and what its lines mean."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from misift.errors import InputError
from misift.formats.boxes.annotations import Annotation, Region, compute_bounds
from misift.storage.file_types import normalize_file_name

LINE_PATTERN = rb"\A(\xef\xbb\xbf|\xff\xfe)?\s*\d+(\.0*)?([ \t]+-?[\d.]+(e-?\d+)?){4}"
CLASS_FILES = ("classes.txt", "obj.names", "_darknet.labels")  # of labelImg, CVAT and Darknet
MAX_CLASS_INDEX = 2**16
POLYGON_RANGE = (-0.5, 1.5)  # a keypoint's visibility, 2, lies outside it
ENCODING_REMEDY = (
    "give data.yaml a kpt_shape, or pass --box-encoding: box if a line starts with a box, or polygon if it holds "
    "points and at most a confidence"
)


def name_label_file(image_name: str, flags: int = 0) -> str:
    """The last directory named `images` becomes `labels`. Without one, the label file is beside the image."""
    return posixpath.splitext(re.sub(r"^(.*/)?images/", r"\1labels/", image_name, flags=flags))[0] + ".txt"


def _list_label_names(image_name: str) -> list[str]:
    """Where Ultralytics, labelImg and Darknet look, and in `annotations` beside `images`."""
    beside = posixpath.splitext(image_name)[0] + ".txt"
    return [
        name_label_file(image_name),
        beside,
        name_label_file(image_name, re.IGNORECASE),
        beside.replace("JPEGImages/", "labels/"),
        re.sub(r"^(.*/)?images/", r"\1annotations/", beside),
    ]


def match_label_files(image_names: list[str], text_names: list[str]) -> dict[str, str]:
    """The label file of each image that has one: by its exact name, or else by `normalize_file_name`."""
    exact_names = set(text_names)
    matches = {}
    for image_name in image_names:
        if name := next(filter(exact_names.__contains__, _list_label_names(image_name)), None):
            matches[image_name] = name
    by_key = defaultdict(list)
    for name in exact_names.difference(matches.values()):
        by_key[normalize_file_name(name)].append(name)
    claims = defaultdict(set)
    for image_name in set(image_names).difference(matches) if by_key else ():
        for name in _list_label_names(image_name):
            claims[normalize_file_name(name)].add(image_name)
    for key, names in sorted(by_key.items()):
        if len(names) == 1 and len(claims[key]) == 1:
            matches.setdefault(claims[key].pop(), names[0])
    return matches


@dataclass(frozen=True)
class LineParser:
    names: dict[int, str]  # empty if the classes are indices
    class_count: int | None
    keypoint_value_count: int | None
    encoding: str | None  # --box-encoding

    def _parse_shape(self, values: list[float], position: str) -> tuple[Region, np.ndarray | None]:
        extra_count = len(values) - 4
        is_pose = self.keypoint_value_count is not None and self.encoding is None
        if is_pose and extra_count > 1 and extra_count - self.keypoint_value_count not in (0, 1):  # type: ignore[operator]
            raise InputError(
                f"{position} has {extra_count} values after its box, and kpt_shape has {self.keypoint_value_count}"
            )
        if extra_count <= 1 or is_pose or self.encoding == "box":
            x, y, width, height = values[:4]
            return (x - width / 2, y - height / 2, x + width / 2, y + height / 2), None
        is_polygon = len(values) % 2 == 0 and POLYGON_RANGE[0] <= min(values) <= max(values) <= POLYGON_RANGE[1]
        if not is_polygon and self.encoding != "polygon":
            raise InputError(f"{position} is neither a box nor a polygon; {ENCODING_REMEDY}")
        outline = np.reshape(values[: len(values) // 2 * 2], (-1, 2))
        return compute_bounds(outline), outline

    def parse_text(self, text: str, file: Path) -> list[Annotation]:
        boxes = []
        for number, line in enumerate(text.split("\n"), 1):
            if not line.strip():
                continue
            position = f"{file}, line {number}"
            try:
                index, *values = map(float, line.split())
                region, outline = self._parse_shape(values, position)
            except InputError:
                raise
            except ValueError as error:
                raise InputError(f"{position}: expected 'class x y width height' (found: {line[:80]!r})") from error
            is_known = index in self.names if self.names else 0 <= index < (self.class_count or MAX_CLASS_INDEX)
            if index % 1 or not is_known:
                class_count = len(self.names) or self.class_count or MAX_CLASS_INDEX
                raise InputError(
                    f"{position}: the class {line.split()[0]} is not the index of one of the {class_count} names"
                )
            boxes.append(Annotation(self.names.get(int(index), str(int(index))), region, line.strip(), outline))
        return boxes


def could_be_poses(boxes: list[Annotation]) -> bool:
    """Whether all of the polygons could instead be a box with equally many keypoints inside it."""
    outlines = [box.outline for box in boxes if box.outline is not None]
    if not outlines or len(outlines) < len(boxes) or len(set(map(len, outlines))) > 1:
        return False
    points = np.array(outlines)
    is_inside = (np.abs(points[:, 2:] - points[:, :1]) <= 0.55 * points[:, 1:2]).all(axis=2)
    is_absent = (points[:, 2:] <= 0).all(axis=2)
    return bool((is_inside | is_absent).all())
