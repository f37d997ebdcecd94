"""Obtain an encoder, and embed images with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prefect import task

from misift.data.content import Items
from misift.data.dataset import Dataset
from misift.encoders import factory, pretrained
from misift.encoders.factory import PretrainedSpec, VaeSpec
from misift.encoders.shards import SHARD_FILE, plan_shards, write_shard
from misift.orchestration.cache import CachedResult, list_cached_files, mark_used, write_result
from misift.orchestration.options import RETRY_DOWNLOADS, UNCACHED, cache_by_content
from misift.system.files import read_json, write_json

SHAPES_FILE = "shapes.json"


@task(**UNCACHED, **RETRY_DOWNLOADS)
def fetch_model(name: str) -> pretrained.ModelFiles:
    return pretrained.fetch_model_files(name)


@task(**cache_by_content())
def export_encoder(spec: PretrainedSpec, files: pretrained.ModelFiles, device: str) -> CachedResult:
    return write_result(pretrained.export_encoder, spec, files, device)


@task(**cache_by_content(), **RETRY_DOWNLOADS)
def train_vae(spec: VaeSpec, items: Items, device: str) -> CachedResult:
    from misift.encoders import vae

    return write_result(vae.train_vae, spec, items)


@task(**cache_by_content(exclude=("dataset",)), **RETRY_DOWNLOADS)
def measure_shapes(first_content_ids: list[str], dataset: Dataset) -> CachedResult:
    earlier_files = list_cached_files(measure_shapes, SHAPES_FILE)
    known_shapes = {key: shape for path in earlier_files for key, shape in read_json(path).items()}
    shapes = factory.measure_shapes(dataset, known_shapes)
    return write_result(lambda directory: write_json(directory / SHAPES_FILE, shapes))


@task(
    **cache_by_content(exclude=("value_range", "future"), group_by=("encoder_directory", "value_range")),
    **RETRY_DOWNLOADS,
)
def embed_shard(
    items: Items, encoder_directory: Path, value_range: tuple[float, float], future: Any = None
) -> CachedResult:
    """With `future`, a cluster computes the shard."""
    if future is None:
        return write_result(write_shard, items, encoder_directory)
    return write_result(lambda directory: (directory / SHARD_FILE).write_bytes(future.result()))


@task(**UNCACHED)
def find_shards(dataset: Dataset, encoder_directory: Path, stored: Sequence[Path]) -> tuple[list[Path], list[Items]]:
    """The stored and cached shards that hold samples of `dataset`, and batches of the samples that none holds."""
    cached = list_cached_files(
        embed_shard, SHARD_FILE, encoder_directory=encoder_directory, value_range=dataset.value_range
    )
    shards, batches = plan_shards(dataset, encoder_directory, stored, cached)
    mark_used(shard.parent for shard in shards)
    return shards, batches
