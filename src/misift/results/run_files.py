"""The files in a run's output directory."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from misift.data.stages import Embeddings
from misift.errors import InputError
from misift.formats.text import normalize_column_name, read_delimited
from misift.kinds.registry import find_kind, select_samples
from misift.results.review_queue import list_open_issues
from misift.results.spreadsheets import write_spreadsheet
from misift.results.summary import FORMAT_VERSION
from misift.schema.samples import OUTPUT_COLUMNS
from misift.system.files import read_json, require_empty_directory, write_atomically, write_json
from misift.system.hashing import hash_file

REPORT_FILE = "report.html"
EMBEDDINGS_FILE = "embeddings.npy"
DECISIONS_FILE = "decisions.parquet"
ISSUES_FILE = "issues.csv"
EMPTY_IMAGES_FILE = "empty_images.parquet"  # the rows that stand for an image without annotations
RUN_FILES = (EMPTY_IMAGES_FILE, ISSUES_FILE, REPORT_FILE, "samples.parquet", "summary.json")


def write_table(table: pd.DataFrame, path: Path) -> None:
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    pq.write_table(arrow.replace_schema_metadata({**arrow.schema.metadata, "misift_format": str(FORMAT_VERSION)}), path)


def _write_issues(table: pd.DataFrame, columns: list[str], path: Path) -> None:
    leading_columns = ["id", "verdict", "label", "suggested_label", "decision", "new_label", "p_mislabeled", "reason"]
    other_columns = [
        name for name in columns if name not in (*leading_columns, "content_id", "image_content_id", "reviewed")
    ]
    issues = list_open_issues(table).assign(decision="", new_label="")
    write_spreadsheet(issues[[*leading_columns, *other_columns, "content_id"]], path)


def write_run_files(directory: Path, table: pd.DataFrame, summary: dict[str, Any], report_path: Path) -> None:
    optional_columns = [name for name in ("group", "change", "reviewed") if name in table]
    if table["name_log_odds"].notna().any():
        optional_columns.append("name_log_odds")
    columns = [*OUTPUT_COLUMNS, *optional_columns, *find_kind(table).output_columns]
    samples = select_samples(table)
    write_table(samples[columns], directory / "samples.parquet")
    if len(samples) < len(table):
        write_table(table.drop(index=samples.index)[columns], directory / EMPTY_IMAGES_FILE)
    _write_issues(table, columns, directory / ISSUES_FILE)
    write_json(directory / "summary.json", summary | {"issues_digest": hash_file(directory / ISSUES_FILE)})
    shutil.copyfile(report_path, directory / REPORT_FILE)


def has_typed_decisions(directory: Path) -> bool:
    """Whether a person has filled in decisions in the issues.csv of a run or a version."""
    issues_path = directory / ISSUES_FILE
    summary_path = directory / "summary.json"
    if not issues_path.is_file():
        return False
    if summary_path.is_file() and read_json(summary_path).get("issues_digest") == hash_file(issues_path):
        return False
    issues, _ = read_delimited(issues_path, ["decision"])
    cells = issues.rename(columns=normalize_column_name).filter(["decision", "newlabel"])
    return bool((cells != "").any(axis=None))


def write_run(
    directory: Path, table: pd.DataFrame, summary: dict[str, Any], report_path: Path, embeddings: Embeddings | None
) -> None:
    """Write the output of `clean` atomically. An earlier run is replaced only once the new one is on disk."""

    def remove_optional_files() -> None:
        validate_output_directory(directory)
        for name in EMBEDDINGS_FILE, EMPTY_IMAGES_FILE:
            (directory / name).unlink(missing_ok=True)

    with write_atomically(directory, remove_optional_files) as staging_path:
        staging_path.mkdir()
        write_run_files(staging_path, table, summary | {"has_embeddings": embeddings is not None}, report_path)
        if embeddings is not None:
            np.save(staging_path / EMBEDDINGS_FILE, embeddings.values[: len(select_samples(table))])


def read_run(directory: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    if not (directory / "summary.json").is_file() or not _is_run(directory):
        raise InputError(f"{directory} is not the output of misift clean, nor a store")
    summary = read_json(directory / "summary.json")
    if summary["misift_format"] > FORMAT_VERSION:
        raise InputError(f"{directory} has format {summary['misift_format']}, from a newer misift; upgrade misift")
    paths = [directory / "samples.parquet", *directory.glob(EMPTY_IMAGES_FILE)]
    return pd.concat(map(pd.read_parquet, paths), ignore_index=True), summary


def _is_run(directory: Path) -> bool:
    try:
        return b"misift_format" in (pq.read_schema(directory / "samples.parquet").metadata or {})
    except OSError, pa.ArrowException:
        return False


def validate_output_directory(directory: Path) -> None:
    """Require a new or empty directory, or an earlier run without other files or decisions in its issues.csv."""
    summary_path = directory / "summary.json"
    replaceable = [*RUN_FILES, DECISIONS_FILE] if _is_run(directory) else []
    if replaceable and summary_path.is_file() and read_json(summary_path).get("has_embeddings"):
        replaceable.append(EMBEDDINGS_FILE)
    require_empty_directory(directory, replaceable)
    if has_typed_decisions(directory):
        raise InputError(
            f"{directory / ISSUES_FILE} holds decisions that a new run would overwrite; record them with misift review "
            "and delete the file, or name another directory"
        )
