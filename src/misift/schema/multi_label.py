"""Recognizing multi-label data, which would otherwise be audited as one class per combination or per row."""

import re
from collections import Counter
from itertools import chain

import pandas as pd

from misift.errors import InputError

SEPARATORS = (";", "|", ",", "+", " ")
MIN_REPEATED_FRACTION = 0.01  # of the images; fewer that are listed under several labels are label conflicts
REMEDY = "misift does not audit multi-label data. If each sample has one class, pass --single-label"


def _find_combination(names: list[str], separator: str) -> str | None:
    """A label that combines others. A name such as `tench, Tinca tinca` has parts that occur nowhere else."""
    parts_by_name = {name: {part.strip() for part in name.split(separator)} - {""} for name in names}
    if separator in " +":  # ordinary names hold these, so each part must be a label of its own
        known_parts = set(names)
    else:
        counts = Counter(part for parts in parts_by_name.values() for part in parts)
        known_parts = {part for part, name_count in counts.items() if name_count > 1}
    combinations = [name for name, parts in parts_by_name.items() if len(parts) > 1 and parts <= known_parts]
    min_combination_count = 2 if separator == " " else 1
    return combinations[0] if len(combinations) >= min_combination_count else None


def require_single_labels(annotations: pd.DataFrame, source_name: str) -> None:
    labels = annotations["label"]
    names = sorted(labels.dropna().unique()) if labels.dtype == "str" else []
    lists = (name for name in names if re.fullmatch(r"""\[\s*(['"].*['"]|\d+)\s*,.*\]""", name))
    combinations = (_find_combination(names, separator) for separator in SEPARATORS)
    combination = next(filter(None, chain(lists, combinations)), None)
    if combination:
        raise InputError(f"{source_name}: the label {combination!r} combines several classes; {REMEDY}")

    # Ids may restart in each split.
    repeated = annotations[annotations.duplicated(["id", "split"], keep=False)]
    label_counts = repeated.groupby(["id", "split"], dropna=False)["label"].nunique()
    ids = label_counts.index.get_level_values("id")[label_counts > 1]
    if len(ids) > max(1, MIN_REPEATED_FRACTION * len(annotations)):
        raise InputError(
            f"{source_name}: {len(ids):,} samples, such as {ids[0]}, have several rows with different labels; {REMEDY}"
        )
