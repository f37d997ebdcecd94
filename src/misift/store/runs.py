"""A finished audit together with its samples: the output of `clean`, a store, or one of a store's versions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from misift.config import ColumnConfig, EncoderConfig, ExportConfig, Source
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.registry import open_source
from misift.formats.revisions import fetch_revision
from misift.results.decision_file import DecisionFile
from misift.results.decisions import apply_decisions, read_decisions
from misift.results.export import ExportCounts, export_dataset
from misift.results.run_files import read_run
from misift.schema.labels import UNLABELED_INDEX, format_labels
from misift.storage.dvc import create_checkout_directory
from misift.storage.remote import open_path
from misift.store.migrations import migrate_table
from misift.store.repository import INDEX_FILE, Store, describe_history
from misift.system.files import require_empty_directory, require_outside


@dataclass(frozen=True)
class Run:
    dataset: Dataset
    table: pd.DataFrame  # before decisions
    summary: dict[str, Any]
    decision_file: DecisionFile
    source_path: Path | str
    store: Store | None = None

    def read_decisions(self) -> pd.DataFrame:
        return self.decision_file.read()

    def record_decisions(self, path: Path) -> pd.DataFrame:
        return record_decisions(
            self.store.get_directory(self.summary["version"]) if self.store else self.decision_file.directory, path
        )


def describe_run(source: Source, config: EncoderConfig) -> dict[str, Any]:
    """The entries of summary.json from which the samples can be read and embedded again."""
    columns = {name.removesuffix("_column"): value for name, value in source.select(ColumnConfig)}
    return {
        "source": source.model_dump(mode="json", include={"path", "rev", "root"}) | {"columns": columns},
        "encoder_settings": config.select(EncoderConfig).model_dump(),
    }


def _find_store(directory: Path) -> tuple[Store | None, str | None]:
    """The store at `directory`, or the store and the name of the version whose directory it is."""
    if (parent := directory.resolve().parent).name == "versions" and (parent.parent / INDEX_FILE).exists():
        return Store.open(parent.parent), directory.resolve().name
    return (Store.open(directory) if (directory / INDEX_FILE).exists() else None), None


def record_decisions(directory: Path, path: Path) -> pd.DataFrame:
    """Merge the decisions in the file `path` into those of a run or a store, and return them."""
    store, version = _find_store(directory)
    if store:
        return store.record_decisions(path, version=version)
    decisions = read_decisions(path, [read_run(directory)[0]])
    DecisionFile(directory).merge(decisions)
    return decisions


@contextmanager
def open_run(
    directory: Path,
    version: str | None = None,
    source_path: Path | str | None = None,
    *,
    prefer_rejected: bool = False,
    verify: bool = True,
) -> Iterator[Run]:
    """`source_path` overrides the recorded path of the source of a `clean` run.

    With `prefer_rejected`, a store's default version is the one that awaits review. Without `verify`, each sample's
    content is compared with the audited one only when it is read.
    """
    store, named_version = _find_store(directory)
    if store:
        pending = store.get_pending_version() if prefer_rejected else None
        name = store.get_version(named_version or version or pending)["name"]
        summary = store.read_summary(name) | {"history": describe_history(store.versions)}
        yield Run(
            store.read_dataset(name), store.read_state(name), summary, DecisionFile(store.path), store.path, store
        )
        return
    table, summary = read_run(directory)
    if version:
        raise InputError(f"{directory} is the output of misift clean and has no versions; omit --version")
    recorded = summary["source"]
    columns = {f"{name}_column": value for name, value in recorded["columns"].items()}
    source = Source(path=source_path or recorded["path"], rev=recorded["rev"], root=recorded["root"], **columns)
    if not source.rev and isinstance(source.path, Path) and not source.path.exists():
        raise InputError(f"the audited source {source.path} does not exist; if it has moved, name it with --source")
    with create_checkout_directory() as checkout_directory:
        dataset = open_source(fetch_revision(source, checkout_directory), None if verify else table)
        _require_unchanged(dataset, table, source.path)
        yield Run(dataset, migrate_table(table), summary, DecisionFile(directory), source.path)


def _require_unchanged(dataset: Dataset, table: pd.DataFrame, path: Path | str) -> None:
    current, audited = (
        rows[["id", "content_id", "split", "label"]].apply(format_labels).replace({"label": {str(UNLABELED_INDEX): ""}})
        for rows in (dataset.samples, table)
    )
    if not current.equals(audited):
        ids = pd.concat([current, audited]).drop_duplicates(keep=False)["id"].unique()
        detail = f"{len(ids):,} samples differ, such as {ids[0]}" if len(ids) else "its rows have moved"
        raise InputError(f"{path} has changed since the audit ({detail}); run misift clean again")


def export_run(directory: Path, destination: Path | str, config: ExportConfig) -> ExportCounts:
    require_outside(destination, directory)
    require_empty_directory(open_path(destination))
    with open_run(directory, config.version, config.source) as run:
        if run.store and not run.store.get_version(name := run.summary["version"])["accepted"]:
            raise InputError(f"version {name} was rejected or withdrawn; to export it, first run misift accept")
        require_outside(destination, run.source_path)
        extra_decisions = [read_decisions(config.decisions, [run.table])] if config.decisions else []
        table = apply_decisions(run.table, run.read_decisions(), *extra_decisions)
        return export_dataset(run.dataset, table, destination, config)
