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
LIST_PATTERN = rb"(?i)\A.*\.(jpe?g|png|bmp|webp|tiff?)[ \t]*([\r\n]|\Z)"
NULL_VALUES = ("", "null", "Null", "NULL", "~", "None")


@dataclass(frozen=True)
class Description:
    file: Path
    names: dict[int, str]  # empty if the file gives only their number, or names another file
    class_count: int | None
    names_file: str | None
    base: str | None  # the directory that the entries are relative to
    entries: dict[str, list[str]]  # by split
    keypoint_value_count: int | None


def _normalize_key(key: str) -> str:
    return key.lower() if key.lower() in SPLIT_KEYS else key


def _is_custom_split(key: str, value: object) -> bool:
    """CVAT names a split and its list after a subset, whatever that is called."""
    return key not in ("names", *SPLIT_KEYS) and isinstance(value, str) and value.endswith(f"{key}.txt")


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
    fields = {_normalize_key(key): value for key, value in fields.items() if value not in NULL_VALUES}
    has_names = isinstance(fields.get("names"), list | dict)
    return fields if has_names or ("nc" in fields and not fields.keys().isdisjoint(SPLIT_KEYS)) else None


def _list_values(value: str | list[str]) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [text.strip() for text in values if text.strip() not in NULL_VALUES]


def _read_description(file: Path) -> Description | None:
    with report_malformed(file, "YAML of a YOLO dataset", yaml.YAMLError):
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
        entries |= {key: [value] for key, value in fields.items() if _is_custom_split(key, value)}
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


def describe_lists(location: Location) -> Description | None:
    """The description that lists of images such as train.txt and val.txt imply, in a source without one."""
    lists = [file for file in location.list_top_level({".txt"}) if file.stem.lower() in SPLIT_KEYS]
    if not any(matches_content(file, LIST_PATTERN) for file in lists):
        return None
    entries = {SPLIT_KEYS[file.stem.lower()]: [file.name] for file in lists}
    return Description(lists[0], {}, None, None, None, entries, None)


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
    replaced_keys = {"path", "download", *SPLIT_KEYS, *fields}
    for key, (key_node, value_node) in nodes.items():
        if _normalize_key(key) not in replaced_keys and not _is_custom_split(key, value_node.value):
            document.value.append((key_node, value_node))
    return yaml.serialize(document, allow_unicode=True)
