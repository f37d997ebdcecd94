"""A scenario's output files."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misift.paper.params import Scenario
from misift.system.files import read_json, replace_json, write_atomically

DATASET = Path("data/dataset.npz")
ARTIFACT_DIRECTORY = Path("data/scenarios")
METRICS_DIRECTORY = Path("reports/metrics")
CURVES_DIRECTORY = Path("reports/curves")


def write_scenario_result(
    name: str,
    artifacts: dict[str, Path],
    embeddings: np.ndarray,
    scores: pd.DataFrame,
    metrics: dict[str, Any],
    curves: pd.DataFrame,
) -> None:
    """`artifacts` maps output file names to the files to copy."""
    with write_atomically(ARTIFACT_DIRECTORY / name) as staging_path:
        staging_path.mkdir()
        for file_name, path in artifacts.items():
            shutil.copyfile(path, staging_path / file_name)
        np.save(staging_path / "embeddings.npy", embeddings)
        columns = ["label", "mi", "p_mislabeled", "suggested_label", "verdict", "keep", "changed"]
        scores[columns].to_parquet(staging_path / "scores.parquet")
    replace_json(METRICS_DIRECTORY / f"{name}.json", metrics)
    with write_atomically(CURVES_DIRECTORY / f"{name}.csv") as staging_path:
        curves.to_csv(staging_path, lineterminator="\n")


@dataclass(frozen=True)
class ScenarioResult:
    name: str
    scenario: Scenario
    metrics: dict[str, Any]
    curves: pd.DataFrame

    @classmethod
    def read(cls, name: str, scenario: Scenario) -> ScenarioResult:
        metrics = read_json(METRICS_DIRECTORY / f"{name}.json")
        curves = pd.read_csv(CURVES_DIRECTORY / f"{name}.csv", index_col="share")
        return cls(name, scenario, metrics, curves)

    @property
    def flip_rate(self) -> float | None:
        """The rate, if uniform label flips are the scenario's only noise."""
        kinds = self.scenario.model_dump(exclude_none=True)
        if not kinds:
            return 0
        return kinds["flip"]["rate"] if set(kinds) == {"flip"} else None

    @property
    def image_noise(self) -> str | None:
        """The kind, if one change to the images is the scenario's only noise."""
        kinds = self.scenario.model_dump(exclude_none=True)
        if set(kinds) == {"warp"}:
            return "strong warps" if kinds["warp"]["degrees"] > 45 else "mild warps"
        return "Gaussian noise" if set(kinds) == {"gaussian"} else None

    def read_scores(self) -> pd.DataFrame:
        return pd.read_parquet(ARTIFACT_DIRECTORY / self.name / "scores.parquet")

    def read_noise(self) -> dict[str, np.ndarray]:
        return dict(np.load(ARTIFACT_DIRECTORY / self.name / "noise.npz"))
