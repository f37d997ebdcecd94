"""The CUDA paths beside the CPU of the same machine. The section needs a GPU."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

import misift
from benchmarks.data import embed_uncached, load_training_set, make_clusters
from benchmarks.photos import encode_ordinary, save_photos
from misift.config import EncoderConfig, Source
from misift.encoders import pretrained
from misift.encoders.factory import select_pretrained
from misift.formats.registry import open_source
from misift.synthetic.noise import flip_labels
from misift.system.device import get_device


@contextmanager
def _select_device(name: str) -> Iterator[None]:
    get_device.cache_clear()
    with patch.dict(os.environ, MISIFT_DEVICE=name):
        yield
    get_device.cache_clear()


def _compare_verdicts(job: str, results: dict[str, tuple[str, np.ndarray]]) -> dict[str, str]:
    gpu_speed, gpu_verdicts = results["cuda"]
    cpu_speed, cpu_verdicts = results["cpu"]
    agreement = (gpu_verdicts == cpu_verdicts).mean()
    return {"Job": job, "GPU": gpu_speed, "CPU": cpu_speed, "Equal verdicts": f"{agreement:.2%}"}


def _measure_photos() -> dict[str, str]:
    spec = select_pretrained(EncoderConfig())
    results = {}
    with tempfile.TemporaryDirectory() as name:
        count = len(load_training_set("clothing").annotations)
        dataset = open_source(Source(path=save_photos(Path(name, "photos"), count, encode_ordinary)))
        labels = flip_labels(dataset.annotations["label"].factorize()[0], 0.1, np.random.default_rng(0))
        for device in "cuda", "cpu":
            with _select_device(device):
                directory = Path(name, device)
                directory.mkdir()
                pretrained.export_encoder(directory, spec, pretrained.fetch_model_files(spec.name), device)
                embed_uncached(dataset, directory, 256)  # loads the model
                start = time.perf_counter()
                embeddings = embed_uncached(dataset, directory)
                rate = count / (time.perf_counter() - start)
                results[device] = f"{rate:,.0f} a second", misift.audit(embeddings, labels)["verdict"].to_numpy()
    return _compare_verdicts(f"Decode, measure and embed {count:,} JPEGs of 500 px", results)


def _measure_audit() -> dict[str, str]:
    embeddings, true_labels = make_clusters(10**6, 384, 100)
    results = {}
    labels = flip_labels(true_labels, 0.1, np.random.default_rng(0))
    for device in "cuda", "cpu":
        with _select_device(device):
            misift.audit(embeddings[:101_000], labels[:101_000])  # loads the kernels
            start = time.perf_counter()
            verdicts = misift.audit(embeddings, labels)["verdict"].to_numpy()
            results[device] = f"{time.perf_counter() - start:.0f} s", verdicts
    return _compare_verdicts("`audit`, 1,000,000 x 384", results)


def measure_gpu() -> list[dict[str, str]]:
    return [_measure_photos(), _measure_audit()]
