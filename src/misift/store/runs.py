"""A finished audit together with its samples: the output of `clean`, a store, or one of a store's versions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from misift.config import ColumnConfig, EncoderConfig, ExportConfig, ReadConfig, Source
from misift.data.dataset import Dataset
from misift.errors import InputError, redact_credentials
from misift.formats.registry import open_source
from misift.formats.revisions import fetch_revision
from misift.results.decision_file import DecisionFile, read_typed_decisions, require_agreement
from misift.results.decisions import apply_decisions, build_decision_table, match_keys, read_decisions
from misift.results.export import ExportCounts, export_dataset
from misift.results.run_files import read_run
from misift.schema.labels import UNLABELED_INDEX, format_labels
from misift.storage.dvc import create_checkout_directory
from misift.storage.remote import open_path
from misift.store.migrations import IMPLICIT_READ_OPTIONS, migrate_table
from misift.store.repository import INDEX_FILE, Store, describe_history
from misift.system.files import require_empty_directory, require_outside


@dataclass(frozen=True)
class Run:
    dataset: Dataset
    table: pd.DataFrame  # before decisions
    summary: dict[str, Any]
    decision_file: DecisionFile
    source_paths: Sequence[Path | str]  # no output may be inside them
    store: Store | None = None

    def read_decisions(self) -> pd.DataFrame:
        return self.decision_file.read()

    @property
    def protected_classes(self) -> list[str] | None:
        return self.summary["settings"].get("protect")

    def read_typed_decisions(self) -> pd.DataFrame:
        if self.store:
            return self.store.read_typed_decisions()
        return read_typed_decisions(self.decision_file.directory, lambda: self.table)

    def import_typed_decisions(self) -> None:
        self.decision_file.import_typed(self.read_typed_decisions())

    def apply_all_decisions(self, path: Path | None = None) -> pd.DataFrame:
        """The verdicts after the recorded decisions and those typed into issues.csv. The file `path` overrides both."""
        recorded = self.read_decisions()
        overrides = read_decisions(path, [self.table]) if path else build_decision_table()
        typed = self.read_typed_decisions()
        typed = typed[~match_keys(typed, overrides)]
        return apply_decisions(self.table, recorded, require_agreement(typed, recorded), overrides)

    def require_outside_source(self, destination: Path | str) -> None:
        for path in self.source_paths:
            require_outside(destination, path)

    def record_decisions(self, path: Path) -> pd.DataFrame:
        directory = self.store.get_directory(self.summary["version"]) if self.store else self.decision_file.directory
        return record_decisions(directory, path)


def describe_run(source: Source, config: EncoderConfig) -> dict[str, Any]:
    """The entries of summary.json from which the samples can be read and embedded again."""
    description = source.model_dump(mode="json", include={"path", "rev", "root"})
    description["columns"] = {name.removesuffix("_column"): value for name, value in source.select(ColumnConfig)}
    description["options"] = source.select(ReadConfig).model_dump(exclude=set(ColumnConfig.model_fields))
    return {"source": description, "encoder_settings": config.select(EncoderConfig).model_dump()}


def _restore_source(description: dict[str, Any], path: Path | str | None) -> Source:
    """Invert `describe_run`. `path` overrides the recorded one."""
    columns = {f"{name}_column": value for name, value in description["columns"].items()}
    options = description.get("options", IMPLICIT_READ_OPTIONS)
    return Source(
        path=path or description["path"], rev=description["rev"], root=description["root"], **columns, **options
    )


def _find_store(directory: Path) -> tuple[Store | None, str | None]:
    """The store at `directory`, or the store and the name of the version whose directory it is."""
    resolved = directory.resolve()
    store_path = resolved.parent.parent
    if resolved.parent.name == "versions" and (store_path / INDEX_FILE).exists():
        return Store.open(store_path), resolved.name
    if (directory / INDEX_FILE).exists():
        return Store.open(directory), None
    return None, None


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

    With `prefer_rejected`, a store's default version is the one that awaits review. Without `verify`, each image
    file is compared with the audited one only when it is read.
    """
    store, named_version = _find_store(directory)
    if store:
        pending = store.get_pending_version() if prefer_rejected else None
        name = store.get_version(named_version or version or pending)["name"]
        summary = store.read_summary(name) | {"history": describe_history(store.versions)}
        decision_file = DecisionFile(store.path)
        yield Run(store.read_dataset(name), store.read_state(name), summary, decision_file, [store.path], store)
        return
    table, summary = read_run(directory)
    if version:
        raise InputError(f"{directory} is the output of misift clean and has no versions; omit --version")
    source = _restore_source(summary["source"], source_path)
    if not source.rev and isinstance(source.path, Path) and not source.path.exists():
        raise InputError(f"the audited source {source.path} does not exist; if it has moved, name it with --source")
    with create_checkout_directory() as checkout_directory:
        dataset = open_source(fetch_revision(source, checkout_directory), None if verify else table)
        _require_unchanged(dataset, table, source.path)
        unlisted_columns = dataset.annotations.columns.difference(table.columns)
        table = migrate_table(table).join(dataset.annotations[unlisted_columns])
        source_paths = [source.path, dataset.root] if dataset.root else [source.path]
        yield Run(dataset, table, summary, DecisionFile(directory), source_paths)


def _format_identities(table: pd.DataFrame) -> pd.DataFrame:
    text = table[["id", "content_id", "split", "label"]].apply(format_labels)
    return text.replace({"label": {str(UNLABELED_INDEX): ""}}).assign(id=text["id"].map(redact_credentials))


def _require_unchanged(dataset: Dataset, table: pd.DataFrame, path: Path | str) -> None:
    current = _format_identities(dataset.annotations)
    audited = _format_identities(table)
    if not current.equals(audited):
        ids = pd.concat([current, audited]).drop_duplicates(keep=False)["id"].unique()
        detail = f"{len(ids):,} samples differ, such as {ids[0]}" if len(ids) else "its rows have moved"
        raise InputError(
            f"{path} has changed since the audit, or an earlier release misread it ({detail}); run misift clean again"
        )


def export_run(directory: Path, destination: Path | str, config: ExportConfig) -> ExportCounts:
    require_outside(destination, directory)
    require_empty_directory(open_path(destination))
    with open_run(directory, config.version, config.source) as run:
        name = run.summary.get("version")
        if run.store and not run.store.get_version(name)["accepted"]:
            raise InputError(f"version {name} was rejected or withdrawn; to export it, first run misift accept")
        run.require_outside_source(destination)
        table = run.apply_all_decisions(config.decisions)
        return export_dataset(run.dataset, table, destination, config, run.protected_classes)
