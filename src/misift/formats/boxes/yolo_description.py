"""Ultralytics' data.yaml and Darknet's obj.data: class names, and each split's directories or lists of images."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from misift.errors import InputError
from misift.formats.location import Location
from misift.formats.text import matches_content, read_text, report_malformed

# By key, in the order in which they are read. Ultralytics renames `validation`, and Darknet has `valid`.
SPLIT_KEYS = {"train": "train", "val": "val", "validation": "val", "valid": "val", "minival": "val", "test": "test"}
YAML_SUFFIXES = (".yaml", ".yml")
DARKNET_SUFFIX = ".data"


@dataclass(frozen=True)
class Description:
    file: Path
    names: dict[int, str]  # empty if the file gives only their number, or names another file
    class_count: int | None
    names_file: str | None
    base: str | None  # the directory that the entries are relative to
    entries: dict[str, list[str]]  # by split
    keypoint_value_count: int | None


def _load_fields(file: Path) -> dict[str, Any] | None:
    """All values are text, since a class may be named no or 007. None if the file describes no dataset."""
    if file.suffix.lower() == DARKNET_SUFFIX:
        if not matches_content(file, rb"classes\s*=\s*\d", rb"(train|valid)\s*="):
            return None
        fields = dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(.*?)\s*$", read_text(file)))
        return fields | {"nc": fields["classes"]}
    if not matches_content(file, rb"names|nc['\"]?\s*:"):
        return None
    fields = yaml.load(read_text(file), yaml.BaseLoader)
    if not isinstance(fields, dict):
        return None
    has_names = isinstance(fields.get("names"), list | dict)
    return fields if has_names or ("nc" in fields and not fields.keys().isdisjoint(SPLIT_KEYS)) else None


def _list_values(value: str | list[str]) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [text.strip() for text in values if text.strip() not in ("", "null", "~", "None")]


def _read_description(file: Path) -> Description | None:
    with report_malformed(file, "a description of a YOLO dataset", yaml.YAMLError):
        fields = _load_fields(file)
        if fields is None:
            return None
        listed = fields.get("names") or []
        names_file = listed if isinstance(listed, str) else None
        pairs = listed.items() if isinstance(listed, dict) else enumerate([] if names_file else listed)
        entries: dict[str, list[str]] = {}
        for key, split in SPLIT_KEYS.items():
            if split not in entries and (values := _list_values(fields.get(key, []))):
                entries[split] = values
        keypoint_shape = fields.get("kpt_shape")
        return Description(
            file,
            {int(index): name.strip() for index, name in pairs},
            int(float(fields["nc"])) if fields.get("nc") else None,
            names_file,
            next(iter(_list_values(fields.get("path", ""))), None),
            entries,
            math.prod(map(int, keypoint_shape)) if keypoint_shape else None,
        )


def find_description(location: Location) -> Description | None:
    """One at the top level, else a nested one with a usual name, else Darknet's."""
    nested = [file for file in location.list_files(*YAML_SUFFIXES) if file.stem in ("data", "dataset")]
    for files in location.list_top_level(YAML_SUFFIXES), nested, location.list_files(DARKNET_SUFFIX):
        found = list(filter(None, map(_read_description, files)))
        if len(found) > 1:
            names = ", ".join(location.get_name(description.file) for description in found)
            raise InputError(f"{location.root} holds several descriptions ({names}); name one as the source")
        if found:
            return found[0]
    return None


def format_yaml(text: str, entries: dict[str, Any], class_names: list[str]) -> str:
    """The description `text` with new splits and names. No path in it may lead back to the source."""
    # Nodes keep each value's spelling and type, even those that PyYAML cannot construct, such as =.
    original = yaml.compose(text, yaml.SafeLoader)
    nodes = {key.value: (key, value) for key, value in (original.value if original else ())}
    has_name_list = "names" in nodes and isinstance(nodes["names"][1], yaml.SequenceNode)
    fields = entries | {"names": list(class_names) if has_name_list else dict(enumerate(class_names))}
    if "nc" in nodes:
        fields["nc"] = len(class_names)
    document = yaml.compose(yaml.safe_dump(fields, allow_unicode=True, sort_keys=False), yaml.SafeLoader)
    document.value += [pair for key, pair in nodes.items() if key not in ("path", "download", *SPLIT_KEYS, *fields)]
    return yaml.serialize(document, allow_unicode=True)
