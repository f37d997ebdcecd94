"""The task sequences from a dataset's pixels to its `Features`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from misift.config import AuditConfig
from misift.data.dataset import Dataset
from misift.data.stages import Embeddings, Features, RegionEvidence
from misift.flows.auditing import audit_dataset
from misift.flows.encoding import Embedder
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.tasks.audit import TABLE_FILE, score_background
from misift.tasks.duplicates import PAIRS_FILE, find_copies, read_copies

INHERITED_COLUMNS = ["verdict", "reason", "issues", "duplicate_group", "duplicate_score", "quality_score"]


def extract_features(
    dataset: Dataset, embedder: Embedder, config: AuditConfig, stored_pairs: Sequence[Path] = ()
) -> Features:
    """Embed the annotations and find their copies. For regions, also check their whole images and the background."""
    embeddings = embedder.embed_dataset(dataset)
    if embeddings.measurements is None:
        return Features(embeddings)
    result = find_copies(embeddings.values, embeddings.measurements, embeddings.shards, dataset.content, stored_pairs)
    features = Features(embeddings, read_copies(result), pairs_path=result.directory / PAIRS_FILE)
    if not dataset.kind.has_regions:
        return features
    image_verdicts, image_embeddings = _check_whole_images(dataset, embedder, config)
    background_scores, probe_embeddings = _compare_with_background(dataset, embeddings, embedder)
    regions = RegionEvidence(image_verdicts, background_scores)
    return replace(features, regions=regions, auxiliary=(image_embeddings, *probe_embeddings))


def _check_whole_images(dataset: Dataset, embedder: Embedder, config: AuditConfig) -> tuple[pd.DataFrame, Embeddings]:
    """Audit the images as a dataset without labels. Returns each annotation's image's verdict."""
    images = dataset.images
    annotations = images.table.assign(label=pd.Series(None, images.table.index, "str"))
    unlabeled = Dataset(CLASS_LABELS, annotations, images.content, dataset.layout)
    image_config = AuditConfig(seed=config.seed, drop_near_duplicates=config.drop_near_duplicates)
    features = extract_features(unlabeled, embedder, image_config)
    table = audit_dataset(unlabeled, features, image_config).table
    return table[INHERITED_COLUMNS].iloc[images.annotation_images].reset_index(drop=True), features.embeddings


def _compare_with_background(
    dataset: Dataset, embeddings: Embeddings, embedder: Embedder
) -> tuple[np.ndarray, list[Embeddings]]:
    probes = dataset.kind.sample_background(dataset)
    if probes is None or probes.annotations.empty:
        return np.full(len(dataset.annotations), np.nan), []
    probe_embeddings = embedder.embed_dataset(probes)
    columns = ["label", "image_content_id"]
    result = score_background(
        embeddings.values, dataset.annotations[columns], probe_embeddings.values, probes.annotations[columns]
    )
    return pd.read_parquet(result.directory / TABLE_FILE)["score"].to_numpy(), [probe_embeddings]
