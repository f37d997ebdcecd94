"""Change a store. These tasks have side effects, so none is cached."""

from pathlib import Path

from prefect import task

from misift.config import ExportConfig
from misift.errors import InputError
from misift.orchestration.options import RETRY_DOWNLOADS, UNCACHED
from misift.results.export import ExportCounts
from misift.store import dvc_stage, inbox, incremental, ingestion, overrides
from misift.store.repository import Store
from misift.store.runs import export_run

stage_version = task(**UNCACHED, **RETRY_DOWNLOADS)(ingestion.stage_version)
plan_version_scoring = task(**UNCACHED)(incremental.plan_version_scoring)
evaluate_gate = task(**UNCACHED)(ingestion.evaluate_gate)
commit_version = task(**UNCACHED)(ingestion.commit_version)
override_gate = task(**UNCACHED)(overrides.override_gate)
replace_summary = task(**UNCACHED)(overrides.replace_summary)
pin_encoder = task(**UNCACHED)(ingestion.pin_encoder)
import_typed_decisions = task(**UNCACHED)(Store.import_typed_decisions)
scan_inbox = task(**UNCACHED, **RETRY_DOWNLOADS)(inbox.scan_inbox)


@task(**UNCACHED, **RETRY_DOWNLOADS)
def restore_history(path: Path) -> None:
    dvc_stage.restore_history(path)


@task(**UNCACHED)
def record_decisions(store: Store, path: Path, *, allow_unknown: bool = False) -> None:
    """With `allow_unknown`, a file that cannot be applied yet is skipped."""
    try:
        store.record_decisions(path, is_tracked=True)
    except InputError:
        if not allow_unknown:
            raise


@task(**UNCACHED, **RETRY_DOWNLOADS)
def export_version(store: Store, name: str, destination: Path | str, *, relabel: bool = False) -> ExportCounts:
    return export_run(store.path, destination, ExportConfig(version=name, relabel=relabel))
