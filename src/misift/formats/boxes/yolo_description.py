"""Ultralytics' data.yaml: class names, and each split's directories or list of images."""

import posixpath
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import yaml

from misift.errors import InputError
from misift.formats.boxes.annotations import AnnotatedImage
from misift.formats.location import Location
from misift.formats.text import read_text
from misift.schema.splits import is_held_out

SPLIT_KEYS = ("train", "val", "test")
YAML_SUFFIXES = (".yaml", ".yml")


def _parse_description(text: str) -> Any:
    return yaml.load(text, yaml.BaseLoader)  # text only: a class may be named no or 007


def find_description(location: Location) -> tuple[Path | None, dict[str, Any]]:
    found = {}
    for file in location.list_top_level(YAML_SUFFIXES) or [file for file in location.files if file.name == "data.yaml"]:
        try:
            content = _parse_description(read_text(file)) if b"names" in file.read_bytes().replace(b"\0", b"") else None
        except yaml.YAMLError as error:
            raise InputError(f"{file} is not valid YAML ({' '.join(str(error).split())})") from error
        if isinstance(content, dict) and isinstance(content.get("names"), list | dict):
            found[file] = content
    if len(found) > 1:
        raise InputError(f"{location.root} holds several descriptions ({', '.join(map(format, found))}); name one")
    return next(iter(found.items()), (None, {}))


def _resolve_path(path: str, known: Collection[str]) -> str | None:
    """The longest ending of `path` that is `known`: it may start where the dataset was on its author's machine."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return next((name for start in range(len(parts)) if (name := "/".join(parts[start:])) in known), None)


def _list_ancestors(name: str) -> list[str]:
    return [name, *map(str, PurePosixPath(name).parents)]


def assign_splits(description: dict[str, Any], files: dict[str, Path], image_names: Collection[str]) -> dict[str, str]:
    """The split of each image that the description covers. A val that repeats train holds nothing out."""
    known = {ancestor for name in image_names for ancestor in _list_ancestors(name)}
    splits: dict[str | None, str] = {}
    for key in reversed(SPLIT_KEYS):
        for value in np.ravel(description.get(key) or []).tolist():
            list_name = _resolve_path(value, files) if value.endswith(".txt") else None
            paths = read_text(files[list_name]).split("\n") if list_name else [value]
            splits |= {_resolve_path(path.strip(), known): key for path in paths}
    found = {name: next(filter(None, map(splits.get, _list_ancestors(name))), None) for name in image_names}
    return {name: split for name, split in found.items() if split}


def format_description(text: str, images: list[AnnotatedImage], class_names: list[str]) -> tuple[str, dict[str, str]]:
    """The description `text` for an export of `images`, and the list files that it needs by name.

    No path in it may lead back to the source.
    """
    names = pd.Series([image.name for image in images], dtype="str")
    splits = pd.Series([(image.split or "").lower() for image in images], dtype="str")
    keys = np.where(is_held_out(splits), np.where(splits.str.contains("test"), "test", "val"), "train")
    directories, lists = names.map(lambda name: posixpath.dirname(name) or "."), {}
    entries: dict[str, Any] = {}
    for key in map(str, pd.unique(keys)):
        own = sorted(set(directories[keys == key]))
        if any(set(own).intersection(_list_ancestors(name)) for name in set(directories[keys != key])):
            entries[key], lists[f"{key}.txt"] = f"{key}.txt", "".join(f"./{name}\n" for name in names[keys == key])
        else:
            entries[key] = own[0] if len(own) == 1 else own
    entries.setdefault("val", entries.get("test") or entries.get("train", "."))  # Ultralytics requires it
    description = yaml.safe_load(text) or {}
    listed = (_parse_description(text) or {}).get("names", [])
    entries["names"] = list(class_names) if isinstance(listed, list) and listed else dict(enumerate(class_names))
    entries |= {"nc": len(class_names)} if "nc" in description else {}
    others = {key: value for key, value in description.items() if key not in ("path", "download", *SPLIT_KEYS)}
    return yaml.safe_dump(entries | others | entries, allow_unicode=True, sort_keys=False), lists
