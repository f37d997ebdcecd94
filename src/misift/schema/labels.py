"""Label parsing. Labels keep their spelling, and blanks are missing values."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from misift.errors import InputError

MAX_CLASSES = 50_000
UNLABELED_INDEX = -1  # the convention of Hugging Face, torchvision and scikit-learn


def parse_labels(values: Any) -> pd.Series:
    """One label per row: nullable integers if all are whole numbers, otherwise as given."""
    if not isinstance(values, pd.Series | list | tuple):
        values = np.asarray(values)
        values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
        is_binary_matrix = values.ndim == 2 and values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all()
        if is_binary_matrix and (values.sum(axis=1) <= 1).all():  # one-hot rows
            return pd.Series(values.argmax(axis=1), dtype="Int64").where(values.any(axis=1))
        if values.ndim != 1:
            raise InputError(f"labels must hold one class per sample, not an array of shape {values.shape}")
    labels = pd.Series(pd.Series(values).astype(object).to_numpy(), dtype=object)
    kind = pd.api.types.infer_dtype(labels)
    if kind == "bytes":
        return parse_labels(labels.str.decode("utf-8"))
    if kind in {"integer", "floating", "mixed-integer-float"}:
        return labels.astype("Int64" if (labels.dropna() % 1 == 0).all() else "Float64")
    if kind == "boolean":
        return labels.astype("boolean")
    if kind.startswith("mixed") and not labels.map(pd.api.types.is_scalar).all():
        raise InputError("labels must hold one class per sample, not lists; misift does not audit multi-label data")
    labels = labels.astype("str")
    return labels.where(labels.str.strip() != "")


def mask_unlabeled_index(labels: pd.Series, sign_codes: Collection[int] = (-1, 0, 1)) -> pd.Series:
    """Treat -1 as missing among class indices. It is a class beside other negative labels, or within `sign_codes`."""
    if labels.dtype != "Int64" or (labels < UNLABELED_INDEX).any() or labels.dropna().isin(sign_codes).all():
        return labels
    return labels.mask(labels.isin([UNLABELED_INDEX]))


def format_labels(labels: pd.Series) -> pd.Series:
    """Labels as text, and empty where missing: the form in which they are compared across files."""
    return labels.astype("str").fillna("")


def cast_labels(text: pd.Series, reference: pd.Series) -> pd.Series:
    """Invert `format_labels`: convert to the dtype of `reference` if all values fit it."""
    text = text.where(text != "")
    values = {str(label): label for label in reference.dropna().unique()}
    if reference.dtype == "Int64":
        values = {label: int(label) for label in text.dropna().unique() if label.removeprefix("-").isdecimal()}
    codes, names = pd.factorize(text)
    if not set(names) <= set(values):
        return text
    categories = pd.array([*map(values.get, names), None], reference.dtype)  # the code -1 selects None
    return pd.Series(categories.take(codes), text.index)


def parse_integer_labels(labels: pd.Series) -> pd.Series:
    """Convert text labels to integers if that is lossless: 7 but not 007."""
    present = labels.dropna()
    are_integers = len(present) > 0 and present.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
    return labels.astype("Int64") if are_integers else labels


def normalize_spelling(label: str) -> str:
    """The key that spellings of one label share. Single letters keep their case, as in handwriting datasets."""
    label = unicodedata.normalize("NFC", label.strip())
    return label if len(label) == 1 else label.casefold()


def merge_spellings(labels: pd.Series) -> tuple[pd.Series, dict[str, list[str]]]:
    """Replace each label by its most frequent spelling. Also returns the replaced spellings per label."""
    if not pd.api.types.is_string_dtype(labels):
        return labels, {}
    counts = labels.value_counts()
    groups: dict[str, list[str]] = {}
    for spelling in sorted(counts.index, key=lambda text: (text != text.strip(), -counts[text], text)):
        groups.setdefault(normalize_spelling(spelling), []).append(spelling)
    merged = {group[0]: group[1:] for group in groups.values() if len(group) > 1}
    replacements = {variant: label for label, variants in merged.items() for variant in variants}
    if replacements:
        labels = labels.map(replacements).fillna(labels).astype("str")
    return labels, merged


def disambiguate_class_names(names: Sequence[str]) -> list[str]:
    """Append the class index to repeated names: ImageNet has two classes named crane."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]


def validate_classes(labels: pd.Series, *, has_images: bool) -> None:
    """Reject labels that cannot be audited without a store's history. Images are checked even without labels."""
    class_count = labels.nunique()
    label_count = labels.count()
    if class_count < 2 and not has_images:
        found = f"only {labels.dropna().iloc[0]!s}" if class_count else "no labels"
        raise InputError(f"at least two classes are needed to score labels (found: {found})")
    if label_count >= 20 and class_count > 0.9 * label_count:
        raise InputError(
            f"{class_count:,} of {label_count:,} labels are distinct, so they are probably ids; name the class "
            "column with --label-column"
        )
    if class_count > MAX_CLASSES:
        raise InputError(f"the limit is {MAX_CLASSES:,} classes (found: {class_count:,}); audit the dataset in parts")


def normalize_cell(text: str) -> str:
    """The key that a value shares with a spreadsheet's rewriting of it: 007, 7 and 7.0, or true and TRUE."""
    try:
        return repr(float(text))
    except ValueError:
        return normalize_spelling(text)
