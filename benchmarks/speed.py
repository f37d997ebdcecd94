"""The speed of scoring, on embeddings."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np

import misift
from benchmarks import peers
from benchmarks.data import load_embeddings, make_clusters
from benchmarks.measure import Measurement, compare_to_peer, measure_function
from misift.synthetic.noise import flip_labels
from misift.system.parallel import map_in_threads, split_range

Data = tuple[np.ndarray, np.ndarray] | tuple[int, int, int]  # embeddings and classes, or the shape of `make_clusters`


def _prepare_job(name: str, data: Any, rate: float) -> Callable[[], Any]:
    embeddings, true_labels = make_clusters(*data) if len(data) == 3 else data
    labels = flip_labels(true_labels, rate, np.random.default_rng(0))
    function = {
        "score": misift.pointwise_mi,
        "tree": peers.compute_tree_score,
        "audit": lambda *inputs: ~misift.audit(*inputs)["keep"].to_numpy(),
        "datalab": peers.run_datalab,
    }[name]
    function(*make_clusters(2000, 8, 20))  # imports and compiled kernels load here, for both sides

    def run_job() -> Any:
        result = function(embeddings, labels)
        if name in ("score", "tree"):
            return result
        is_wrong = labels != true_labels
        return int((result != is_wrong).sum())

    return run_job


def _prepare_multiplication(embeddings: np.ndarray, height: int, width: int) -> Callable[[], Any]:
    columns = [np.ascontiguousarray(embeddings[block_slice].T) for block_slice in split_range(len(embeddings), width)]

    def multiply_rows(block_slice: slice) -> None:
        rows = embeddings[block_slice]
        tile = np.empty((len(rows), width), np.float32)
        for block in columns:
            np.dot(rows, block, tile if block.shape[1] == width else None)

    return lambda: len(map_in_threads(multiply_rows, split_range(len(embeddings), height)))


def measure_exact_score() -> list[dict[str, str]]:
    data = load_embeddings("mnist", "vae")
    job = "Exact score, MNIST 60,000 x 16"
    result = measure_function(_prepare_job, "score", data, 0.2, repeats=3)
    tree = measure_function(_prepare_job, "tree", data, 0.2)
    np.testing.assert_allclose(result.value, tree.value, atol=1e-9)
    tiles = [
        measure_function(_prepare_multiplication, data[0], *shape, repeats=2)
        for shape in ((128, 512), (256, 512), (256, 1024), (512, 2048))
    ]
    fastest = min(tiles, key=lambda item: item.seconds)
    return [
        compare_to_peer(job, result, "SciPy's cKDTree", tree, 1 / 20),
        compare_to_peer(job, result, "tiled multiplication", fastest, 3),
    ]


def _compare_audit(
    job: str, data: Data, target: float, repeats: int, *, timeout_factor: float | None = None
) -> dict[str, str]:
    result = measure_function(_prepare_job, "audit", data, 0.2, repeats=repeats)
    timeout = timeout_factor and timeout_factor * result.seconds
    peer = measure_function(_prepare_job, "datalab", data, 0.2, timeout=timeout, repeats=max(1, repeats - 1))
    return compare_to_peer(job, result, "Datalab", peer, target)


def measure_small_audits() -> list[dict[str, str]]:
    return [
        _compare_audit("`audit`, 2,000 x 64", (2000, 64, 10), 0.5, 3),
        _compare_audit("`audit`, MNIST 60,000 x 16", load_embeddings("mnist", "vae"), 0.25, 3),
        _compare_audit("`audit`, 50,000 x 384", (50_000, 384, 10), 0.25, 1),
    ]


def measure_large_audit() -> list[dict[str, str]]:
    return [_compare_audit("`audit`, 500,000 x 64", (500_000, 64, 100), 0.2, 1, timeout_factor=5.2)]


def measure_scaling() -> list[dict[str, str]]:
    runs: dict[int, Measurement] = {
        count: measure_function(_prepare_job, "audit", (count, 128, 1000), 0.1) for count in (10**5, 10**6)
    }
    return [
        {
            "Rows x 128, 1,000 classes": f"{count:,}",
            "`audit`": str(run),
            "Ratio to 100,000": f"{run.seconds / runs[10**5].seconds:.1f}",
            "Wrong decisions": f"{run.value:,}",
        }
        for count, run in runs.items()
    ]


def measure_approximation() -> list[dict[str, str]]:
    rows = []
    for name, key in (("MNIST", "mnist"), ("Fashion-MNIST", "fashion")):
        embeddings, true_labels = load_embeddings(key, "vae")
        labels = flip_labels(true_labels, 0.1, np.random.default_rng(0))
        exact_table = misift.audit(embeddings, labels)
        with patch("misift.scoring.scores.MAX_EXACT_ROWS", 0):
            approximate_table = misift.audit(embeddings, labels)
        exact_drops = ~exact_table["keep"]
        approximate_drops = ~approximate_table["keep"]
        overlap = (exact_drops & approximate_drops).sum() / (exact_drops | approximate_drops).sum()
        error = (exact_table["mi"] - approximate_table["mi"]).abs().mean()
        rows.append(
            {
                "10% flips": name,
                "Jaccard overlap": f"{overlap:.3f}",
                "Mean error of `mi`": f"{error:.3f}",
            }
        )
    return rows
