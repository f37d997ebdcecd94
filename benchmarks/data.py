"""The benchmark datasets, and their embeddings."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from prefect import flow

from misift.config import EncoderConfig, Source
from misift.data.dataset import Dataset
from misift.encoders.shards import SHARD_FILE, read_shards, write_shard
from misift.formats.registry import open_source
from misift.orchestration.eviction import use_cache
from misift.orchestration.runner import run_flow
from misift.schema.splits import is_held_out
from misift.system.environment import get_cache_directory
from misift.system.files import write_atomically
from misift.system.hashing import FINGERPRINT_FILE, write_fingerprint
from misift.system.parallel import split_range

DEBIAN_FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
PHOTO_SETS = {"plantdoc": "PlantDoc", "grocery": "Grocery", "clothing": "Clothing", "elpv": "ELPV"}
DIRECTORY_SETS = ("mnist", "bccd", "voc100")
CIFAR_LABEL_SETS = ("aggregate", "random1", "worst")
ENCODERS = {
    "default": EncoderConfig(),
    "fast": EncoderConfig(effort="fast"),
    "112": EncoderConfig(image_size=112),
    "resnet18": EncoderConfig(encoder="resnet18.a1_in1k"),
    "vae": EncoderConfig(encoder="vae"),
}


def locate_dataset(name: str) -> Path:
    if name == "fashion":
        return Path(os.environ.get("MISIFT_FASHION_MNIST_DIR", DEBIAN_FASHION_MNIST))
    return Path(os.environ["MISIFT_BENCH_DATA"], name if name in DIRECTORY_SETS else f"{name}/train.parquet")


def load_training_set(name: str, count: int | None = None) -> Dataset:
    dataset = open_source(Source(path=locate_dataset(name), label_column="true_label" if name == "cifar10n" else None))
    indices = np.flatnonzero(~is_held_out(dataset.annotations["split"]) & dataset.annotations["label"].notna())[:count]
    return dataset.select_rows(indices)


@cache
def load_embeddings(name: str, encoder: str = "default") -> tuple[np.ndarray, np.ndarray]:
    """The embeddings that `misift clean` computes, and the true class indices. They are saved in the cache."""
    from misift.flows.encoding import Embedder, build_encoder

    dataset = load_training_set(name)
    path = get_cache_directory() / "benchmarks" / f"{name}-{encoder}.npy"

    @flow(name="misift-benchmark")
    @use_cache()
    def save_embeddings() -> None:
        with write_atomically(path) as staging_path:
            np.save(staging_path, Embedder(build_encoder(dataset, ENCODERS[encoder])).embed_dataset(dataset).values)

    if not path.exists():
        run_flow(save_embeddings)
    return np.load(path), pd.factorize(dataset.annotations["label"], sort=True)[0]


def embed_uncached(dataset: Dataset, encoder_directory: Path, count: int | None = None) -> np.ndarray:
    """The embeddings of the first `count` samples, through a shard in `encoder_directory`."""
    if not (encoder_directory / FINGERPRINT_FILE).exists():
        write_fingerprint(encoder_directory)
    items = dataset.select_items(np.arange(len(dataset.annotations))[:count])
    write_shard(encoder_directory, items, encoder_directory)
    return read_shards([encoder_directory / SHARD_FILE], items.samples["content_id"]).values


def load_cifar_labels(column: str) -> np.ndarray:
    """One of CIFAR-10N's sets of annotators' labels, as class indices."""
    table = pd.read_parquet(locate_dataset("cifar10n"), columns=["true_label", column])
    return np.searchsorted(np.unique(table["true_label"]), table[column])


def make_clusters(
    count: int, dimensions: int, class_count: int, seed: int = 0, *, deviation: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian classes, which overlap slightly at the default `deviation`."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % class_count
    centers = rng.standard_normal((class_count, dimensions), np.float32) * np.float32(6 / np.sqrt(dimensions))
    embeddings = rng.standard_normal((count, dimensions), np.float32)
    embeddings *= deviation
    for block in split_range(count):
        embeddings[block] += centers[labels[block]]
    return embeddings, labels
