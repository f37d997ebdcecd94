"""Audit a new version of a dataset against a store's history, and change the store."""

from functools import partial
from pathlib import Path
from typing import Any

from misift.config import EncoderConfig, Source, StoreConfig
from misift.data.dataset import Dataset
from misift.flows.boxes import add_box_evidence
from misift.flows.steps import audit_dataset, build_encoder, embed_dataset, group_copies
from misift.orchestration.cluster import connect_to_cluster
from misift.orchestration.engine import Rejection, flow
from misift.results.run_files import REPORT_FILE
from misift.storage.dvc import create_checkout_directory
from misift.store.ingestion import build_entry
from misift.store.repository import Store
from misift.system.files import create_staging_directory
from misift.tasks import store as store_tasks
from misift.tasks.load import load_dataset
from misift.tasks.report import publish_summary, render_report


@flow(name="misift-ingest", flow_run_name="{version}")
def ingest(
    source: Source, store_path: Path, version: str, config: StoreConfig, violation: str | None = None
) -> Rejection | None:
    """`violation` is a further reason to reject the version."""
    with create_checkout_directory() as checkout_directory:
        delivery = load_dataset(source, checkout_directory)
        with Store.lock(store_path, create=True) as store:
            return publish_outcome(ingest_version(store, delivery, version, config, violation))


def ingest_version(
    store: Store, delivery: Dataset, name: str, config: StoreConfig, violation: str | None = None
) -> dict[str, Any]:
    """Audit and commit `delivery`, unless the locked `store` already has its result. Returns its summary."""
    if entry := build_entry(store, delivery, name, config):
        with create_staging_directory(store.path / "versions") as parent, connect_to_cluster(config.dask) as cluster:
            (directory := parent / "version").mkdir()
            version = store_tasks.stage_version(store, delivery, entry, config, directory)
            encoder = store.encoder_directory if store.head else build_encoder(version.dataset, config, cluster)
            embed = partial(embed_dataset, encoder_directory=encoder, stored=store.list_shards(), cluster=cluster)
            embeddings = group_copies(version.dataset, embed(version.dataset), store.list_scored_pairs())
            embeddings = add_box_evidence(version.dataset, encoder, embeddings, embed, version.audit_config)
            plan = store_tasks.plan_version_scoring(version, embeddings)
            state, details = audit_dataset(version.dataset, encoder, embeddings, plan, version.audit_config)
            result = store_tasks.evaluate_gate(version, state, embeddings, details, violation)
            report = render_report(result.table, result.summary, version.dataset, embeddings.shards)
            store_tasks.commit_version(version, result, encoder, report.directory / REPORT_FILE)
    return store.read_summary(name)


def publish_outcome(summary: dict[str, Any]) -> Rejection | None:
    publish_summary(summary)
    gate = summary["gate"]
    return None if gate["accepted"] else Rejection(f"{summary['version']} rejected: {'; '.join(gate['reasons'])}")


@flow(name="misift-accept", flow_run_name="{version}")
def accept(store_path: Path, version: str) -> None:
    """Add a rejected version to the history."""
    with Store.lock(store_path) as store:
        summary = store_tasks.override_gate(store, version)
        if summary != store.read_summary(name := summary["version"]):
            report = render_report(
                store.read_reviewed_state(name), summary, store.read_dataset(name), store.list_shards()
            )
            store_tasks.replace_summary(store, summary, report.directory / REPORT_FILE)


@flow(name="misift-reembed")
def reembed(store_path: Path, config: EncoderConfig) -> None:
    """Pin another encoder, and embed the last accepted version with it. Verdicts and decisions are unchanged."""
    with Store.lock(store_path) as store:
        dataset = store.read_dataset(store.get_version(None)["name"])
        encoder = build_encoder(dataset, config)
        store_tasks.pin_encoder(store, encoder, dataset, embed_dataset(dataset, encoder))
