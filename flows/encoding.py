"""The task sequences that obtain an encoder and embed with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

from misift.config import EncoderConfig
from misift.data.dataset import Dataset
from misift.data.stages import Embeddings
from misift.encoders.factory import (
    PROFILE_SAMPLE_SIZE,
    VaeSpec,
    build_profile,
    select_encoder,
    select_vae_training_items,
    sort_content_ids,
)
from misift.encoders.shards import SHARD_FILE, read_shards
from misift.orchestration.cluster import Cluster
from misift.system.device import get_device
from misift.system.files import read_json
from misift.system.progress import track_progress
from misift.tasks.encode import (
    SHAPES_FILE,
    embed_shard,
    export_encoder,
    fetch_model,
    find_shards,
    measure_shapes,
    train_vae,
)


def build_encoder(dataset: Dataset, config: EncoderConfig, cluster: Cluster | None = None) -> Path | None:
    """The encoder's directory; None if the dataset holds embeddings."""
    if not dataset.has_images:
        return None
    shapes = measure_shapes(sort_content_ids(dataset).head(PROFILE_SAMPLE_SIZE).tolist(), dataset)
    profile = build_profile(read_json(shapes.directory / SHAPES_FILE))
    spec = select_encoder(profile, dataset.kind, config)
    if isinstance(spec, VaeSpec):
        return train_vae(spec, select_vae_training_items(dataset), get_device()).directory
    device = cluster.get_device() if cluster else get_device()
    return export_encoder(spec, fetch_model(spec.name), device).directory


@dataclass(frozen=True)
class Embedder:
    encoder_directory: Path | None  # None for given embeddings
    stored_shards: Sequence[Path] = ()
    cluster: Cluster | None = None

    def embed_dataset(self, dataset: Dataset) -> Embeddings:
        """Embeddings from the stored shards, from the cache, or from new shards, in that order."""
        directory = self.encoder_directory
        if directory is None:
            return Embeddings(dataset.embeddings)
        shards, batches = find_shards(dataset, directory, self.stored_shards)
        futures = self.cluster.submit_shards(batches, directory) if self.cluster and batches else repeat(None)
        new_shards = [
            embed_shard(items, directory, dataset.value_range, future).directory / SHARD_FILE
            for items, future in zip(track_progress(batches, "Embedding images"), futures, strict=False)
        ]
        return read_shards([*new_shards, *shards], dataset.annotations["content_id"])
