"""Obtain an encoder, and embed images with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from misift.data.dataset import Dataset, Items
from misift.encoders import factory, pretrained
from misift.encoders.factory import PretrainedSpec, VaeSpec
from misift.encoders.shards import SHARD_FILE, plan_shards, write_shard
from misift.orchestration.cache import CachedResult, ContentPolicy, mark_used, write_result
from misift.orchestration.engine import task
from misift.system.files import read_json, write_json

SHAPES_FILE = "shapes.json"
SHAPE_POLICY = ContentPolicy(exclude=("dataset",))
SHARD_POLICY = ContentPolicy(exclude=("value_range", "future"), group_by=("encoder_directory", "value_range"))


@task(retries=2)
def fetch_model(name: str) -> pretrained.ModelFiles:
    return pretrained.fetch_model_files(name)


@task(cache_policy=ContentPolicy())
def export_encoder(spec: PretrainedSpec, files: pretrained.ModelFiles, device: str) -> CachedResult:
    return write_result(pretrained.export_encoder, spec, files, device)


@task(cache_policy=ContentPolicy(), retries=2)
def train_vae(spec: VaeSpec, items: Items, device: str) -> CachedResult:
    from misift.encoders import vae

    return write_result(vae.train_vae, spec, items)


@task(cache_policy=SHAPE_POLICY, retries=2)
def measure_shapes(first_content_ids: list[str], dataset: Dataset) -> CachedResult:
    earlier = SHAPE_POLICY.list_files(measure_shapes.function, {}, SHAPES_FILE)
    shapes = factory.measure_shapes(dataset, {key: shape for path in earlier for key, shape in read_json(path).items()})
    return write_result(lambda directory: write_json(directory / SHAPES_FILE, shapes))


@task(cache_policy=SHARD_POLICY, retries=2)
def embed_shard(
    items: Items, encoder_directory: Path, value_range: tuple[float, float], future: Any = None
) -> CachedResult:
    """With `future`, a cluster computes the shard."""
    if future is None:
        return write_result(write_shard, items, encoder_directory)
    return write_result(lambda directory: (directory / SHARD_FILE).write_bytes(future.result()))


@task()
def find_shards(dataset: Dataset, encoder_directory: Path, stored: Sequence[Path]) -> tuple[list[Path], list[Items]]:
    """The stored and cached shards that hold samples of `dataset`, and batches of the samples that none holds."""
    inputs = {"encoder_directory": encoder_directory, "value_range": dataset.value_range}
    shards, batches = plan_shards(
        dataset, encoder_directory, stored, SHARD_POLICY.list_files(embed_shard.function, inputs, SHARD_FILE)
    )
    mark_used(shard.parent for shard in shards)
    return shards, batches
