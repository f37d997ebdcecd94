"""Change a store without a new version: override its gate, or replace its encoder."""

from pathlib import Path
from typing import Any

from prefect import flow

from misift.config import EncoderConfig
from misift.flows.encoding import Embedder, build_encoder
from misift.orchestration.eviction import use_cache
from misift.results.run_files import REPORT_FILE
from misift.store.repository import Store
from misift.tasks import store as store_tasks
from misift.tasks.report import render_report


@flow(name="misift-accept", flow_run_name="{version}", persist_result=False)
def accept(store_path: Path, version: str) -> None:
    """Add a rejected version to the history."""
    with use_cache(), Store.lock(store_path) as store:
        accept_version(store, version)


def accept_version(store: Store, version: str) -> dict[str, Any]:
    summary = store_tasks.override_gate(store, version)
    name = summary["version"]
    if summary != store.read_summary(name):
        report = render_report(store.read_reviewed_state(name), summary, store.read_dataset(name), store.list_shards())
        store_tasks.replace_summary(store, summary, report.directory / REPORT_FILE)
    return summary


@flow(name="misift-reembed", persist_result=False)
def reembed(store_path: Path, config: EncoderConfig) -> None:
    """Pin another encoder, and embed the last accepted version with it. Verdicts and decisions are unchanged."""
    with use_cache(), Store.lock(store_path) as store:
        dataset = store.read_dataset(store.get_version(None)["name"])
        encoder_directory = build_encoder(dataset, config)
        embeddings = Embedder(encoder_directory).embed_dataset(dataset)
        store_tasks.pin_encoder(store, encoder_directory, dataset, embeddings)
