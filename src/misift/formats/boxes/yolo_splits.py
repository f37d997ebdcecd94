"""Which images a YOLO description's splits hold. Its paths often start on its author's machine."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misift.formats.boxes.yolo_description import Description
from misift.formats.location import Location
from misift.formats.text import read_text
from misift.imaging.decoding import is_image_file

SPLIT_DIRECTORY_PATTERN = r"(?i)(train|val|valid|validation|test)\d*"


def _join_path(directory: Path, text: str) -> Path:
    return directory.with_segments(os.path.normpath(directory / text.replace("\\", "/")))


def _iter_endings(text: str) -> Iterator[str]:
    """The path `text` without more and more of its start, but never without a directory that names its split."""
    parts = [part for part in text.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    for start in range(len(parts)):
        if start == 0 or not re.fullmatch(SPLIT_DIRECTORY_PATTERN, parts[start - 1]):
            yield "/".join(parts[start:])


def _resolve_path(text: str, directories: Sequence[Path], base: Path, description_name: str) -> Path | None:
    """What `text` names from one of `directories`, or else its ending within `base`.

    The ending comes first if `text` leads into another copy of the dataset, which has a description of the same name.
    """
    literal_paths = sorted(
        (_join_path(directory, text) for directory in directories), key=lambda path: not path.is_relative_to(base)
    )
    literal = next((path for path in literal_paths if path.exists()), None)
    if literal and literal.is_relative_to(base):
        return literal
    ending = next((ending for ending in _iter_endings(text) if (base / ending).exists()), None)
    if ending is None:
        return literal
    if literal is None or (literal.parents[ending.count("/")] / description_name).exists():
        return base / ending
    return literal


def _select_base(description: Description, home: Path) -> Path:
    """The directory that `path` names. A copy of a dataset keeps the original's absolute path, so that comes last."""
    if description.base is None:
        return home
    declared = _join_path(home, description.base)
    is_absolute = description.base.startswith("/")
    inside = [home / ending for ending in _iter_endings(description.base)]
    above = [_join_path(ancestor, description.base) for ancestor in home.parents]
    candidates = [*inside, home, declared] if is_absolute else [declared, *inside, home, *above]
    entry = next(iter(description.entries.values()))[0]
    bases = (base for base in candidates if base.is_dir() and _resolve_path(entry, [base], base, description.file.name))
    return next(bases, home)


def _read_list(file: Path, base: Path, description_name: str, location: Location) -> list[Path]:
    paths = []
    for line in filter(None, map(str.strip, read_text(file).split("\n"))):
        directories = [file.parent, base] if line.startswith("./") else [base, file.parent]
        path = _resolve_path(line, directories, base, description_name)
        if path is None:
            location.skip_unmatched(f"{file} lists {line}, which does not exist", "list entries without an image")
        else:
            paths.append(path)
    return paths


def _open_root(location: Location, paths: Iterable[Path]) -> Location:
    """`location`, or if any of `paths` is outside it, the smallest directory with all images and their labels."""
    directories = {path if path.is_dir() else path.parent for path in paths}
    if all(directory.is_relative_to(location.root) for directory in directories):
        return location
    tops = set()
    for directory in directories:
        image_root = next((path for path in (directory, *directory.parents) if path.name == "images"), None)
        tops.add(image_root.parent if image_root else directory)
    outermost = sorted(top for top in tops if tops.isdisjoint(top.parents))
    root = outermost[0].with_segments(os.path.commonpath(outermost))
    return replace(location, path=root, subdirectories=tuple(outermost))


def locate_splits(description: Description, location: Location) -> tuple[Location, dict[str, set[str]]]:
    """The dataset's root, and the names of each split's images. `location` is the description's directory."""
    base = _select_base(description, location.root)
    paths: dict[str, list[Path]] = {split: [] for split in description.entries}
    existing_splits = set()
    for split, entries in description.entries.items():
        for entry in entries:
            path = _resolve_path(entry, [base], base, description.file.name)
            if path is not None:
                existing_splits.add(split)
            if path is None and split == "test":  # Ultralytics requires only the other two
                location.skipped[f"test splits that {description.file.name} names but that do not exist"] += 1
            elif path is None:
                message = f"{description.file} has {entry} as its {split} split, which does not exist"
                location.skip_unmatched(message, "splits that do not exist")
            elif path.is_dir() or is_image_file(path):
                paths[split].append(path)
            else:
                paths[split] += _read_list(path, base, description.file.name, location)
    location = _open_root(location, chain.from_iterable(paths.values()))
    members = {}
    for split, split_paths in paths.items():
        listed = set(map(location.get_name, split_paths))
        members[split] = {name for name in location.image_names if not listed.isdisjoint(list_ancestors(name))}
        if not members[split] and split != "test" and split in existing_splits:
            message = (
                f"{description.file} has {description.entries[split][0]} as its {split} split, which holds no image"
            )
            location.skip_unmatched(message, "splits without images")
    return location, members


def list_ancestors(name: str) -> list[str]:
    """A relative `name` and its directories, down to the root, whose name is empty."""
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]


def describe_splits(names: pd.Series, roles: np.ndarray, *, needs_lists: bool) -> tuple[dict[str, Any], dict[str, str]]:
    """The entries of a description for the images `names`, and the list files that they refer to."""
    directories = names.map(posixpath.dirname)
    entries: dict[str, Any] = {}
    lists = {}
    for role in map(str, pd.unique(roles)):
        own_directories = set(directories[roles == role])
        other_directories = set(directories[roles != role])
        if needs_lists or any(own_directories.intersection(list_ancestors(name)) for name in other_directories):
            entries[role] = f"{role}.txt"
            lists[f"{role}.txt"] = "".join(f"./{name}\n" for name in names[roles == role])
            continue
        # Ultralytics lists a directory recursively, so a nested one would be read twice.
        outermost = sorted(
            name or "." for name in own_directories if len(own_directories.intersection(list_ancestors(name))) == 1
        )
        entries[role] = outermost[0] if len(outermost) == 1 else outermost
    return entries, lists
