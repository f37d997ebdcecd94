"""Reading an export back before it is committed, and comparing it with the rows that it must hold."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from misift.config import Source
from misift.data.content import Content, compute_content_id
from misift.data.dataset import Dataset
from misift.errors import DownloadError, InputError
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.location import Location, walk_files
from misift.formats.registry import FORMATS, read_location
from misift.schema.labels import UNLABELED_INDEX, format_labels, normalize_cell
from misift.schema.splits import classify_splits
from misift.storage.mounts import Entry, Mount
from misift.storage.remote import get_address, open_path

REGION_TOLERANCE = 1e-5
REMEDY = "nothing was written. Choose another --format"


class ManifestMount(Mount):
    """An export without images, as it will be once the user has put the images beside it."""

    def __init__(self, directory: Path, files: Content, image_rows: dict[str, int]) -> None:
        super().__init__("export")
        self.files = files
        self.image_rows = image_rows
        self.written = {path.relative_to(directory).as_posix(): path for path in walk_files(directory, Counter())}

    def list_entries(self) -> dict[str, Entry]:
        images = dict.fromkeys(self.image_rows, Entry(0))
        return images | {name: Entry(path.stat().st_size) for name, path in self.written.items()}

    def read(self, name: str) -> bytes:
        if name in self.written:
            return self.written[name].read_bytes()
        (item,) = self.files.select(np.array([self.image_rows[name]])).iter_items()
        return item if isinstance(item, bytes) else b""


def _read_back(request: WriteRequest, result: WriteResult) -> Dataset:
    directory = open_path(get_address(request.directory))  # an object store is listed again
    if request.transfer == "none" and result.image_rows:
        directory = ManifestMount(directory, request.dataset.files, result.image_rows).path
    source_format = FORMATS[request.dataset.layout["format"]].name
    source = Source(path="export", source_format=source_format, single_label=True, **result.options)
    read = result.read or read_location
    return read(Location(source, directory.absolute() / result.name, Counter()))


def _hash_items(dataset: Dataset, indices: np.ndarray) -> list[str]:
    items = dataset.files.select(indices).iter_items()
    if not dataset.has_images:  # formats differ in the precision in which they store the same values
        items = (np.asarray(item, np.float64) for item in items)
    return list(map(compute_content_id, items))


def _format_keys(ids: Iterable[str], labels: pd.Series) -> pd.DataFrame:
    text = format_labels(labels).replace(str(UNLABELED_INDEX), "")
    keys = text.map({label: normalize_cell(label) for label in text.unique()})
    return pd.DataFrame({"id": pd.array(list(ids), "str"), "label": keys.array})


def verify_export(request: WriteRequest, result: WriteResult) -> None:
    """Compare ids or content, labels, splits and regions. Raises `InputError` at the first difference."""
    dataset = request.dataset
    try:
        exported = _read_back(request, result)
    except DownloadError:
        raise
    except InputError as error:
        raise InputError(f"the export cannot be read back ({error}); {REMEDY}") from error
    expected = dataset.annotations.assign(label=request.labels).iloc[request.indices].reset_index(drop=True)
    actual = exported.annotations
    if result.ids is None:
        expected_keys = _format_keys(_hash_items(dataset, request.indices), expected["label"])
        actual_keys = _format_keys(_hash_items(exported, np.arange(len(actual))), actual["label"])
    else:
        expected_keys = _format_keys(result.ids, expected["label"])
        actual_keys = _format_keys(actual["id"], actual["label"])

    # Among identical rows, those of one split are paired.
    splits = expected["split"] if result.splits is None else pd.Series(result.splits, dtype="str")
    for keys, row_splits in (expected_keys, splits), (actual_keys, actual["split"]):
        keys["role"] = classify_splits(row_splits)
        keys["occurrence"] = keys.sort_values("role", kind="stable").groupby(["id", "label"]).cumcount()
    pairs = expected_keys.merge(actual_keys.reset_index(), "left", ["id", "label", "occurrence"])

    def require_none(is_different: pd.Series | np.ndarray, difference: str) -> None:
        if is_different.any():
            row = expected[np.asarray(is_different)].iloc[0]
            raise InputError(
                f"{is_different.sum():,} samples would be read from the export {difference}, such as {row['id']} with "
                f"the label {row['label']!r}; {REMEDY}"
            )

    require_none(pairs["index"].isna(), "under another label, or not at all")
    require_none(splits.notna() & (pairs["role_x"] != pairs["role_y"]), "in another split")
    tolerances = REGION_TOLERANCE + np.asarray(0 if result.tolerances is None else result.tolerances)
    require_none(dataset.kind.find_moved(expected, actual.iloc[pairs["index"]], tolerances), "with another region")
    if len(actual) > len(expected):
        raise InputError(f"the export would hold {len(actual):,} samples instead of {len(expected):,}; {REMEDY}")
