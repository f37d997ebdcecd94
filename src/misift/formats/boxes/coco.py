"""COCO JSON: one annotation file, or one per split."""

import json
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress, count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.boxes.annotations import (
    AnnotatedImage,
    Annotation,
    Region,
    build_dataset,
    compute_bounds,
    rotate_box,
)
from misift.formats.boxes.coco_images import ImageIndex
from misift.formats.boxes.frames import normalize_images, parse_size
from misift.formats.boxes.writing import write_images
from misift.formats.location import Location, count_common_parts
from misift.formats.output_files import write_text
from misift.formats.text import map_files, matches_content, read_text, report_malformed
from misift.schema.labels import disambiguate_class_names
from misift.schema.splits import find_file_splits, find_split_directory, find_split_in_path, is_held_out

DOCUMENT_PATTERNS = (rb'"annotations"\s*:\s*\[', rb'"images"\s*:\s*\[')
# Beside instances_*.json in COCO itself. Keypoint files hold boxes too, and are read if there is no other.
KEYPOINT_PREFIX = "person_keypoints_"
OTHER_PREFIXES = ("captions_", "stuff_", "panoptic_")


def _iter_documents(location: Location) -> Iterator[Path]:
    files = location.list_files(".json")
    is_document = map_files(lambda file: matches_content(file, *DOCUMENT_PATTERNS), files)
    return compress(files, is_document)


def find_annotations(location: Location) -> Path | None:
    return next(_iter_documents(location), None)


def _require_complete_files(location: Location, documents: list[Path]) -> None:
    """An annotation file that ends before its lists does not look like one, and its split would be lost."""
    document_names = {file.name for file in documents}
    for file in sorted(set(location.list_files(".json")).difference(documents)):
        may_be_document = file.name in document_names or find_split_in_path(file.name)
        if may_be_document and not matches_content(file, rb"[}\]]\s*\Z"):
            location.skip_unmatched(f"{file} is empty or truncated", "truncated JSON files")


def _select_documents(location: Location) -> list[Path]:
    files = list(_iter_documents(location))
    _require_complete_files(location, files)
    instances = [file for file in files if not file.name.startswith((KEYPOINT_PREFIX, *OTHER_PREFIXES))]
    splits = {find_split_in_path(file.name) for file in instances}
    keypoints = [
        file for file in files if file.name.startswith(KEYPOINT_PREFIX) and find_split_in_path(file.name) not in splits
    ]
    selected = sorted([*instances, *keypoints])
    if files and not selected:
        raise InputError(f"{files[0]} holds captions or masks, and no boxes; name COCO's instances file")
    location.skipped["annotation files of other tasks"] += len(files) - len(selected)
    return selected


def _find_roots(categories: list[dict[str, Any]]) -> set[Any]:
    """The ids of the categories that only group the others, as Roboflow's first does."""
    parents = {category.get("supercategory") for category in categories}
    return {
        category["id"]
        for category in categories
        if category.get("supercategory") == "none" and category["name"] in parents
    }


def _name_categories(document: dict[str, Any]) -> dict[Any, str]:
    categories = document["categories"]
    if any(category["name"] is None for category in categories):
        raise ValueError("a category has the name null")
    roots = _find_roots(categories)
    names = disambiguate_class_names([str(category["name"]) for category in categories])
    counts = Counter(str(category["name"]) for category in categories if category["id"] not in roots)
    return {
        category["id"]: str(category["name"])
        if category["id"] not in roots and counts[str(category["name"])] == 1
        else name
        for category, name in zip(categories, names, strict=True)
    }


def _list_class_names(document: dict[str, Any]) -> list[str]:
    unused_roots = _find_roots(document["categories"]) - {record["category_id"] for record in document["annotations"]}
    return [name for category_id, name in _name_categories(document).items() if category_id not in unused_roots]


def _parse_outline(segmentation: Any) -> np.ndarray | None:
    """The points of all polygons; None for a run-length encoding."""
    if not isinstance(segmentation, list):
        return None
    polygons = [part for part in segmentation if isinstance(part, list) and len(part) >= 6 and len(part) % 2 == 0]
    return np.concatenate(polygons, dtype=float).reshape(-1, 2) if polygons else None


def _parse_box(record: dict[str, Any], label: str) -> Annotation:
    outline = _parse_outline(record.get("segmentation"))
    if record.get("bbox") or outline is None:
        left, top, width, height = map(float, record["bbox"] or [np.nan] * 4)
        region: Region = (left, top, left + width, top + height)
    else:
        region = compute_bounds(outline)
    box = Annotation(label, region, json.dumps(record), outline, record.get("iscrowd") in (1, "1"))
    attributes = record.get("attributes")
    return rotate_box(box, float(attributes.get("rotation") or 0)) if isinstance(attributes, dict) else box


def _read_images(
    file: Path, file_split: str | None, document: dict[str, Any], index: ImageIndex
) -> list[AnnotatedImage]:
    location = index.location
    annotation_name = location.get_name(file)
    records = document["images"]
    if not records:
        return []
    names = index.locate_images([record["file_name"] for record in records], annotation_name)
    if names is None:
        message = f"none of the images of {file}, such as {records[0]['file_name']}, is in {location.root}"
        location.skip_unmatched(message, "annotation files without images")
        return []
    directory_splits = list(map(find_split_directory, names))
    # One directory named train may hold all images of a file that is no split.
    has_directory_splits = (
        len(set(directory_splits)) > 1 or is_held_out(pd.Series(directory_splits[:1], dtype="str"))[0]
    )
    images = {}
    for record, name, directory_split in zip(records, names, directory_splits, strict=True):
        split = file_split or (directory_split if has_directory_splits else None)
        size = parse_size(record.get("width"), record.get("height"))
        images[record["id"]] = AnnotatedImage(name, split, annotation_name, json.dumps(record), size=size)
    if len(images) < len(records):
        raise InputError(f"{file} gives several images the same id, so its boxes cannot be assigned")
    labels = _name_categories(document)
    for record in document["annotations"]:
        for key, known in ("image_id", images), ("category_id", labels):
            if record[key] not in known:
                raise InputError(f"{file}: annotation {record.get('id')} has the unknown {key} {record[key]!r}")
        images[record["image_id"]].boxes.append(_parse_box(record, labels[record["category_id"]]))
    return list(images.values())


def read_dataset(location: Location) -> Dataset | None:
    files = _select_documents(location)
    if not files:
        return None
    if not location.path.is_dir():  # a named file: its images are beside it, or beside its annotations directory
        is_nested = location.root.name.lower() == "annotations"
        location = location.open_directory(location.root.parent if is_nested else location.root)
    index = ImageIndex(location)
    images = []
    headers = {}
    class_names: dict[str, None] = {}
    file_splits = find_file_splits(list(map(location.get_name, files)))
    for file, file_split in zip(files, file_splits, strict=True):
        with report_malformed(file, "COCO JSON"):
            document = json.loads(read_text(file))
            if "categories" not in document:
                raise InputError(f"{file} has no categories, so it holds no boxes; name COCO's instances file")
            images += _read_images(file, file_split, document, index)
            class_names |= dict.fromkeys(_list_class_names(document))
            headers[location.get_name(file)] = json.loads(json.dumps(document | {"images": [], "annotations": []}))
    name_counts = Counter(image.name for image in images)
    if repeated := [image for image in images if name_counts[image.name] > 1]:
        listing = ", ".join(
            dict.fromkeys(str(image.annotation_file) for image in repeated if image.name == repeated[0].name)
        )
        raise InputError(
            f"{location.root} lists {repeated[0].name} several times in {listing}; name one annotation file"
        )
    location.skipped["images without an entry in the annotations"] += len(set(location.image_names) - set(name_counts))
    images, frame = normalize_images(images, location)
    layout = {"format": "coco", "sidecars": headers, "class_names": list(class_names), "options": {"box_frame": frame}}
    return build_dataset(images, location, layout)


class _DocumentWriter:
    """One annotation file. Records keep their ids unless an earlier one has it, as after appending versions."""

    def __init__(self, header: dict[str, Any]) -> None:
        self.document = json.loads(json.dumps(header))
        self.category_ids: dict[str | None, Any] = {name: key for key, name in _name_categories(header).items()}
        self.used_ids = {"images": set(), "annotations": set(), "categories": set(self.category_ids.values())}

    def _append_record(self, section: str, record: dict[str, Any]) -> Any:
        used_ids = self.used_ids[section]
        if record.get("id") is None or record["id"] in used_ids:
            record = record | {"id": next(number for number in count(len(used_ids) + 1) if number not in used_ids)}
        used_ids.add(record["id"])
        self.document[section].append(record)
        return record["id"]

    def add_image(self, image: AnnotatedImage, file_name: str) -> None:
        width, height = image.size or (0, 0)
        record = json.loads(image.record) if image.record else {"file_name": "", "width": width, "height": height}
        image_id = self._append_record("images", record | {"file_name": file_name})
        for box in image.boxes:
            if box.label not in self.category_ids:
                self.category_ids[box.label] = self._append_record("categories", {"name": box.label})
            fields = json.loads(box.record) if box.record else _format_box(box.region, width, height)
            self._append_record(
                "annotations", fields | {"image_id": image_id, "category_id": self.category_ids[box.label]}
            )


def _format_box(region: Region, width: float, height: float) -> dict[str, Any]:
    left, top, right, bottom = (np.nan_to_num(region) * (width, height, width, height)).round(2).tolist()
    bbox = [left, top, round(right - left, 2), round(bottom - top, 2)]
    return {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0}


def _list_file_names(images: list[AnnotatedImage]) -> list[str]:
    """The `file_name` of each image of one file: as deep as in the source, and deeper if their bases differ."""
    bases = []
    for image in images:
        stated_name = str(json.loads(image.record)["file_name"]) if image.record else ""
        depth = stated_name.replace("\\", "/").removeprefix("./").count("/") + 1
        bases.append(image.name.split("/")[:-depth])
    base_length = count_common_parts(bases)
    return ["/".join(image.name.split("/")[base_length:]) for image in images]


def write_dataset(request: WriteRequest) -> WriteResult:
    layout = request.dataset.layout
    writers = {name: _DocumentWriter(header) for name, header in layout.get("sidecars", {}).items()}
    categories = [{"id": number, "name": name} for number, name in enumerate(layout["class_names"], 1)]
    written = write_images(request, "{}")
    images_by_file = defaultdict(list)
    for image in written.images:
        name = image.annotation_file or f"{posixpath.dirname(image.name)}/_annotations.coco.json"
        images_by_file[name].append(image)
    for name, images in images_by_file.items():
        if name not in writers:
            writers[name] = _DocumentWriter({"info": {}, "images": [], "annotations": [], "categories": categories})
        for image, file_name in zip(images, _list_file_names(images), strict=True):
            writers[name].add_image(image, file_name)
    for name, writer in writers.items():
        write_text(request.directory, name, json.dumps(writer.document))
    return written.result
