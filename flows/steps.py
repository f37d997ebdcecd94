"""The task sequences that `clean`, `ingest` and the paper's experiment share."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import pandas as pd

from misift.auditing.pipeline import ScoringPlan, join_evidence, plan_fine_tuning
from misift.config import AuditConfig, EncoderConfig, ScoringConfig, VerdictConfig
from misift.data.dataset import Dataset
from misift.encoders.factory import (
    PROFILE_SAMPLE_SIZE,
    VaeSpec,
    build_profile,
    describe_encoder,
    select_encoder,
    select_pretrained,
    select_vae_training_items,
    sort_content_ids,
)
from misift.encoders.shards import SHARD_FILE, Embeddings, read_shards
from misift.orchestration.cluster import Cluster
from misift.system.device import get_device
from misift.system.files import read_json
from misift.system.progress import track_progress
from misift.tasks.audit import NOTES_FILE, TABLE_FILE, assign_verdicts, score_samples
from misift.tasks.duplicates import GROUPS_FILE, PAIRS_FILE, find_copies, list_scored_pairs
from misift.tasks.encode import (
    SHAPES_FILE,
    embed_shard,
    export_encoder,
    fetch_model,
    find_shards,
    measure_shapes,
    train_vae,
)
from misift.tasks.fine_tune import PROBABILITIES_FILE, fine_tune


def build_encoder(dataset: Dataset, config: EncoderConfig, cluster: Cluster | None = None) -> Path | None:
    """The encoder's directory; None if the dataset holds embeddings."""
    if not dataset.has_images:
        return None
    shapes = measure_shapes(sort_content_ids(dataset).head(PROFILE_SAMPLE_SIZE).tolist(), dataset)
    spec = select_encoder(build_profile(read_json(shapes.directory / SHAPES_FILE), dataset.has_boxes), config)
    if isinstance(spec, VaeSpec):
        return train_vae(spec, select_vae_training_items(dataset), get_device()).directory
    return export_encoder(spec, fetch_model(spec.name), cluster.get_device() if cluster else get_device()).directory


def embed_dataset(
    dataset: Dataset, encoder_directory: Path | None, stored: Sequence[Path] = (), cluster: Cluster | None = None
) -> Embeddings:
    """Embeddings from the `stored` shards, from the cache, or from new shards, in that order."""
    if encoder_directory is None:
        return Embeddings(dataset.embeddings)
    shards, batches = find_shards(dataset, encoder_directory, stored)
    futures = cluster.submit_shards(batches, encoder_directory) if cluster and batches else repeat(None)
    results = [
        embed_shard(items, encoder_directory, dataset.value_range, future)
        for items, future in zip(track_progress(batches, "Embedding images"), futures, strict=False)
    ]
    return read_shards([*(result.directory / SHARD_FILE for result in results), *shards], dataset.samples["content_id"])


def group_copies(dataset: Dataset, embeddings: Embeddings, stored: Sequence[Path] = ()) -> Embeddings:
    """Add the copy groups to the image metadata. Pairs that were scored before, as in `stored`, are not compared."""
    if embeddings.image_metadata is None:
        return embeddings
    scored = [*stored, *list_scored_pairs()]
    result = find_copies(embeddings.values, embeddings.image_metadata, embeddings.shards, dataset.content, scored)
    metadata = embeddings.image_metadata.join(pd.read_parquet(result.directory / GROUPS_FILE))
    return replace(embeddings, image_metadata=metadata, scored_pairs=[result.directory / PAIRS_FILE])


def audit_dataset(
    dataset: Dataset, encoder_directory: Path | None, embeddings: Embeddings, plan: ScoringPlan, config: AuditConfig
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The verdict table, and the details of the audit for its summary."""
    scores = score_samples(plan.inputs, config.select(ScoringConfig)).directory
    evidence = join_evidence(dataset.samples, plan, pd.read_parquet(scores / TABLE_FILE))
    verdicts = assign_verdicts(evidence, config.select(VerdictConfig), embeddings.image_metadata).directory
    details = {"encoder": describe_encoder(encoder_directory), "settings": config.select(AuditConfig).model_dump()}
    return pd.read_parquet(verdicts / TABLE_FILE), details | read_json(scores / NOTES_FILE) | dataset.notes


def fine_tune_encoder(dataset: Dataset, table: pd.DataFrame, config: EncoderConfig) -> pd.DataFrame:
    """Out-of-sample class probabilities for the readable samples, from training on those that `table` keeps."""
    spec, plan = select_pretrained(config), plan_fine_tuning(table)
    result = fine_tune(
        spec, fetch_model(spec.name), dataset.select_items(plan.index.to_numpy()), plan, get_device(), config.seed
    )
    return pd.read_parquet(result.directory / PROBABILITIES_FILE).set_axis(plan.index)
