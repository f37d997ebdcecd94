"""The cleaned dataset: which samples it holds, under which labels, and the list of the others."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from misift.config import ExportConfig
from misift.data.dataset import Dataset, Missing
from misift.errors import InputError
from misift.formats.boxes.annotations import BOX_FORMATS
from misift.formats.conversion import convert_dataset
from misift.formats.location import LEFT_OUT_FILE, list_file_addresses
from misift.formats.registry import WRITERS
from misift.results.spreadsheets import write_spreadsheet
from misift.schema.samples import FLAGGED_VERDICTS, has_issue, select_samples
from misift.schema.splits import is_held_out
from misift.storage.remote import is_remote, open_path, write_directory

MIN_RELABEL_PROBABILITY = 0.9
MANIFEST_FORMATS = ("csv", "jsonl", "xlsx")


@dataclass(frozen=True)
class ExportCounts:
    kept: int
    relabelled: int  # of those kept
    left_out: int


def export_dataset(
    dataset: Dataset, table: pd.DataFrame, destination: Path | str, config: ExportConfig
) -> ExportCounts:
    """`table` is the result of `apply_decisions` for `dataset`."""
    is_reviewed, held_out = table["reviewed"] != "", is_held_out(table["split"])
    is_changeable = ~is_reviewed & (config.all_splits | ~held_out)
    keep = table["keep"] & ~(is_changeable & held_out & table["verdict"].isin(FLAGGED_VERDICTS))
    is_relabeled = table["is_relabeled"].copy()
    if config.relabel:
        is_redundant = has_issue(table, "leak", "duplicate", "doubled_box")
        is_confident = is_changeable & ~keep & ~is_redundant & table["verdict"].isin(["mislabeled", "unlabeled"])
        is_confident &= table["p_suggested"] >= MIN_RELABEL_PROBABILITY
        # A corrected copy must not return beside an identical one. The groups of boxes are those of whole images.
        groups = table["duplicate_group"].mask(has_issue(table, "near_duplicate") | dataset.has_boxes)
        has_exported_copy = groups.isin(groups[keep | is_relabeled].dropna()) | groups.where(is_confident).duplicated()
        is_relabeled |= is_confident & (groups.isna() | ~has_exported_copy)
    is_relabeled &= table["suggested_label"].notna()
    keep |= is_relabeled
    unverified = np.flatnonzero(keep & ((table["verdict"] == "unreadable") | is_reviewed))
    keep.iloc[unverified] = np.array(
        [not isinstance(item, Missing) for item in dataset.get_stored().content.select(unverified).iter_items()], bool
    )
    labels, suggestions = table["label"], table["suggested_label"]
    if is_relabeled.any():
        dtype = labels.dtype if labels.dtype == suggestions.dtype else "str"
        labels = labels.astype(dtype).mask(is_relabeled, suggestions.astype(dtype))
    with write_directory(open_path(destination)) as directory:
        _write_samples(dataset, np.flatnonzero(keep), labels, directory, config)
        left_out = table.loc[~keep, ["id", "label", "split", "verdict", "reason", "content_id"]]
        write_spreadsheet(left_out, directory / LEFT_OUT_FILE)  # last, so that it marks a remote export as complete
    keep = keep[select_samples(table).index]
    return ExportCounts(int(keep.sum()), int((is_relabeled & keep).sum()), int((~keep).sum()))


def _write_samples(
    dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path, config: ExportConfig
) -> None:
    addresses = list_file_addresses(dataset.get_stored()) if config.link or config.manifest_only else None
    name = config.format or dataset.layout["format"]
    if config.manifest_only and name not in BOX_FORMATS:
        if addresses is None or dataset.has_boxes:  # nothing to refer to but the samples' ids
            samples = dataset.samples[["id", "label", "split", "content_id"]].assign(label=labels)
            return write_spreadsheet(samples.iloc[indices], directory / "manifest.csv")
        name = name if name in MANIFEST_FORMATS else "csv"
    converted = convert_dataset(dataset, labels, name)
    if config.link:
        has_files = converted.has_boxes or converted.layout.get("paths") or name == "folders"
        if (
            not has_files
            or list_file_addresses(converted.get_stored()) is None
            or any(map(is_remote, [directory, *(addresses or ())]))
        ):
            raise InputError(
                "--link needs a run on local image files, and a local export that has image files; omit it"
            )
    transfer = "link" if config.link else "none" if config.manifest_only else "copy"
    return WRITERS[converted.layout["format"]](
        replace(converted, layout=converted.layout | {"transfer": transfer}), indices, labels, directory
    )
