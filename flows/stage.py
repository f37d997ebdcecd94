"""A DVC stage: record decisions, ingest what is new, and export the last accepted version."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.states import State

from misift.config import Address, Source, StageConfig
from misift.flows.ingest import ingest_version, publish_outcome
from misift.formats.location import Location
from misift.orchestration.eviction import use_cache
from misift.storage.dvc import create_checkout_directory
from misift.storage.remote import open_path
from misift.store.dvc_stage import build_metrics, select_version_name
from misift.store.repository import Store
from misift.system.files import replace_json, require_outside
from misift.tasks.load import load_dataset
from misift.tasks.store import export_version, record_decisions, restore_history


@flow(name="misift-stage", persist_result=False)
def stage(
    source: Source, store_path: Path, export_directory: Address, metrics_path: Path, config: StageConfig
) -> dict[str, Any] | State | None:
    """Writes its outputs whatever the gate decides, and then ends in the same state as `ingest`."""
    restore_history(store_path)
    with use_cache(), Store.lock(store_path, create=True) as store, create_checkout_directory() as checkout_directory:
        delivery = load_dataset(source, checkout_directory) if Location.open(source).files else None
        if delivery and delivery.root:
            require_outside(export_directory, delivery.root)
        name = select_version_name(store, delivery, config.append) if delivery else ""
        summary = None
        # Decisions may refer to this delivery's samples, which the store knows only after the first pass.
        for is_first_pass in (True, False) if config.decisions else (True,):
            if config.decisions:
                record_decisions(store, config.decisions, allow_unknown=is_first_pass)
            if delivery:
                summary = ingest_version(store, delivery, name, config)
        open_path(export_directory).mkdir(parents=True, exist_ok=True)
        counts = export_version(store, store.head, export_directory, relabel=config.relabel) if store.head else None
        replace_json(metrics_path, build_metrics(store, summary, counts))
    return publish_outcome(summary) if summary else None
