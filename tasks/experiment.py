"""The steps of the paper's experiment that surround the audit."""

from pathlib import Path
from typing import Any

import numpy as np
from prefect import task

from misift.orchestration.cache import CachedResult, write_result
from misift.orchestration.options import UNCACHED, cache_by_content
from misift.paper import classifier, results
from misift.synthetic import noise
from misift.system.files import write_json

NOISE_FILE = "noise.npz"
ACCURACY_FILE = "accuracies.json"

write_scenario_result = task(**UNCACHED)(results.write_scenario_result)


@task(**cache_by_content())
def inject_noise(images: np.ndarray, labels: np.ndarray, scenario: dict[str, Any], seed: int) -> CachedResult:
    def write_noise(directory: Path) -> None:
        arrays = noise.inject_noise(images, labels, scenario, seed)
        np.savez(directory / NOISE_FILE, allow_pickle=False, **arrays)

    return write_result(write_noise)


@task(**cache_by_content())
def evaluate_selections(data: dict[str, np.ndarray], selections: dict[str, list[np.ndarray]], c: float) -> CachedResult:
    def write_accuracies(directory: Path) -> None:
        arrays = data["x_train"], data["y_train"], data["x_test"], data["y_test"]
        accuracies = classifier.compute_accuracies(*arrays, list(selections.values()), c=c)
        write_json(directory / ACCURACY_FILE, dict(zip(selections, accuracies, strict=True)))

    return write_result(write_accuracies)
