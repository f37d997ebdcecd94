"""Audit a new version of a dataset against a store's history."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.states import Failed, State

from misift.config import Address, IngestConfig, StoreConfig
from misift.data.dataset import Dataset
from misift.encoders.factory import describe_encoder
from misift.flows.auditing import run_plan
from misift.flows.class_names import ClassNames, read_class_names
from misift.flows.encoding import Embedder, build_encoder
from misift.flows.features import extract_features
from misift.flows.maintenance import accept_version
from misift.formats.sources import resolve_source
from misift.orchestration.cluster import connect_to_cluster
from misift.orchestration.eviction import use_cache
from misift.orchestration.options import REJECTED_STATE
from misift.results.run_files import REPORT_FILE
from misift.storage.dvc import create_checkout_directory
from misift.store.ingestion import build_entry
from misift.store.repository import Store, validate_store_path, validate_version_name
from misift.system.files import create_staging_directory
from misift.tasks import store as store_tasks
from misift.tasks.load import load_dataset
from misift.tasks.report import publish_summary, render_report


@flow(name="misift-ingest", flow_run_name="{version}", persist_result=False)
def ingest(
    source: Address,
    store: Path,
    version: str,
    config: IngestConfig | None = None,
    root: Path | None = None,
    violation: str | None = None,
) -> dict[str, Any] | State:
    """Add the dataset at `source` to `store` as `version`. Returns its summary, or ends in the failed state Rejected.

    `root` is as for `clean`. `violation` is a further reason to reject the version.
    """
    config = config or IngestConfig()
    resolved = resolve_source(source, config, root, outputs=[store])
    validate_version_name(version)
    validate_store_path(store)
    with use_cache(), create_checkout_directory() as checkout_directory:
        delivery = load_dataset(resolved, checkout_directory)
        with Store.lock(store.absolute(), create=True) as locked:
            summary = ingest_version(locked, delivery, version, config.select(StoreConfig), violation)
            if config.accept and not summary["gate"]["accepted"]:
                summary = accept_version(locked, version)
    return publish_outcome(summary)


def ingest_version(
    store: Store, delivery: Dataset, name: str, config: StoreConfig, violation: str | None = None
) -> dict[str, Any]:
    """Audit and commit `delivery`, unless the locked `store` already has its result. Returns its summary."""
    store_tasks.import_typed_decisions(store)
    entry = build_entry(store, delivery, name, config)
    if entry is None:
        return store.read_summary(name)
    with create_staging_directory(store.path / "versions") as parent, connect_to_cluster(config.dask) as cluster:
        version = store_tasks.stage_version(store, delivery, entry, config, parent / "version")
        dataset = version.dataset
        names = read_class_names(dataset, config)
        encoder_directory = store.encoder_directory if store.head else build_encoder(dataset, config, cluster)
        embedder = Embedder(encoder_directory, store.list_shards(), cluster)
        features = extract_features(dataset, embedder, version.audit_config, store.list_scored_pairs())
        plan = store_tasks.plan_version_scoring(version, features)
        class_names = ClassNames(names, config, describe_encoder(encoder_directory))
        audit = run_plan(dataset, features, plan, version.audit_config, class_names)
        result = store_tasks.evaluate_gate(version, audit, features, encoder_directory, violation)
        report = render_report(result.table, result.summary, dataset, features.embeddings.shards)
        store_tasks.commit_version(version, result, encoder_directory, report.directory / REPORT_FILE)
    return store.read_summary(name)


def publish_outcome(summary: dict[str, Any]) -> dict[str, Any] | State:
    publish_summary(summary)
    gate = summary["gate"]
    if gate["accepted"]:
        return summary
    return Failed(name=REJECTED_STATE, message=f"{summary['version']} rejected: {'; '.join(gate['reasons'])}")
