"""Audit one dataset."""

from pathlib import Path
from typing import Any

from prefect import flow

from misift.auditing.verdicts import find_protected
from misift.config import Address, CleanConfig
from misift.encoders.factory import describe_encoder
from misift.flows.auditing import audit_dataset
from misift.flows.class_names import ClassNames, read_class_names
from misift.flows.encoding import Embedder, build_encoder
from misift.flows.features import extract_features
from misift.formats.sources import resolve_source
from misift.orchestration.cluster import connect_to_cluster
from misift.orchestration.eviction import use_cache
from misift.results.run_files import validate_output_directory
from misift.results.summary import summarize_audit
from misift.schema.labels import validate_classes
from misift.storage.dvc import create_checkout_directory
from misift.store.runs import describe_run
from misift.tasks.load import load_dataset, load_predictions
from misift.tasks.report import publish_summary, render_report, write_run


@flow(name="misift-clean", persist_result=False)
def clean(source: Address, out: Path, config: CleanConfig | None = None, root: Path | None = None) -> dict[str, Any]:
    """Audit the dataset at the path or URL `source`, write a run into `out`, and return its summary.

    `root` is the base of a table's relative paths, if that is not the table's directory.
    """
    config = config or CleanConfig()
    resolved = resolve_source(source, config, root, outputs=[out])
    validate_output_directory(out)
    with use_cache(), create_checkout_directory() as checkout_directory, connect_to_cluster(config.dask) as cluster:
        dataset = load_dataset(resolved, checkout_directory)
        validate_classes(dataset.annotations["label"], has_images=dataset.has_images)
        find_protected(dataset.annotations["label"], config.protect)  # rejects an unknown class before the costly steps
        predictions = [load_predictions(config.pred_probs, dataset)] if config.pred_probs else []
        names = read_class_names(dataset, config)
        encoder_directory = build_encoder(dataset, config, cluster)
        encoder = describe_encoder(encoder_directory)
        features = extract_features(dataset, Embedder(encoder_directory, cluster=cluster), config)
        audit = audit_dataset(dataset, features, config, predictions, ClassNames(names, config, encoder))
        details = describe_run(resolved, config) | {"encoder": encoder, "has_predictions": bool(predictions)}
        summary = summarize_audit(audit.table, details | audit.details)
        report = render_report(audit.table, summary, dataset, features.embeddings.shards)
        write_run(out, audit.table, summary, report, features.embeddings if config.save_embeddings else None)
    publish_summary(summary)
    return summary
