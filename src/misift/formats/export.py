"""Writing a subset of a dataset in any format."""

from pathlib import Path

import numpy as np
import pandas as pd

from misift.config import ExportConfig
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.base import Transfer, WriteRequest
from misift.formats.conversion import convert_dataset
from misift.formats.output_files import list_file_addresses
from misift.formats.registry import FORMATS
from misift.formats.verification import verify_export
from misift.storage.remote import is_remote

MANIFEST_FORMATS = ("csv", "jsonl", "xlsx")


def can_refer_to_files(dataset: Dataset, format_name: str) -> bool:
    """Whether an export in `format_name` can name the samples' image files instead of holding them."""
    if FORMATS[format_name].kind.has_regions:
        return True
    return not dataset.kind.has_regions and list_file_addresses(dataset.files) is not None


def _require_linkable(dataset: Dataset, directory: Path) -> None:
    layout = dataset.layout
    has_image_files = dataset.kind.has_regions or layout.get("paths") or layout["format"] == "folders"
    addresses = list_file_addresses(dataset.files)
    if not has_image_files or addresses is None or any(map(is_remote, [directory, *addresses])):
        raise InputError("--link needs a run on local image files, and a local export that has image files; omit it")


def write_verified(
    dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path, config: ExportConfig
) -> None:
    """Write the annotations at `indices` under `labels`, and raise unless they read back as they were written."""
    name = config.format or dataset.layout["format"]
    if config.manifest_only and not FORMATS[name].kind.has_regions and name not in MANIFEST_FORMATS:
        name = "csv"
    converted = convert_dataset(dataset, labels, name, FORMATS[name].kind)
    if config.link:
        _require_linkable(converted, directory)
    transfer: Transfer = "copy"
    if config.link:
        transfer = "link"
    elif config.manifest_only:
        transfer = "none"
    request = WriteRequest(converted, indices, labels, directory, transfer)
    result = FORMATS[converted.layout["format"]].write(request)
    if len(indices):
        verify_export(request, result)
