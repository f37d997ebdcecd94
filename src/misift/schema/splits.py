"""Split names, and which rows are training or held-out rows."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

HELD_OUT_WORDS = "val|valid|validation|dev|eval|evaluation|test|testing|t10k|holdout|held[-_ ]?out"
HELD_OUT_PATTERN = rf"(.*[-_ .]|public|private|mini)?({HELD_OUT_WORDS})(\d+|[-_ .].*)?"
TRAINING_PATTERN = r"(.*[-_ .]|mini)?train(ing)?(\d+|[-_ .].*|val)?"


def _matches_pattern(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, name.strip(), re.IGNORECASE) is not None


def is_split_name(name: str) -> bool:
    return _matches_pattern(f"{TRAINING_PATTERN}|{HELD_OUT_PATTERN}", name)


def are_split_names(names: Collection[str]) -> bool:
    """Whether directories with these names divide a dataset into splits."""
    has_training_name = any(_matches_pattern("train|training", name) for name in names)
    return has_training_name or (bool(names) and all(map(is_split_name, names)))


def has_both_roles(names: Collection[str]) -> bool:
    """Whether `names` include that of a training split and that of a held-out split."""
    return len({_matches_pattern(TRAINING_PATTERN, name) for name in names if is_split_name(name)}) == 2


def is_held_out(splits: pd.Series) -> np.ndarray:
    """The mask of rows in a test or validation split."""
    names = [name for name in splits.dropna().unique() if _matches_pattern(HELD_OUT_PATTERN, name)]
    return splits.isin([name for name in names if not _matches_pattern(TRAINING_PATTERN, name)]).to_numpy(bool)


def is_training(samples: pd.DataFrame) -> np.ndarray:
    """The mask of rows that models are fitted on: those not held out, or all if no such row has a label."""
    mask = ~is_held_out(samples["split"])
    return mask if samples["label"][mask].notna().any() else np.ones_like(mask)


def classify_splits(splits: pd.Series) -> np.ndarray:
    """Each row's role: train, val or test."""
    is_test = splits.astype("str").str.contains("test|t10k", case=False, na=False)
    return np.where(is_held_out(splits), np.where(is_test, "test", "val"), "train")


def find_split_in_path(path: str) -> str | None:
    """The first word that names a split: in the file's name, or else in the innermost directory that has one."""
    words = (word for part in reversed(path.split("/")) for word in re.split(r"[-_.=]", part))
    return next(filter(is_split_name, words), None)


def find_file_splits(paths: Collection[str]) -> list[str | None]:
    """The split of each file. A name that several files share cannot tell them apart, so their directories do."""
    name_counts = Counter(map(posixpath.basename, paths))
    splits = []
    for path in paths:
        directory, name = posixpath.split(path)
        directory_split = find_split_in_path(directory) if name_counts[name] > 1 else None
        splits.append(directory_split or find_split_in_path(path))
    return splits


def find_split_directory(path: str) -> str | None:
    """The outermost directory of `path` that is named like a split."""
    return next(filter(is_split_name, path.split("/")[:-1]), None)
