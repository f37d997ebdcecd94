"""Which directories in the paths of images are splits, which are classes, and which only wrap others."""

import re
from collections import defaultdict
from collections.abc import Sequence

from misift.schema.splits import are_split_names, has_both_roles, is_split_name

WRAPPER_NAMES = frozenset({"data", "dataset", "datasets", "images", "imgs", "img", "photos", "raw"})

type Directories = Sequence[list[str]]  # for each image, the directories of its path


def _list_names(directories: Directories, depth: int) -> set[str]:
    return {parts[depth] for parts in directories if len(parts) > depth}


def count_wrappers(directories: Directories) -> int:
    """The number of leading directories that hold the whole dataset, and are neither a split nor a class."""
    depth = 0
    wrapper_count = 0
    while True:
        names = _list_names(directories, depth)
        if len(names) != 1 or is_split_name(*names):
            return depth if are_split_names(names) or has_both_roles(names) else wrapper_count
        if any(len(parts) == depth + 1 for parts in directories):  # it holds images itself
            return wrapper_count
        depth += 1
        if names.pop().casefold() in WRAPPER_NAMES:
            wrapper_count = depth


def _starts_with_splits(directories: Directories) -> bool:
    parent_names = {parts[0] for parts in directories if len(parts) > 1}
    if are_split_names(parent_names) or has_both_roles(parent_names):
        return True
    names = _list_names(directories, 0)
    last_words = {re.split(r"[-_ .]", name)[-1].casefold() for name in names}
    share_last_word = len(names) > 1 and len(last_words) == 1  # the classes bullet_train and steam_train
    return bool(names) and all(map(is_split_name, names)) and not share_last_word


def _find_classes_in_splits(directories: Directories) -> list[str | None]:
    """A split's only directory is no class if it repeats the split's name, or is named like `images`."""
    children = defaultdict(set)
    for parts in directories:
        if len(parts) > 1:
            children[parts[0]].add(parts[1])
    class_names = {name for names in children.values() if len(names) > 1 for name in names}
    labels = []
    for parts in directories:
        is_wrapped = (
            len(parts) > 1
            and parts[1] not in class_names
            and parts[1].casefold() in {*WRAPPER_NAMES, parts[0].casefold()}
        )
        depth = 2 if is_wrapped else 1
        labels.append(parts[depth] if len(parts) > depth else None)
    return labels


def parse_class_tree(image_names: Sequence[str]) -> tuple[list[str | None], list[str | None] | None]:
    """Each image's label, and its split if there are any. An image outside any class directory is unlabeled."""
    paths = [name.split("/")[:-1] for name in image_names]
    wrapper_count = count_wrappers(paths)
    directories = [parts[wrapper_count:] for parts in paths]
    top_names = [parts[0] if parts else None for parts in directories]
    if _starts_with_splits(directories):
        return _find_classes_in_splits(directories), top_names
    second_names = _list_names(directories, 1)
    if has_both_roles(second_names) and all(len(parts) == 2 for parts in directories) and are_split_names(second_names):
        return top_names, [parts[1] for parts in directories]  # cat/train/1.jpg
    return top_names, None


def find_nested_dataset(image_names: Sequence[str]) -> str | None:
    """A directory whose subdirectories are a training and a held-out split, each with directories of its own."""
    children = defaultdict(set)
    for name in image_names:
        directories = name.split("/")[:-1]
        for depth in range(1, len(directories) - 1):
            children["/".join(directories[:depth])].add(directories[depth])
    return next((directory for directory, names in sorted(children.items()) if has_both_roles(names)), None)
