"""From JPEG files to verdicts: beside the script that a user would write, again, from S3, and on Dask workers."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image, ImageChops
from prefect import flow

import misift
from benchmarks import peers
from benchmarks.data import load_training_set
from benchmarks.image_faults import encode_jpeg
from benchmarks.measure import compare_to_peer, measure_function
from benchmarks.object_store import BUCKET, serve_s3
from misift.config import EncoderConfig, Source
from misift.encoders.factory import select_pretrained
from misift.flows.encoding import Embedder, build_encoder
from misift.formats.registry import open_source
from misift.imaging.decoding import decode_image, map_images
from misift.orchestration.cluster import Cluster, connect_to_cluster
from misift.orchestration.runner import run_flow
from misift.system.parallel import get_core_count

SPEC = select_pretrained(EncoderConfig())
LARGE_SIZE = (4000, 3000)
LARGE_COUNT = 80
PHOTO_SIDE = 500
PHOTO_COUNT = 1000
LATENCY_SECONDS = 0.05
DASK_PHOTO_COUNT = 1024


def save_photos(root: Path, count: int, encode: Callable[[Image.Image], bytes]) -> Path:
    dataset = load_training_set("clothing")
    rows = np.linspace(0, len(dataset.annotations) - 1, count).astype(int)
    for row, item in zip(rows, dataset.content.select(rows).iter_items(), strict=True):
        path = root / dataset.annotations["label"][row] / f"{row}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(decode_image(item).image.convert("RGB")))
    return root


def encode_ordinary(image: Image.Image) -> bytes:
    return encode_jpeg(image.resize(tuple(side * PHOTO_SIDE // max(image.size) for side in image.size)))


def _build_loader(root: Path) -> Any:
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    steps = [transforms.Resize((SPEC.side, SPEC.side)), transforms.ToTensor()]
    steps.append(transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    images = datasets.ImageFolder(root, transforms.Compose(steps))
    return DataLoader(images, 20, num_workers=get_core_count())


def _prepare_decoding(root: Path, use_misift: bool) -> Callable[[], Any]:
    if not use_misift:
        loader = _build_loader(root)
        return lambda: sum(len(labels) for _, labels in loader)
    items = open_source(Source(path=root)).select_items(np.arange(LARGE_COUNT))
    size = (SPEC.side, SPEC.side)
    return lambda: sum(map(len, map_images(lambda decoded: decoded.image.resize(size), items, side=SPEC.side)))


def _prepare_clean(
    source: Path | str, directory: Path, variables: dict[str, str], has_checks: bool = True, has_names: bool = False
) -> Callable[[], Any]:
    os.environ.update(variables, MISIFT_CACHE_DIR=f"{directory}/cache")

    def run_clean() -> int:
        with ExitStack() as stack:
            if not has_checks:  # no keypoints, measurements or candidate pairs
                stack.enter_context(patch("misift.imaging.measurements.MIN_KEYPOINT_SIDE", np.inf))
                stack.enter_context(
                    patch("misift.imaging.measurements.measure_capture", lambda *images: {"sharpness": 1})
                )
                stack.enter_context(
                    patch("misift.duplicates.groups.list_candidate_pairs", lambda *inputs: np.zeros((0, 2), int))
                )
            return misift.clean(source, directory / "run", ignore_class_names=not has_names).summary["samples"]

    return run_clean


def _prepare_script(root: Path) -> Callable[[], Any]:
    def run_script() -> int:
        import timm
        import torch
        from cleanvision import Imagelab

        model = timm.create_model(SPEC.name, pretrained=True, num_classes=0, img_size=SPEC.side).eval()
        with torch.inference_mode():
            batches = [(model(images), labels) for images, labels in _build_loader(root)]
        embeddings = torch.cat([batch_embeddings for batch_embeddings, _ in batches]).numpy()
        labels = torch.cat([batch_labels for _, batch_labels in batches]).numpy()
        Imagelab(str(root), verbose=False).find_issues(verbose=False)
        return len(peers.run_datalab(embeddings, labels, ("label", "outlier", "near_duplicate")))

    return run_script


def measure_decoding() -> list[dict[str, str]]:
    grain = Image.fromarray(np.random.default_rng(0).normal(128, 4, (*LARGE_SIZE[::-1], 3)).astype(np.uint8))
    with tempfile.TemporaryDirectory() as directory:
        root = save_photos(
            Path(directory),
            LARGE_COUNT,
            lambda image: encode_jpeg(ImageChops.add(image.resize(LARGE_SIZE), grain, offset=-128)),
        )
        result = measure_function(_prepare_decoding, root, True)
        peer = measure_function(_prepare_decoding, root, False)
    return [compare_to_peer(f"Decode {LARGE_COUNT}", result, "ImageFolder with Resize", peer, 1 / 3)]


def measure_photos() -> list[dict[str, str]]:
    from s3fs import S3FileSystem

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        root = save_photos(directory / "photos", PHOTO_COUNT, encode_ordinary)
        cold = measure_function(_prepare_clean, root, directory / "cold", {})
        peer = measure_function(_prepare_script, root)
        without_checks = measure_function(_prepare_clean, root, directory / "bare", {}, False)
        with_names = measure_function(_prepare_clean, root, directory / "names", {}, True, True)
        with serve_s3(directory) as proxy, patch.dict(os.environ, proxy.variables):
            S3FileSystem().put(str(root), f"{BUCKET}/photos", recursive=True, batch_size=1)
            proxy.latency = LATENCY_SECONDS
            remote = measure_function(_prepare_clean, f"s3://{BUCKET}/photos", directory / "remote", proxy.variables)
        for path in sorted(root.glob("*/*"))[::100]:
            path.write_bytes(encode_jpeg(Image.open(path).rotate(180)))
        rerun = measure_function(_prepare_clean, root, directory / "cold", {})
    return [
        compare_to_peer("To verdicts, cold cache", cold, "timm, DataLoader, Datalab, CleanVision", peer, 0.5),
        compare_to_peer("The same", cold, "without the checks of copies and captures", without_checks, 1.25),
        compare_to_peer("The same with class names", with_names, "without them", cold, 1.4),
        compare_to_peer("The same from S3, 50 ms per request", remote, "from disk", cold, 1.2),
        compare_to_peer("Again, after 1% changed", rerun, "cold cache", cold, 0.03),
    ]


@flow(name="misift-benchmark", validate_parameters=False)
def _time_embedding(source: Source, cluster: Cluster) -> float:
    dataset = open_source(source)
    embedder = Embedder(build_encoder(dataset, EncoderConfig(), cluster), cluster=cluster)
    start = time.perf_counter()
    embedder.embed_dataset(dataset)
    return time.perf_counter() - start


def measure_dask() -> list[dict[str, str]]:
    from distributed import LocalCluster

    seconds = {}
    for count in 1, 2:
        options = {"n_workers": count, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with tempfile.TemporaryDirectory() as name, LocalCluster(**options) as workers:
            source = Source(path=save_photos(Path(name, "photos"), DASK_PHOTO_COUNT, encode_ordinary))
            with (
                patch.dict(os.environ, MISIFT_CACHE_DIR=f"{name}/cache"),
                connect_to_cluster(workers.scheduler_address) as cluster,
            ):
                seconds[count] = run_flow(_time_embedding, source, cluster)
    times = {"1 worker": f"{seconds[1]:.1f} s", "2 workers": f"{seconds[2]:.1f} s"}
    return [{"Photos": f"{DASK_PHOTO_COUNT}", **times, "Ratio": f"{seconds[2] / seconds[1]:.2f}"}]
