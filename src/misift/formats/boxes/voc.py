"""Pascal VOC: an XML file per image, and optionally lists of each split's images in ImageSets/Main."""

import posixpath
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import pandas as pd

from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.boxes.annotations import (
    AnnotatedImage,
    Annotation,
    build_dataset,
    normalize_region,
    write_images,
    write_text,
)
from misift.formats.directories import has_class_directories
from misift.formats.location import Location, escape_file_name
from misift.formats.text import read_text, read_texts
from misift.schema.splits import is_split_name

CORNERS = ("xmin", "ymin", "xmax", "ymax")
OBJECT_PLACEHOLDER = "misift-objects"  # marks where an image's objects stood among its other elements


def _serialize(element: Element) -> str:
    return ElementTree.tostring(element, "unicode")


def _find_image(file: Path, root: Element, by_stem: dict[str, list[Path]]) -> Path:
    """By the annotation's own stem, since `filename` goes stale when files are renamed; else by `filename`."""
    name = PurePosixPath((root.findtext("filename") or "").strip().replace("\\", "/")).name or f"{file.stem}.jpg"
    candidates = by_stem.get(file.stem) or by_stem.get(PurePosixPath(name).stem) or [file.parent / name]
    return max(
        candidates,
        key=lambda path: (path.name == name, "JPEGImages" in path.parts, len(set(path.parts) & set(file.parts))),
    )


def _read_boxes(root: Element, image_path: Path) -> list[Annotation]:
    """Also replaces the objects in `root` by a placeholder."""
    size, boxes = [(root.findtext(f"size/{key}") or "").strip() for key in ("width", "height")], []
    for element in (elements := root.findall("object")):
        corners = [float(element.findtext(f"bndbox/{corner}") or "nan") for corner in CORNERS]
        label = (element.findtext("name") or "").strip() or None
        boxes.append(Annotation(label, normalize_region(corners, size, image_path), _serialize(element)))
    root.insert(list(root).index(elements[0]) if elements else len(root), Element(OBJECT_PLACEHOLDER))
    root[:] = [child for child in root if child.tag != "object"]
    return boxes


def read_dataset(location: Location) -> Dataset | None:
    files = [file for file in location.files if file.suffix.lower() == ".xml"]
    if not location.images or not any(b"<annotation" in file.read_bytes().replace(b"\0", b"") for file in files[:8]):
        return None
    is_beside_images = {file.parent for file in files} <= {image.parent for image in location.images}
    if is_beside_images and len(files) < len(location.images) / 2 and has_class_directories(location):
        return None  # a few annotated images in a classification dataset
    by_stem, images = defaultdict(list), dict[str, AnnotatedImage]()
    for image in location.images:
        by_stem[image.stem].append(image)
    lists = {
        file.relative_to(location.root).as_posix(): read_text(file).strip().split("\n")
        for file in location.files
        if file.suffix == ".txt" and "ImageSets" in file.relative_to(location.root).parts
    }
    splits = {
        (name.partition("ImageSets/")[0], line.strip()): match[1]
        for name in sorted(lists, key=lambda name: ("trainval" not in name, "test" in name.lower()))  # later ones win
        if (match := re.search(r"ImageSets/(?:Main/)?([^/_]+)\.txt$", name)) and is_split_name(match[1])
        for line in lists[name]
    }
    for file, text in zip(files, read_texts(files), strict=True):
        try:
            if (root := ElementTree.fromstring(text.strip())).tag != "annotation":
                continue
            boxes = _read_boxes(root, path := _find_image(file, root, by_stem))
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"{file} is not a valid Pascal VOC annotation ({error})") from error
        name, relative = (part.relative_to(location.root).as_posix() for part in (path, file))
        if name in images:
            raise InputError(f"both {images[name].annotation_file} and {relative} annotate {name}; remove one")
        split = splits.get((re.split("(?i)annotations/", relative)[0], file.stem)) or next(
            filter(is_split_name, name.split("/")[:-1]), None
        )
        images[name] = AnnotatedImage(name, split, relative, _serialize(root), boxes)
    if not images:
        raise InputError(f"{files[0]} is not Pascal VOC; from CVAT, export as COCO, YOLO or Pascal VOC")
    location.skipped["images without an annotation file"] += sum(
        image.relative_to(location.root).as_posix() not in images for image in location.images
    )
    class_names = sorted({box.label for image in images.values() for box in image.boxes if box.label})
    return build_dataset(
        list(images.values()), location.root, {"format": "voc", "class_names": class_names, "lists": lists}
    )


def _build_element(tag: str, **children: object) -> Element:
    element = Element(tag)
    for name, value in children.items():
        SubElement(element, name).text = str(value)
    return element


def _set_text(element: Element, tag: str, text: str) -> None:
    child = element.find(tag)
    (SubElement(element, tag) if child is None else child).text = text


def _format_annotation(image: AnnotatedImage, is_renamed: bool) -> str:
    root = ElementTree.fromstring(image.record) if image.record else Element("annotation")
    if is_renamed:
        _set_text(root, "filename", PurePosixPath(image.name).name)
    if not image.record:
        root.extend(
            [_build_element("size", width=image.size[0], height=image.size[1], depth=3), Element(OBJECT_PLACEHOLDER)]
        )
    objects = []
    for box in image.boxes:
        objects.append(
            element := ElementTree.fromstring(box.record)
            if box.record
            else _build_element("object", name="", difficult=0)
        )
        _set_text(element, "name", box.label or "")
        if not box.record:
            corners = np.nan_to_num(np.multiply(box.region, image.size * 2)).round().astype(int)
            element.append(_build_element("bndbox", **dict(zip(CORNERS, corners, strict=True))))
    position = [child.tag for child in root].index(OBJECT_PLACEHOLDER)
    root[position : position + 1] = objects
    ElementTree.indent(root, "\t")
    return _serialize(root) + "\n"


def write_dataset(dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path) -> None:
    stems: defaultdict[str | None, list[str]] = defaultdict(list)
    names: set[str] = set()
    for image in write_images(dataset, indices, labels, directory, "JPEGImages"):
        name = image.annotation_file or "Annotations/"
        if is_renamed := name in names or not image.annotation_file:
            name = posixpath.join(posixpath.dirname(name), f"{PurePosixPath(image.name).stem}.xml")
        write_text(directory, name, _format_annotation(image, is_renamed))
        names.add(name)
        stems[image.split].append(PurePosixPath(name).stem)
    written, lists = {stem for members in stems.values() for stem in members}, {}
    for name, lines in dataset.layout.get("lists", {}).items():  # a class's list has a flag after each stem
        lists[name] = [
            line for line in dict.fromkeys(lines) if {line.strip(), re.sub(r"(\s+-?\d+){1,2}\s*$", "", line)} & written
        ]
    for split, members in stems.items():  # converted or appended images are in no list yet
        name = f"ImageSets/Main/{escape_file_name(split or '')}.txt"
        if split and (name in lists or "lists" not in dataset.layout):
            lists[name] = list(dict.fromkeys([*lists.get(name, []), *members]))
    for name, lines in lists.items():
        write_text(directory, name, "".join(f"{line}\n" for line in lines))
