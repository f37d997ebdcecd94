"""YOLO: a label file per image, as Ultralytics and Darknet read them."""

import posixpath
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.boxes.annotations import AnnotatedImage, Annotation, build_dataset, resolve_splits
from misift.formats.boxes.writing import write_images
from misift.formats.boxes.yolo_description import (
    DARKNET_SUFFIX,
    YAML_SUFFIXES,
    Description,
    describe_lists,
    find_description,
    format_yaml,
)
from misift.formats.boxes.yolo_labels import (
    CLASS_FILES,
    ENCODING_REMEDY,
    LINE_PATTERN,
    LineParser,
    could_be_poses,
    match_label_files,
    name_label_file,
)
from misift.formats.boxes.yolo_splits import describe_splits, locate_splits
from misift.formats.directories import has_class_directories, list_samples
from misift.formats.location import Location
from misift.formats.output_files import write_text
from misift.formats.text import map_files, matches_content, read_text
from misift.schema.labels import disambiguate_class_names
from misift.schema.splits import classify_splits, find_split_directory, is_held_out
from misift.storage.file_types import normalize_file_name

MAX_PROBED_LABEL_FILES = 20


def _list_text_files(location: Location) -> dict[str, Path]:
    return {location.get_name(file): file for file in location.list_files(".txt") if file.name not in CLASS_FILES}


def _find_class_file(location: Location, description: Description | None) -> Path | None:
    named = description and description.names_file and posixpath.basename(description.names_file.replace("\\", "/"))
    files = [file for file in location.files if (file.name == named if named else file.name in CLASS_FILES)]
    if named and not files:
        raise InputError(f"{description and description.file} has its class names in {named}, which does not exist")
    return min(files, key=lambda file: len(file.parts), default=None)


def _read_class_file(location: Location, class_file: Path) -> list[str]:
    """The longest list among the files of this name, since labelImg adds classes to one in each directory."""
    lists = {
        file: [name.strip() for name in read_text(file).strip().split("\n")]
        for file in {class_file, *location.files}
        if file.name == class_file.name
    }
    longest = max(sorted(lists), key=lambda file: len(lists[file]))
    for file, names in sorted(lists.items()):
        if any(names) and names != lists[longest][: len(names)]:
            raise InputError(f"{longest} and {file} list different classes; name the directory of one as the source")
    return lists[longest]


def _is_class_tree(location: Location, description: Description) -> bool:
    """Whether the description only names the class directories of a classification dataset."""
    if not has_class_directories(location):
        return False
    return set(list_samples(location)["label"].dropna()) <= set(description.names.values())


def find_annotations(location: Location) -> Path | None:
    description = find_description(location)
    if description and not location.path.is_dir():
        return description.file
    text_files = _list_text_files(location) if location.images else {}
    matched = set(match_label_files(location.image_names, list(text_files)).values()) if text_files else set()
    if description and description.entries and (matched or not _is_class_tree(location, description)):
        return description.file
    if matched and (description or _find_class_file(location, None)):
        return text_files[min(matched)]
    image_stems = {image.stem for image in location.images}
    names = [
        name
        for name, file in text_files.items()
        if name in matched or file.stem in image_stems or "labels" in name.lower().split("/")
    ]
    probed = (text_files[name] for name in names[:: 1 + len(names) // MAX_PROBED_LABEL_FILES])
    file = next((file for file in probed if matches_content(file, LINE_PATTERN)), None)
    if file and "labels" not in location.get_name(file).lower().split("/") and has_class_directories(location):
        if len(names) < len(location.images) / 2:
            return None  # a few annotated images in a classification dataset
        raise InputError(
            f"{file} holds boxes, and its directory may name a class; pass --source-format yolo or folders"
        )
    return file


def _read_class_names(location: Location, description: Description | None, class_file: Path | None) -> dict[int, str]:
    names = description.names if description else {}
    if not names and class_file:
        names = dict(enumerate(_read_class_file(location, class_file)))
    return dict(zip(names, disambiguate_class_names(list(names.values())), strict=True))


def _select_images(
    location: Location, members: dict[str, set[str]], label_names: dict[str, str]
) -> dict[str, str | None]:
    """The dataset's images, and the split of each."""
    splits = resolve_splits(members, location)
    has_image_directory = any("images" in name.lower().split("/") for name in label_names)
    selected = {}
    for name in location.image_names:
        is_misplaced = has_image_directory and name not in label_names and "images" not in name.lower().split("/")
        if name in splits:
            selected[name] = splits[name]
        elif is_misplaced:
            location.skipped["images outside the images directory"] += 1
        elif members and not location.source.include_unlisted:
            location.skipped["images that no split lists (see --include-unlisted)"] += 1
        else:
            selected[name] = find_split_directory(name)  # type: ignore[assignment]
    return dict(selected)


def _find_label_root(label_name: str) -> str:
    match = re.match(r"(?i)(.*/)?labels/", label_name)
    return (match[0] if match else posixpath.dirname(label_name)).lower()


def _require_matched_labels(
    location: Location,
    splits: dict[str, str | None],
    label_names: dict[str, str],
    text_files: dict[str, Path],
    *,
    is_listed: bool,
) -> None:
    """An image without a label file is background, so a label file that was not found must not go unnoticed."""
    label_roots = {_find_label_root(name_label_file(name, re.IGNORECASE)) for name in splits}
    unlabeled_stems = {normalize_file_name(PurePosixPath(name).stem) for name in splits if name not in label_names}
    orphans = []
    for name in sorted(text_files.keys() - label_names.values()):
        file = text_files[name]
        is_near = _find_label_root(name) in label_roots or normalize_file_name(file.stem) in unlabeled_stems
        if (is_near or not is_listed) and matches_content(file, LINE_PATTERN):
            orphans.append(file)
    if orphans:
        location.skip_unmatched(
            f"{orphans[0]} is the label file of no image", "label files without an image", len(orphans)
        )
    roles = classify_splits(pd.Series(list(splits.values()), dtype="str"))
    parts = defaultdict(list)
    for name, role in zip(splits, roles, strict=True):
        if role != "test":  # a test split is often published without labels
            parts[role, _find_label_root(name_label_file(name, re.IGNORECASE))].append(name)
    for (role, _), names in sorted(parts.items()):
        if label_names.keys().isdisjoint(names):
            expected_path = location.root / name_label_file(names[0])
            location.skip_unmatched(
                f"no {role} image has a label file in {expected_path.parent}, such as {expected_path.name}",
                "splits without label files",
            )


def _find_home(description: Description, location: Location) -> Path:
    """The description's directory, unless its class file is not below that: Darknet's paths start above cfg."""
    directory = description.file.parent
    if description.names_file and location.path.is_dir():
        class_file = _find_class_file(location, description)
        if class_file and not class_file.is_relative_to(directory):
            return location.root
    return directory


def read_dataset(location: Location) -> Dataset | None:
    description = find_description(location)
    members: dict[str, set[str]] = {}
    if description:
        location = location.open_directory(_find_home(description, location))
    class_file = _find_class_file(location, description)
    sidecars = {file: location.get_name(file) for file in (description and description.file, class_file) if file}
    split_description = description if description and description.entries else describe_lists(location)
    if split_description:
        location, members = locate_splits(split_description, location)
    text_files = _list_text_files(location)
    label_names = match_label_files(location.image_names, list(text_files))
    splits = _select_images(location, members, label_names)
    if not splits:
        return None
    _require_matched_labels(location, splits, label_names, text_files, is_listed=bool(members))

    names = _read_class_names(location, description, class_file)
    encoding = location.source.box_encoding
    class_count = description.class_count if description else None
    parser = LineParser(names, class_count, description.keypoint_value_count if description else None, encoding)
    files = {name: text_files[label_names[name]] for name in splits if name in label_names}
    texts = dict(zip(files, map_files(read_text, list(files.values())), strict=True))
    images = []
    for name, split in splits.items():
        if name in texts:
            images.append(
                AnnotatedImage(name, split, label_names[name], "", parser.parse_text(texts[name], files[name]))
            )
        else:
            images.append(AnnotatedImage(name, split, name_label_file(name), None))
    boxes = [box for image in images for box in image.boxes]
    if not description and not encoding and could_be_poses(boxes):
        raise InputError(f"the lines of {next(iter(files.values()))} may be polygons or poses; {ENCODING_REMEDY}")

    indices = names or range(class_count or 0) or [int(box.label or 0) for box in boxes]
    layout = {
        "format": "yolo",
        "class_names": [names.get(index, str(index)) for index in range(1 + max(indices, default=-1))],
        "sidecars": {name: read_text(file) for file, name in sidecars.items()},
        "options": {"box_encoding": encoding},
        "tests_on_val": bool(members.get("test")) and members["test"] == members.get("val"),
    }
    return build_dataset(images, location, layout)


def _format_line(box: Annotation, class_index: int) -> str:
    if box.record:
        return f"{class_index} {box.record.split(None, 1)[1]}\n"
    left, top, right, bottom = np.nan_to_num(box.region).clip(0, 1)
    values = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    return f"{class_index} {' '.join(f'{value:.6f}' for value in values)}\n"


def _format_descriptions(layout: dict[str, Any], images: list[AnnotatedImage]) -> dict[str, str]:
    """The text of data.yaml, of the source's other descriptions and class lists, and of the lists of images."""
    sidecars = layout.get("sidecars", {})
    class_names = layout["class_names"]
    yaml_name = next((name for name in sidecars if name.lower().endswith(YAML_SUFFIXES)), "data.yaml")
    darknet_name = next((name for name in sidecars if name.lower().endswith(DARKNET_SUFFIX)), None)
    class_files = [name for name in sidecars if name not in (yaml_name, darknet_name)]
    names = pd.Series([image.name for image in images], dtype="str")
    roles = classify_splits(pd.Series([image.split for image in images], dtype="str"))
    entries, files = describe_splits(names, roles, needs_lists=darknet_name is not None)
    entries.setdefault("val", entries.get("test") or entries.get("train", "."))  # Ultralytics requires it
    if layout.get("tests_on_val"):
        entries.setdefault("test", entries["val"])
    files[yaml_name] = format_yaml(sidecars.get(yaml_name, ""), entries, class_names)
    files |= dict.fromkeys(class_files, "".join(f"{label}\n" for label in class_names))
    if darknet_name:
        fields = {"classes": len(class_names), "train": entries.get("train"), "valid": entries["val"]}
        fields |= {"names": next(iter(class_files), None), "backup": "backup/"}
        files[darknet_name] = "".join(f"{key} = {value}\n" for key, value in fields.items() if value)
    return files


def write_dataset(request: WriteRequest) -> WriteResult:
    layout = request.dataset.layout
    written = write_images(request, "images/{}")
    class_indices = {name: index for index, name in enumerate(layout["class_names"])}
    for image in written.images:
        lines = [_format_line(box, class_indices[box.label]) for box in image.boxes]
        label_name = name_label_file(image.name)
        if image.annotation_file == label_name.replace("JPEGImages/", "labels/"):  # where Darknet looks
            label_name = image.annotation_file
        if lines or image.record is not None:
            write_text(request.directory, label_name, "".join(lines))
    for name, text in _format_descriptions(layout, written.images).items():
        write_text(request.directory, name, text)
    splits = request.dataset.annotations["split"].iloc[request.indices]
    if "val" in classify_splits(splits):
        return written.result
    return replace(written.result, splits=splits.mask(is_held_out(splits), "val").tolist())  # it stands in for val
