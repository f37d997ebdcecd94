"""The cleaned dataset, and the list of the samples that it leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from misift.config import ExportConfig
from misift.data.dataset import Dataset
from misift.formats.export import can_refer_to_files, write_verified
from misift.formats.location import LEFT_OUT_FILE
from misift.formats.registry import FORMATS
from misift.results.export_plan import count_exported, plan_export
from misift.results.spreadsheets import write_spreadsheet
from misift.storage.remote import open_path, write_directory

LEFT_OUT_COLUMNS = ["id", "label", "split", "verdict", "reason", "content_id"]


@dataclass(frozen=True)
class ExportCounts:
    kept: int
    relabelled: int  # of those kept
    left_out: int
    notes: tuple[str, ...] = ()  # consequences that the user must be told


def _select_labels(table: pd.DataFrame, is_relabeled: pd.Series) -> pd.Series:
    labels = table["label"]
    if not is_relabeled.any():
        return labels
    suggestions = table["suggested_label"]
    dtype = labels.dtype if labels.dtype == suggestions.dtype else "str"
    return labels.astype(dtype).mask(is_relabeled, suggestions.astype(dtype))


def export_dataset(
    dataset: Dataset, table: pd.DataFrame, destination: Path | str, config: ExportConfig, protect: Sequence[str] | None
) -> ExportCounts:
    """`table` is the result of `apply_decisions` for `dataset`."""
    plan = plan_export(table, protect=protect, relabel=config.relabel, all_splits=config.all_splits)
    format_name = config.format or dataset.layout["format"]
    if not FORMATS[format_name].has_ignored_regions:
        is_ignored = dataset.kind.find_ignored(dataset.annotations)
        plan = plan.exclude_rows(is_ignored, f"the format {format_name} cannot mark a region as ignored")
    labels = _select_labels(table, plan.is_relabeled)
    left_out = table.assign(reason=plan.reasons).loc[~plan.is_exported, LEFT_OUT_COLUMNS]
    indices = np.flatnonzero(plan.is_exported)
    with write_directory(open_path(destination)) as directory:
        if config.manifest_only and not can_refer_to_files(dataset, format_name):
            rows = dataset.annotations[["id", "label", "split", "content_id"]].assign(label=labels)
            write_spreadsheet(rows.iloc[indices], directory / "manifest.csv")
        else:
            write_verified(dataset, indices, labels, directory, config)
        write_spreadsheet(left_out, directory / LEFT_OUT_FILE)  # last, so that it marks a remote export as complete
    kept_count = count_exported(table, plan)
    left_out_count = int(dataset.kind.find_samples(table).sum()) - kept_count
    return ExportCounts(kept_count, int(plan.is_relabeled.sum()), left_out_count, plan.notes)
