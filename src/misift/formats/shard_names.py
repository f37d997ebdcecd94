"""The splits and configurations of a table of several files: by their names, or by Hugging Face's dataset card."""

import glob
import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml

from misift.errors import InputError
from misift.formats.text import read_text, report_malformed
from misift.schema.splits import find_file_splits, find_split_in_path, is_split_name

CARD_FILE = "README.md"
NUMBERED_SHARD_PATTERN = r"(?:.*/)?([^/]+?)-\d{5}-of-\d{5}[^/]*"


@dataclass(frozen=True)
class Configuration:
    name: str
    patterns: dict[str, list[str]]  # by split

    def find_split(self, file_name: str) -> str | None:
        path = PurePosixPath(file_name)
        return next((split for split, globs in self.patterns.items() if any(map(path.full_match, globs))), None)

    def format_card(self) -> str:
        data_files = [{"split": split, "path": globs} for split, globs in self.patterns.items()]
        return f"---\n{yaml.safe_dump({'configs': [{'config_name': self.name, 'data_files': data_files}]})}---\n"


def _parse_configuration(entry: dict[str, Any]) -> Configuration:
    directory = entry.get("data_dir", "")
    data_files = entry.get("data_files", "**")
    patterns: dict[str, list[str]] = {}
    for item in data_files if isinstance(data_files, list) else [data_files]:
        split, globs = (item["split"], item["path"]) if isinstance(item, dict) else ("", item)
        patterns.setdefault(split, []).extend(
            posixpath.join(directory, pattern) for pattern in np.ravel(globs).tolist()
        )
    return Configuration(entry.get("config_name", "default"), patterns)


def read_configuration(root: Path, file_names: Collection[str]) -> Configuration | None:
    """The one configuration of the dataset card that has any of `file_names`; None if the card names no splits."""
    path = root / CARD_FILE
    header = re.match(r"(?s)---\n(.*?)\n---", read_text(path)) if path.is_file() else None
    if header is None or "configs:" not in header[1]:
        return None
    with report_malformed(path, "YAML of a dataset card", yaml.YAMLError):
        listed = map(_parse_configuration, yaml.load(header[1], yaml.BaseLoader).get("configs", []))
        found = [entry for entry in listed if any(entry.find_split(name) is not None for name in file_names)]
    if len(found) > 1:
        names = ", ".join(entry.name for entry in found)
        raise InputError(
            f"{path} lists several configurations ({names}); name the directory or file of one as the source"
        )
    return found[0] if found and "" not in found[0].patterns else None


def require_one_configuration(root: Path, file_names: Collection[str]) -> None:
    """Hugging Face numbers the shards of each configuration from zero, in a directory of its own."""
    directories: dict[str, str] = {}
    for name in file_names:
        match = re.fullmatch(NUMBERED_SHARD_PATTERN, name)
        directory = posixpath.dirname(name)
        if match and is_split_name(match[1]) and not is_split_name(posixpath.basename(directory)):
            other = directories.setdefault(match[1], directory)
            if other != directory:
                raise InputError(
                    f"{root} holds several configurations ({other or '.'}, {directory or '.'}); name the directory of "
                    "one as the source"
                )


def find_shard_splits(root: Path, file_names: Collection[str]) -> list[str | None]:
    if configuration := read_configuration(root, file_names):
        return list(map(configuration.find_split, file_names))
    splits = find_file_splits(file_names)
    matches = [re.fullmatch(NUMBERED_SHARD_PATTERN, name) for name in file_names]
    if not any(match and is_split_name(match[1]) for match in matches):
        return splits
    # Beside train-00000-of-00001, any other name before the numbers is a split too.
    return [
        match[1] if match and find_split_in_path(match[1]) is None else split
        for split, match in zip(splits, matches, strict=True)
    ]


def extend_card(card: str, splits: dict[str, str]) -> str:
    """A card from `format_card` that also lists those of the files `splits` that a store appended later."""
    (entry,) = next(yaml.load_all(card, yaml.BaseLoader))["configs"]
    configuration = _parse_configuration(entry)
    for file_name, split in splits.items():
        if configuration.find_split(file_name) is None:
            configuration.patterns.setdefault(split, []).append(glob.escape(file_name))
    return configuration.format_card()
