"""Audit one dataset."""

from functools import partial
from pathlib import Path

from misift.auditing.pipeline import plan_scoring
from misift.auditing.verdicts import find_protected
from misift.config import CleanConfig, Source
from misift.flows.boxes import add_box_evidence
from misift.flows.steps import audit_dataset, build_encoder, embed_dataset, fine_tune_encoder, group_copies
from misift.orchestration.cluster import connect_to_cluster
from misift.orchestration.engine import flow
from misift.results.summary import summarize_audit
from misift.schema.labels import validate_classes
from misift.storage.dvc import create_checkout_directory
from misift.store.runs import describe_run
from misift.tasks.load import load_dataset, load_predictions
from misift.tasks.report import publish_summary, render_report, write_run


@flow(name="misift-clean")
def clean(source: Source, output_directory: Path, config: CleanConfig) -> None:
    with create_checkout_directory() as checkout_directory, connect_to_cluster(config.dask) as cluster:
        dataset = load_dataset(source, checkout_directory)
        validate_classes(dataset.samples["label"], has_images=dataset.has_images)
        find_protected(dataset.samples["label"], config.protect)  # rejects an unknown class before the costly steps
        predictions = [load_predictions(config.pred_probs, dataset)] if config.pred_probs else []
        encoder = build_encoder(dataset, config, cluster)
        embed = partial(embed_dataset, encoder_directory=encoder, cluster=cluster)
        embeddings = add_box_evidence(dataset, encoder, group_copies(dataset, embed(dataset)), embed, config)
        plan = plan_scoring(dataset.samples, embeddings, tuple(predictions))
        table, details = audit_dataset(dataset, encoder, embeddings, plan, config)
        if config.effort == "thorough" and details["encoder"]["kind"] == "pretrained" and table["label"].nunique() > 1:
            predictions.append(fine_tune_encoder(dataset, table, config))
            plan = plan_scoring(dataset.samples, embeddings, tuple(predictions))
            table, details = audit_dataset(dataset, encoder, embeddings, plan, config)
        summary = summarize_audit(
            table, describe_run(source, config) | details | {"has_predictions": bool(predictions)}
        )
        report = render_report(table, summary, dataset, embeddings.shards)
        write_run(output_directory, table, summary, report, embeddings if config.save_embeddings else None)
        publish_summary(summary)
