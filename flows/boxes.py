"""The further evidence about bounding boxes: an audit of their whole images, and their likeness to background."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from misift.auditing.pipeline import plan_scoring
from misift.checks.boxes import IMAGE_COLUMNS
from misift.config import AuditConfig
from misift.data.dataset import Dataset
from misift.encoders.shards import Embeddings
from misift.flows.steps import audit_dataset, group_copies
from misift.formats.boxes.probes import sample_background
from misift.tasks.audit import TABLE_FILE, score_background


def add_box_evidence(
    dataset: Dataset,
    encoder: Path | None,
    embeddings: Embeddings,
    embed: Callable[[Dataset], Embeddings],
    config: AuditConfig,
) -> Embeddings:
    """`embeddings` with the columns that the checks of boxes read. Other datasets pass through."""
    if not dataset.has_boxes or embeddings.image_metadata is None:
        return embeddings
    images, image_indices = dataset.get_whole_images()
    image_embeddings = group_copies(images, embed(images))
    image_config = AuditConfig(seed=config.seed, drop_near_duplicates=config.drop_near_duplicates)
    table, _ = audit_dataset(
        images, encoder, image_embeddings, plan_scoring(images.samples, image_embeddings), image_config
    )
    inherited = table[IMAGE_COLUMNS].iloc[image_indices].add_prefix("image_").reset_index(drop=True)

    probes = sample_background(dataset)
    probe_embeddings = embed(probes) if len(probes.samples) else Embeddings(embeddings.values[:0])
    keys = ["label", "image_content_id"]
    scores = score_background(embeddings.values, dataset.samples[keys], probe_embeddings.values, probes.samples[keys])
    return replace(
        embeddings,
        image_metadata=embeddings.image_metadata.join([inherited, pd.read_parquet(scores.directory / TABLE_FILE)]),
        shards=[*embeddings.shards, *image_embeddings.shards, *probe_embeddings.shards],
        further_content_ids=pd.concat([images.samples["content_id"], probes.samples["content_id"]]),
    )
