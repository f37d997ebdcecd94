"""The kinds of annotation."""

from collections.abc import Iterable

import pandas as pd

from misift.data.kind import AnnotationKind
from misift.kinds.boxes.kind import BOXES
from misift.kinds.class_labels.kind import CLASS_LABELS

KINDS: tuple[AnnotationKind, ...] = (
    BOXES,
    CLASS_LABELS,
)


def get_kind(name: str) -> AnnotationKind:
    return next(kind for kind in KINDS if kind.name == name)


def find_kind(columns: Iterable[str]) -> AnnotationKind:
    """The first of `KINDS` whose output columns are among the `columns` of a table."""
    names = set(columns)
    return next(kind for kind in KINDS if names.issuperset(kind.output_columns))


def select_samples(table: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that stand for an image alone."""
    return table[find_kind(table).find_samples(table)]
