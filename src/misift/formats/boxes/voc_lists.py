"""Pascal VOC's lists of images in ImageSets: one per split, and one per class and split."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

import pandas as pd

from misift.formats.boxes.annotations import resolve_splits
from misift.formats.location import Location
from misift.formats.output_files import escape_file_name
from misift.formats.text import read_text
from misift.schema.splits import classify_splits, is_split_name
from misift.storage.file_types import IMAGE_SUFFIXES, normalize_file_name

FLAG_PATTERN = r"(\s+-?\d+){1,2}\s*$"  # follows each name in a class's list
SPLIT_LIST_PATTERN = r"(?i)(.*?)ImageSets/(?:Main/)?([^/]+)\.txt"

type Lists = dict[str, list[str]]  # lines by the list's name


def read_lists(location: Location) -> Lists:
    files = {location.get_name(file): file for file in location.list_files(".txt")}
    return {name: read_text(file).strip().split("\n") for name, file in files.items() if "ImageSets/" in name}


def _split_annotation_name(name: str) -> tuple[str, str]:
    """The directory that holds Annotations, and the entry that lists the file."""
    match = re.fullmatch(r"(?i)((?:.*?/)??)annotations/(.*)\.xml", name)
    return (match[1], match[2]) if match else ("", posixpath.splitext(name)[0])


class EntryIndex:
    """Finds the annotation file that a list's line names."""

    def __init__(self, annotation_names: Iterable[str]) -> None:
        self.by_entry: dict[tuple[str, str], str] = {}
        self.by_stem = defaultdict(list)
        for name in annotation_names:
            self.by_entry[_split_annotation_name(name)] = name
            self.by_stem[normalize_file_name(PurePosixPath(name).stem)].append(name)

    def find_annotation(self, list_name: str, line: str) -> str | None:
        prefix = list_name.partition("ImageSets/")[0]
        line = line.strip().replace("\\", "/")
        for text in line, re.sub(FLAG_PATTERN, "", line):
            stem, suffix = posixpath.splitext(text)
            parts = (stem if suffix.lower() in (".xml", *IMAGE_SUFFIXES) else text).split("/")
            for start in range(len(parts)):  # a line may start with the images' directory
                if name := self.by_entry.get((prefix, "/".join(parts[start:]))):
                    return name
            candidates = [
                name for name in self.by_stem.get(normalize_file_name(parts[0]), ()) if name.startswith(prefix)
            ]
            if len(parts) == 1 and len(candidates) == 1:
                return candidates[0]
        return None


def _find_list_split(list_name: str, lines: list[str]) -> str | None:
    """The name of the split that a list defines; None for the list of a class or of another task."""
    match = re.fullmatch(SPLIT_LIST_PATTERN, list_name)
    if match is None:
        return None
    is_class_list = "_" in match[2] and all(re.search(FLAG_PATTERN, line) or not line for line in lines)
    return None if is_class_list else match[2]


def assign_splits(lists: Lists, annotation_names: list[str], location: Location) -> dict[str, str | None]:
    """The split of each annotation file in the dataset. Where lists define splits, they define the dataset too."""
    index = EntryIndex(annotation_names)
    members: dict[str, set[str]] = {}
    prefixes = set()
    for list_name, lines in lists.items():
        split = _find_list_split(list_name, lines)
        if split is None:
            continue
        found = {line: index.find_annotation(list_name, line) for line in lines if line.strip()}
        if unmatched := [line for line, name in found.items() if name is None]:
            message = (
                f"{location.root / list_name} lists {unmatched[0].strip()!r}, which names no single annotation file"
            )
            location.skip_unmatched(message, "list entries without an annotation file", len(unmatched))
        members.setdefault(split, set()).update(filter(None, found.values()))
        if is_split_name(split) and found:
            prefixes.add(list_name.partition("ImageSets/")[0])
    # trainval, train_aug and the like only add what the plain lists lack.
    plain = [split for split in members if is_split_name(split) and not re.search("(?i)_|trainval", split)]
    splits: dict[str, str | None] = {}
    for split in sorted(members.keys() - plain, key=lambda split: (is_split_name(split), split)):
        splits |= dict.fromkeys(members[split], split if is_split_name(split) else None)
    plain.sort(key=lambda split: "test" in split.lower())
    splits |= resolve_splits({split: members[split] for split in plain}, location)
    if not location.source.include_unlisted:
        unlisted = {name for name in annotation_names if name.startswith(tuple(prefixes)) and name not in splits}
        location.skipped["annotation files that no split lists (see --include-unlisted)"] += len(unlisted)
        annotation_names = [name for name in annotation_names if name not in unlisted]
    return {name: splits.get(name) for name in annotation_names}


def _may_list(list_name: str, split: str | None, used_splits: set[str]) -> bool:
    """Whether a list may hold an image of `split`. After appending, a line may name another version's image."""
    stem = PurePosixPath(list_name).stem
    if stem in used_splits and split not in (None, stem) and "trainval" not in stem.lower():
        return False
    if not is_split_name(stem):
        return True
    list_role, image_role = classify_splits(pd.Series([stem, split], dtype="str"))
    return list_role == image_role or ("test" not in (list_role, image_role) and split is not None)


def update_lists(lists: Lists | None, splits: dict[str, str | None]) -> Lists:
    """`lists` for an export with the `splits` by annotation file. A converted dataset has None."""
    index = EntryIndex(splits)
    used_splits = set(filter(None, splits.values()))
    updated: Lists = {}
    memberships: dict[str, set[str]] = defaultdict(set)
    for list_name, lines in (lists or {}).items():
        list_split = _find_list_split(list_name, lines)
        allowed_splits = {split for split in (None, *used_splits) if _may_list(list_name, split, used_splits)}
        updated[list_name] = []
        for line in dict.fromkeys(lines):
            name = index.find_annotation(list_name, line)
            if name and splits[name] in allowed_splits:
                updated[list_name].append(line)
                memberships[name].update(filter(None, [list_split]))
    if lists == {} or not (used_splits or any(memberships.values())):
        return updated
    for name, split in splits.items():  # converted, renamed or unlisted images are in no list yet
        if split in memberships[name] or (split is None and memberships[name]):
            continue
        prefix, entry = _split_annotation_name(name)
        list_split = split or "train"
        updated.setdefault(f"{prefix}ImageSets/Main/{escape_file_name(list_split)}.txt", []).append(entry)
        combined_name = f"{prefix}ImageSets/Main/trainval.txt"
        if list_split in ("train", "val") and combined_name in updated and "trainval" not in memberships[name]:
            updated[combined_name].append(entry)
    return updated
