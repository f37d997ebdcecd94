"""YOLO in the Ultralytics layout: a label file under `labels` for each image under `images`, and data.yaml."""

import posixpath
import re
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.boxes.annotations import AnnotatedImage, Annotation, Region, build_dataset, write_images, write_text
from misift.formats.boxes.yolo_description import YAML_SUFFIXES, assign_splits, find_description, format_description
from misift.formats.location import Location
from misift.formats.text import read_text, read_texts
from misift.schema.labels import disambiguate_class_names
from misift.schema.splits import is_split_name

CLASS_FILES = ("classes.txt", "obj.names", "_darknet.labels")  # of labelImg, CVAT and Darknet


def _name_label_file(image_name: str) -> str:
    """The last directory named `images` becomes `labels`. Without one, the label file is beside the image."""
    return posixpath.splitext(re.sub(r"^(.*/)?images/", r"\1labels/", image_name))[0] + ".txt"


def _parse_region(values: list[float], has_keypoints: bool) -> Region:
    """A box, optionally with a confidence or keypoints, or the bounds of a polygon."""
    if len(values) >= 6 and len(values) % 2 == 0 and not has_keypoints:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _parse_boxes(text: str, file: Path, names: dict[int, str], has_keypoints: bool) -> list[Annotation]:
    boxes = []
    for number, line in enumerate(text.split("\n"), 1):
        if fields := line.split():
            try:
                index, region = float(fields[0]), _parse_region(list(map(float, fields[1:])), has_keypoints)
            except ValueError as error:
                raise InputError(
                    f"{file}, line {number}: expected 'class x y width height' (found: {line[:80]!r})"
                ) from error
            if index % 1 or not 0 <= index < 2**16 or (names and index not in names):
                raise InputError(
                    f"{file}, line {number}: the class {fields[0]} is not the index of one of the {len(names)} names"
                )
            boxes.append(Annotation(names.get(int(index), str(int(index))), region, line.strip()))
    return boxes


def read_dataset(location: Location) -> Dataset | None:
    description_file, description = find_description(location)
    if description_file and description_file.parent != location.path:
        location = location.open_directory(description_file.parent)
    if not location.images or not any(file.suffix == ".txt" for file in location.files):
        return None
    files = {file.relative_to(location.root).as_posix(): file for file in location.files}
    image_names = [image.relative_to(location.root).as_posix() for image in location.images]
    label_names = {name: _name_label_file(name) for name in image_names}
    present = sorted(set(label_names.values()) & set(files))
    class_file = next((name for name, file in files.items() if file.name in CLASS_FILES), None)
    if not present and "train" in description and any("labels/" in name.lower() for name in files):
        raise InputError(
            f"{description_file}: no image under `images` has a label file under `labels`; use these names"
        )
    if not present or not (description or class_file or any("labels" in PurePosixPath(name).parts for name in present)):
        return None
    listed = description.get("names") or (read_text(files[class_file]).strip().split("\n") if class_file else [])
    try:
        keys = list(map(int, listed)) if isinstance(listed, dict) else list(range(len(listed)))
    except ValueError as error:
        raise InputError(f"{description_file}: the keys of names must be class indices ({error})") from error
    values = [str(name).strip() for name in (listed.values() if isinstance(listed, dict) else listed)]
    names = dict(zip(keys, disambiguate_class_names(values), strict=True))
    splits = assign_splits(description, files, image_names)
    texts, images = dict(zip(present, read_texts([files[name] for name in present]), strict=True)), []
    for name, label_name in label_names.items():
        if (
            description
            and label_name not in texts
            and "images" not in PurePosixPath(name).parts
            and "labels/" in present[0]
        ):
            location.skipped["images outside the images directory"] += 1
            continue
        boxes = _parse_boxes(texts.get(label_name, ""), location.root / label_name, names, "kpt_shape" in description)
        split = splits.get(name) or next(filter(is_split_name, name.split("/")[:-1]), None)
        images.append(AnnotatedImage(name, split, label_name, "" if label_name in texts else None, boxes))
    orphans = {name for name in files if name.endswith(".txt") and "labels/" in name} - {*present, class_file}
    location.skipped["label files without an image"] += len(orphans)
    size = 1 + max(names or [int(box.label or 0) for image in images for box in image.boxes], default=-1)
    sidecars = {
        file.relative_to(location.root).as_posix(): read_text(file)
        for file in (description_file, files.get(class_file or ""))
        if file
    }
    class_names = [names.get(index, str(index)) for index in range(size)]
    return build_dataset(images, location.root, {"format": "yolo", "class_names": class_names, "sidecars": sidecars})


def write_dataset(dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path) -> None:
    layout, images = dataset.layout, list(write_images(dataset, indices, labels, directory, "images/{}"))
    class_indices = {name: index for index, name in enumerate(layout["class_names"])}
    for image in images:
        lines = []
        for box in image.boxes:
            left, top, right, bottom = np.clip(box.region, 0, 1)
            values = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
            rest = box.record.split(None, 1)[1] if box.record else " ".join(f"{value:.6f}" for value in values)
            lines.append(f"{class_indices[box.label]} {rest}\n")
        if lines or image.record is not None:
            write_text(directory, _name_label_file(image.name), "".join(lines))
    sidecars = layout.get("sidecars", {})
    files = {
        name: "".join(f"{label}\n" for label in class_indices) for name in sidecars if not name.endswith(YAML_SUFFIXES)
    }
    name = next((name for name in sidecars if name not in files), "data.yaml")
    files[name], lists = format_description(sidecars.get(name, ""), images, layout["class_names"])
    for name, text in (files | lists).items():
        write_text(directory, name, text)
