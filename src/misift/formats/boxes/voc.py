"""Pascal VOC: an XML file per image, and optionally lists of each split's images in ImageSets/Main."""

import posixpath
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.boxes.annotations import (
    AnnotatedImage,
    Annotation,
    build_dataset,
    list_candidate_images,
    rotate_box,
)
from misift.formats.boxes.coco_images import IMAGE_DIRECTORY_NAMES
from misift.formats.boxes.frames import normalize_images, parse_size
from misift.formats.boxes.voc_lists import assign_splits, read_lists, update_lists
from misift.formats.boxes.writing import write_images
from misift.formats.directories import has_class_directories
from misift.formats.location import Location
from misift.formats.output_files import write_text
from misift.formats.text import MAX_NESTING_DEPTH, map_files, matches_content, read_text, report_malformed
from misift.schema.splits import find_split_directory
from misift.storage.file_types import is_auxiliary_name, normalize_file_name
from misift.system.xml_text import escape_xml_text, unescape_xml_text

CORNERS = ("xmin", "ymin", "xmax", "ymax")
OBJECT_PLACEHOLDER = "misift-objects"  # marks where an image's objects stood among its other elements
DECLARATION_PATTERN = rb"""\s*<\?xml[^>]*encoding=["']([\w.-]+)"""
SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030"}  # Windows declares the first, and writes the second


def find_annotations(location: Location) -> Path | None:
    files = location.list_files(".xml") if location.images else []
    first = next((file for file in files if matches_content(file, rb"<annotations?[\s>]")), None)
    if first is None:
        return None
    is_beside_images = {file.parent for file in files} <= {image.parent for image in location.images}
    is_incidental = is_beside_images and len(files) < len(location.images) / 2 and has_class_directories(location)
    return None if is_incidental else first  # a few annotated images in a classification dataset


def _parse_file(file: Path) -> Element | None:
    """The root of an annotation; None for other XML. Python's parser cannot read multi-byte encodings itself."""
    if not matches_content(file, rb"<annotation[\s>/]"):
        return None
    data = file.read_bytes()
    declaration = re.match(DECLARATION_PATTERN, data)
    encoding = declaration[1].decode().lower() if declaration else "utf-8"
    with report_malformed(file, "Pascal VOC XML", ElementTree.ParseError, LookupError):
        text = read_text(file) if encoding.startswith("utf") else data.decode(SUPERSETS.get(encoding, encoding))
        root = ElementTree.fromstring(text.strip())
    elements = [root]
    for _ in range(MAX_NESTING_DEPTH):
        elements = [child for element in elements for child in element]
    if elements:
        raise InputError(f"{file} is nested more than {MAX_NESTING_DEPTH} deep, so it is not Pascal VOC XML")
    return root if root.tag == "annotation" else None


def _serialize(element: Element) -> str:
    return ElementTree.tostring(element, "unicode")


def _list_words(directory: PurePosixPath) -> set[str]:
    """The names in `directory`, and their words: train_images fits train_annotations."""
    return {*directory.parts, *re.split(r"[-_ /]", str(directory))}


def _find_image(annotation_name: str, root: Element, by_stem: dict[str, list[str]], location: Location) -> str:
    """By the annotation's own stem, since `filename` goes stale when files are renamed; else by `filename`."""
    path = PurePosixPath(annotation_name)
    file_name = posixpath.basename((root.findtext("filename") or "").strip().replace("\\", "/")) or f"{path.stem}.jpg"
    stems = (path.stem, PurePosixPath(file_name).stem)
    candidates = next(filter(None, (by_stem.get(normalize_file_name(stem)) for stem in stems)), None)
    if candidates is None:
        if not location.source.allow_unmatched:
            raise InputError(
                f"{location.root / annotation_name} has no image ({file_name}); correct that, or list its boxes as "
                "unreadable with --allow-unmatched"
            )
        return str(path.with_name(file_name))
    if len(candidates) == 1:
        return candidates[0]

    def rank_candidate(name: str) -> tuple[bool, int, bool, bool, bool]:
        image = PurePosixPath(name)
        return (
            image.parent == path.parent or not is_auxiliary_name(str(image.parent)),
            len(_list_words(image.parent) & _list_words(path.parent)),
            image.stem in stems,
            image.name == file_name,
            not IMAGE_DIRECTORY_NAMES.isdisjoint(name.lower().split("/")),
        )

    best, second, *_ = sorted(candidates, key=rank_candidate, reverse=True)
    if rank_candidate(best) == rank_candidate(second):
        raise InputError(
            f"{location.root / annotation_name} may annotate {best} or {second}; name the images' directory with "
            "--image-directory"
        )
    return best


def _parse_box(element: Element) -> Annotation:
    """VOC numbers pixels from 1, and a box includes its last pixel."""
    left, top, right, bottom = (float(element.findtext(f"bndbox/{corner}") or "nan") for corner in CORNERS)
    stated_region = (left, top, right, bottom)
    # A tool that counts from 0 does not mean a box outside the image, and a box that is one point has no area.
    is_empty = right <= left or bottom <= top
    region = stated_region if is_empty else (left - np.clip(left, 0, 1), top - np.clip(top, 0, 1), right, bottom)
    label = unescape_xml_text((element.findtext("name") or "").strip()) or None
    box = Annotation(label, region, _serialize(element), stated_region=stated_region)
    return rotate_box(box, float(element.findtext("attributes/attribute[name='rotation']/value") or 0))


def _read_image(root: Element, name: str, split: str | None, annotation_name: str) -> AnnotatedImage:
    elements = root.findall("object")
    boxes = list(map(_parse_box, elements))
    size = parse_size(*((root.findtext(f"size/{key}") or "").strip() for key in ("width", "height")))
    root.insert(list(root).index(elements[0]) if elements else len(root), Element(OBJECT_PLACEHOLDER))
    root[:] = [child for child in root if child.tag != "object"]
    return AnnotatedImage(name, split, annotation_name, _serialize(root), boxes, size)


def read_dataset(location: Location) -> Dataset | None:
    files = location.list_files(".xml")
    if not files:
        return None
    parsed = zip(map(location.get_name, files), map_files(_parse_file, files), strict=True)
    roots = {name: root for name, root in parsed if root is not None}
    if not roots:
        raise InputError(f"{files[0]} is not Pascal VOC; from CVAT, export as COCO, YOLO or Pascal VOC")
    location.skipped["XML files that are not Pascal VOC"] += len(files) - len(roots)
    by_stem = defaultdict(list)
    for name in list_candidate_images(location):
        by_stem[normalize_file_name(PurePosixPath(name).stem)].append(name)
    directories = {posixpath.dirname(name) for name in roots}
    for file in files:
        name = location.get_name(file)
        if name not in roots and posixpath.dirname(name) in directories and normalize_file_name(file.stem) in by_stem:
            location.skip_unmatched(f"{file} is empty or is not Pascal VOC XML", "images with an unreadable annotation")
    lists = read_lists(location)
    images: dict[str, AnnotatedImage] = {}
    for annotation_name, split in assign_splits(lists, list(roots), location).items():
        name = _find_image(annotation_name, roots[annotation_name], by_stem, location)
        if name in images:
            raise InputError(f"both {images[name].annotation_file} and {annotation_name} annotate {name}; remove one")
        with report_malformed(location.root / annotation_name, "Pascal VOC XML"):
            directory_split = find_split_directory(name) or find_split_directory(annotation_name)
            images[name] = _read_image(roots[annotation_name], name, split or directory_split, annotation_name)
    location.skipped["images without an annotation in the dataset"] += len(set(location.image_names) - images.keys())
    normalized, frame = normalize_images(list(images.values()), location)
    class_names = sorted({box.label for image in normalized for box in image.boxes if box.label})
    layout = {"format": "voc", "class_names": class_names, "lists": lists, "options": {"box_frame": frame}}
    return build_dataset(normalized, location, layout)


def _build_element(tag: str, **children: object) -> Element:
    element = Element(tag)
    for name, value in children.items():
        SubElement(element, name).text = str(value)
    return element


def _set_text(element: Element, tag: str, text: str) -> None:
    child = element.find(tag)
    if child is None:
        child = SubElement(element, tag)
    child.text = escape_xml_text(text)


def _format_object(box: Annotation, size: tuple[float, float] | None) -> Element:
    if box.record:
        element = ElementTree.fromstring(box.record)
    else:
        assert size
        left, top, right, bottom = (np.nan_to_num(box.region) * (*size, *size)).round().astype(int).tolist()
        corners = (min(left + 1, right - 1), min(top + 1, bottom - 1), right, bottom)
        element = _build_element("object", name="", difficult=int(box.is_crowd))
        element.append(_build_element("bndbox", **dict(zip(CORNERS, corners, strict=True))))
    _set_text(element, "name", box.label or "")
    return element


def _format_annotation(image: AnnotatedImage, is_renamed: bool) -> str:
    root = ElementTree.fromstring(image.record) if image.record else Element("annotation")
    if is_renamed:
        _set_text(root, "filename", posixpath.basename(image.name))
    if image.size:
        root.append(_build_element("size", width=image.size[0], height=image.size[1], depth=3))
        root.append(Element(OBJECT_PLACEHOLDER))
    position = [child.tag for child in root].index(OBJECT_PLACEHOLDER)
    root[position : position + 1] = [_format_object(box, image.size) for box in image.boxes]
    ElementTree.indent(root, "\t")
    return _serialize(root) + "\n"


def write_dataset(request: WriteRequest) -> WriteResult:
    written = write_images(request, "JPEGImages")
    splits: dict[str, str | None] = {}
    for image in written.images:
        name = image.annotation_file or "Annotations/"
        is_renamed = name in splits or not image.annotation_file
        if is_renamed:
            name = posixpath.join(posixpath.dirname(name), f"{PurePosixPath(image.name).stem}.xml")
        write_text(request.directory, name, _format_annotation(image, is_renamed))
        splits[name] = image.split
    for name, lines in update_lists(request.dataset.layout.get("lists"), splits).items():
        write_text(request.directory, name, "".join(f"{line}\n" for line in lines))
    tolerances = 2 * np.array(written.result.tolerances)  # a box under two pixels wide is widened
    return replace(written.result, tolerances=tolerances.tolist())
