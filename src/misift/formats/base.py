"""The interface of a format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from misift.config import SourceFormat
from misift.data.dataset import Dataset
from misift.data.kind import AnnotationKind
from misift.formats.location import Location

type Transfer = Literal["copy", "link", "none"]


@dataclass(frozen=True)
class WriteRequest:
    dataset: Dataset
    indices: np.ndarray  # the annotations to write
    labels: pd.Series  # of all annotations
    directory: Path
    transfer: Transfer = "copy"  # of image files


@dataclass(frozen=True)
class WriteResult:
    """How an export is read back, and what that must give. Sequences have one entry per written annotation."""

    name: str = "."  # the file or directory to read, relative to the export
    options: dict[str, Any] = field(default_factory=dict)  # of `ReadConfig`
    read: Callable[[Location], Dataset] | None = None  # if the format's reader would have to guess
    ids: Sequence[str] | None = None  # None if the samples are no files, and are recognized by their content
    splits: Sequence[str | None] | None = None  # if the format cannot hold them as they were
    tolerances: Sequence[float] | None = None  # the rounding of regions, as a fraction of the image's size
    image_rows: dict[str, int] = field(
        default_factory=dict
    )  # per image file of an annotation format, a row that has it


@dataclass(frozen=True)
class Format:
    name: SourceFormat
    kind: AnnotationKind
    layouts: tuple[str, ...]  # the values of `layout["format"]` that `write` takes
    read: Callable[[Location], Dataset | None]  # None if the location is in another format
    write: Callable[[WriteRequest], WriteResult]
    find_annotations: Callable[[Location], Path | None] = lambda location: None  # a file that shows this format
    has_ignored_regions: bool = False
