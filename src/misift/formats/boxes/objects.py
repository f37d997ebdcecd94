"""Hugging Face's image directories for detection: metadata.jsonl files whose rows have `file_name` and `objects`."""

import json
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.boxes.annotations import AnnotatedImage, Annotation, build_dataset
from misift.formats.boxes.frames import MAX_OVERHANG, normalize_images
from misift.formats.boxes.writing import write_images
from misift.formats.location import Location
from misift.formats.output_files import write_text
from misift.formats.text import matches_content, read_json_records, report_malformed
from misift.schema.splits import find_split_directory

METADATA_FILE = "metadata.jsonl"
LABEL_KEYS = ("categories", "category", "label", "labels", "category_id")
MAX_OVERHANGING_FRACTION = 0.1  # with more boxes beyond their images, the last two numbers may be corners


def _iter_metadata_files(location: Location) -> Iterator[Path]:
    files = (file for file in location.files if file.name == METADATA_FILE or file == location.path)
    return (
        file for file in files if file.suffix == ".jsonl" and matches_content(file, rb'"objects"\s*:', rb'"bbox"\s*:')
    )


def find_annotations(location: Location) -> Path | None:
    return None if location.source.label_column else next(_iter_metadata_files(location), None)


def _find_label_key(fields: dict[str, Any]) -> str:
    key = next((key for key in LABEL_KEYS if key in fields), None)
    if key is None:
        raise ValueError(f"objects needs one of {', '.join(LABEL_KEYS)}, and has {', '.join(fields)}")
    return key


def _parse_box(fields: dict[str, Any], encoding: str | None) -> Annotation:
    left, top, right, bottom = map(float, fields["bbox"])
    region = (left, top, right, bottom) if encoding == "xyxy" else (left, top, left + right, top + bottom)
    label = fields[_find_label_key(fields)]
    return Annotation(
        None if label is None else str(label), region, json.dumps(fields), is_crowd=bool(fields.get("iscrowd"))
    )


def _read_image(row: dict[str, Any], metadata_name: str, encoding: str | None) -> AnnotatedImage:
    """`objects` is a list of objects, or an object of lists. The record keeps an empty one of the same form."""
    objects = row.get("objects")
    if isinstance(objects, dict):
        boxes = [dict(zip(objects, values, strict=True)) for values in zip(*objects.values(), strict=True)]
        record: dict[str, Any] = row | {"objects": {key: [] for key in objects}}
    else:
        boxes = objects or []
        record = row | {"objects": []} if objects else row
    name = posixpath.normpath(posixpath.join(posixpath.dirname(metadata_name), row["file_name"].replace("\\", "/")))
    if name.startswith(("/", "../")):
        raise ValueError(f"file_name must lie in the dataset, and is {row['file_name']!r}")
    annotations = [_parse_box(fields, encoding) for fields in boxes]
    return AnnotatedImage(name, find_split_directory(name), metadata_name, json.dumps(record), annotations)


def _require_pixel_sizes(images: list[AnnotatedImage], file: Path) -> None:
    """Hugging Face documents [x, y, width, height] in pixels, and enforces nothing."""
    boxes = [box for image in images for box in image.boxes]
    values = np.array([json.loads(str(box.record))["bbox"] for box in boxes], float).reshape(-1, 4)
    if len(boxes) and values.max() <= 1:
        raise InputError(f"{file} has its bbox values in fractions; misift reads them in pixels")
    overhangs = [max(box.region) > MAX_OVERHANG for box in boxes]
    could_be_corners = (values[:, 2:] > values[:, :2]).all()
    if len(boxes) and could_be_corners and np.mean(overhangs) > MAX_OVERHANGING_FRACTION:
        raise InputError(f"the bbox values of {file} may be corners or sizes; pass --box-encoding xyxy or xywh")


def read_dataset(location: Location) -> Dataset | None:
    files = list(_iter_metadata_files(location))
    if not files:
        return None
    location = location.open_directory(location.root)
    encoding = location.source.box_encoding
    images = []
    for file in files:
        with report_malformed(file, "metadata with file_name and objects"):
            images += [_read_image(row, location.get_name(file), encoding) for row in read_json_records(file)]
    name_counts = Counter(image.name for image in images)
    name, row_count = name_counts.most_common(1)[0]
    if row_count > 1:
        raise InputError(f"{location.root} lists {name} in several rows of {METADATA_FILE}; merge their objects")
    location.skipped["images without an entry in the annotations"] += len(set(location.image_names) - set(name_counts))
    images, _ = normalize_images(images, location)
    if encoding is None:
        _require_pixel_sizes(images, files[0])
    class_names = natsorted({box.label for image in images for box in image.boxes if box.label})
    layout = {"format": "objects", "class_names": class_names, "options": {"box_encoding": encoding or "xywh"}}
    return build_dataset(images, location, layout)


def _format_box(box: Annotation) -> dict[str, Any]:
    fields = json.loads(str(box.record))
    key = _find_label_key(fields)
    if box.label is not None and str(fields[key]) != box.label:
        fields[key] = int(box.label) if not isinstance(fields[key], str) and box.label.isdecimal() else box.label
    return fields


def write_dataset(request: WriteRequest) -> WriteResult:
    written = write_images(request, "{}")
    lines = defaultdict(list)
    for image in written.images:
        row = json.loads(str(image.record))
        row["file_name"] = posixpath.relpath(image.name, posixpath.dirname(str(image.annotation_file)) or ".")
        boxes = list(map(_format_box, image.boxes))
        if isinstance(row.get("objects"), dict):
            row["objects"] = {key: [fields[key] for fields in boxes] for key in row["objects"]}
        elif boxes:
            row["objects"] = boxes
        lines[str(image.annotation_file)].append(json.dumps(row, ensure_ascii=False) + "\n")
    for name, file_lines in lines.items():
        write_text(request.directory, name, "".join(file_lines))
    other_names = [name for name in lines if posixpath.basename(name) != METADATA_FILE]  # read only if they are named
    return replace(written.result, name=other_names[0]) if other_names else written.result
