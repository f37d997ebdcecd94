"""COCO JSON: one annotation file, or one per split."""

import json
import posixpath
import re
from collections import defaultdict
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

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
from misift.formats.location import Location
from misift.formats.tables import find_split_in_name
from misift.formats.text import read_text
from misift.schema.labels import disambiguate_class_names

MAX_PROBED_FILES = 32  # more JSON files than this are per-image sidecars
OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")  # beside instances_*.json in COCO itself


def _load_document(file: Path) -> dict[str, Any] | None:
    if not re.search(rb'"annotations"\s*:\s*\[', file.read_bytes().replace(b"\0", b"")):
        return None
    try:
        document = json.loads(read_text(file))
    except ValueError as error:
        raise InputError(f"{file} is truncated or is not valid JSON ({error})") from error
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        return None
    if "categories" not in document:
        raise InputError(f"{file} has no categories, so it holds no boxes; name COCO's instances file")
    return document


def _name_categories(document: dict[str, Any]) -> dict[Any, str]:
    names = disambiguate_class_names([str(category["name"]) for category in document["categories"]])
    return {category["id"]: name for category, name in zip(document["categories"], names, strict=True)}


def _is_named_like(directory: Path, split: str | None, root: Path) -> bool:
    """Whether a directory's name starts like the split's: instances_val.json may belong to valid/."""
    return split is not None and any(
        part.lower().startswith(split.lower()[:3]) for part in directory.relative_to(root).parts
    )


def _find_image_directory(file: Path, names: list[str], location: Location, split: str | None) -> Path:
    """The directory below the root that holds most of the file's images. `file_name` is relative to it."""
    probes = {PurePosixPath(name).name: name for name in names[:: 1 + len(names) // 200]}
    counts: defaultdict[Path, int] = defaultdict(int)
    for image in location.images:
        if (name := probes.get(image.name)) and image.as_posix().endswith(f"/{name}"):
            counts[image.parents[name.count("/")]] += 1
    return max(
        counts,
        key=lambda path: (
            counts[path],
            path == file.parent,
            path.name == split,
            _is_named_like(path, split, location.root),
        ),
        default=file.parent,
    )


def _read_images(file: Path, document: dict[str, Any], location: Location) -> list[AnnotatedImage]:
    relative = file.relative_to(location.root).as_posix()
    split, categories = find_split_in_name(relative), _name_categories(document)
    names = [posixpath.normpath(record["file_name"].replace("\\", "/")) for record in document["images"]]
    names = [PurePosixPath(name).name if name.startswith(("/", "../")) or ":" in name else name for name in names]
    base = _find_image_directory(file, names, location, split).relative_to(location.root, walk_up=True)
    images, records = {}, {record["id"]: record for record in document["images"]}
    if len(records) < len(names):
        raise InputError(f"{file} gives several images the same id, so its boxes cannot be assigned")
    for (image_id, record), name in zip(records.items(), names, strict=True):
        images[image_id] = AnnotatedImage((base / name).as_posix(), split, relative, json.dumps(record))
    for record in document["annotations"]:
        for field, known in ("image_id", images), ("category_id", categories):
            if record[field] not in known:
                raise InputError(f"{file}: annotation {record.get('id')} has the unknown {field} {record[field]!r}")
        image, size = images[record["image_id"]], [records[record["image_id"]].get(key) for key in ("width", "height")]
        left, top, width, height = map(float, record["bbox"] or [np.nan] * 4)
        region = normalize_region((left, top, left + width, top + height), size, location.root / image.name)
        image.boxes.append(Annotation(categories[record["category_id"]], region, json.dumps(record)))
    return list(images.values())


def read_dataset(location: Location) -> Dataset | None:
    files = [file for file in location.files if file.suffix.lower() == ".json"]
    files = [file for file in files if file == location.path or not file.name.startswith(OTHER_TASKS)]
    documents = {file: document for file in files[:MAX_PROBED_FILES] if (document := _load_document(file))}
    if not documents:
        return None
    if not location.path.is_dir():  # a named file: its images are beside it, or beside its annotations directory
        is_nested = location.root.name.lower() == "annotations"
        location = location.open_directory(location.root.parent if is_nested else location.root)
    images, headers, class_names = [], dict[str, Any](), dict[str, None]()
    for file, document in documents.items():
        try:
            images += _read_images(file, document, location)
            class_names |= dict.fromkeys(_name_categories(document).values())
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{file} is not valid COCO JSON ({type(error).__name__}: {error})") from error
        headers[file.relative_to(location.root).as_posix()] = document | {"images": [], "annotations": []}
    if len(names := {image.name for image in images}) < len(images):
        raise InputError(
            f"{location.root} lists an image several times in {', '.join(headers)}; name one annotation file"
        )
    location.skipped["images without an entry in the annotations"] += sum(
        image.relative_to(location.root).as_posix() not in names for image in location.images
    )
    return build_dataset(
        images, location.root, {"format": "coco", "sidecars": headers, "class_names": list(class_names)}
    )


def _claim_id(record: dict[str, Any], used: set[Any]) -> dict[str, Any]:
    """Keep the record's id unless an earlier record has it, as after appending versions."""
    if record.get("id") is None or record["id"] in used:
        record = record | {"id": next(number for number in count(len(used) + 1) if number not in used)}
    used.add(record["id"])
    return record


def write_dataset(dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path) -> None:
    documents = json.loads(json.dumps(dataset.layout.get("sidecars", {})))
    categories = [{"id": number, "name": name} for number, name in enumerate(dataset.layout["class_names"], 1)]
    used: defaultdict[tuple[str, str], set[Any]] = defaultdict(set)
    category_ids: dict[str, dict[str | None, Any]] = {}
    for image in write_images(dataset, indices, labels, directory, "{}"):
        name = image.annotation_file or f"{PurePosixPath(image.name).parent}/_annotations.coco.json"
        document = documents.setdefault(
            name, {"info": {}, "images": [], "annotations": [], "categories": list(categories)}
        )
        ids = category_ids.get(name) or category_ids.setdefault(
            name, {label: key for key, label in _name_categories(document).items()}
        )
        record: dict[str, Any] = (
            json.loads(image.record)
            if image.record
            else {"file_name": "", "width": image.size[0], "height": image.size[1]}
        )
        depth = record["file_name"].replace("\\", "/").removeprefix("./").count("/") + 1
        record = _claim_id(record | {"file_name": "/".join(image.name.split("/")[-depth:])}, used[name, "images"])
        document["images"].append(record)
        for box in image.boxes:
            if box.label not in ids:
                document["categories"].append(_claim_id({"name": box.label}, set(ids.values())))
                ids[box.label] = document["categories"][-1]["id"]
            left, top, right, bottom = np.multiply(box.region, image.size * 2).round(2).tolist()
            bbox = [left, top, round(right - left, 2), round(bottom - top, 2)]
            fields = json.loads(box.record) if box.record else {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0}
            fields |= {"image_id": record["id"], "category_id": ids[box.label]}
            document["annotations"].append(_claim_id(fields, used[name, "annotations"]))
    for name, document in documents.items():
        write_text(directory, name, json.dumps(document))
