"""Score the embeddings, and assign verdicts."""

from pathlib import Path

import numpy as np
import pandas as pd
from prefect import task

from misift.auditing import verdicts
from misift.checks.base import CheckInputs
from misift.config import NeighborConfig
from misift.kinds.registry import get_kind
from misift.orchestration.cache import CachedResult, write_result
from misift.orchestration.options import cache_by_content
from misift.scoring import scores
from misift.scoring.background import compute_background_scores
from misift.system.files import write_json

TABLE_FILE = "table.parquet"
NOTES_FILE = "notes.json"


@task(**cache_by_content())
def score_samples(inputs: scores.ScoringInputs, config: NeighborConfig) -> CachedResult:
    def write_scores(directory: Path) -> None:
        result = scores.score_samples(inputs, k=config.k)
        result.table.to_parquet(directory / TABLE_FILE)
        write_json(directory / NOTES_FILE, result.notes)

    return write_result(write_scores)


@task(**cache_by_content())
def score_background(
    regions: np.ndarray, region_rows: pd.DataFrame, probes: np.ndarray, probe_rows: pd.DataFrame
) -> CachedResult:
    def write_scores(directory: Path) -> None:
        images = pd.factorize(pd.concat([region_rows, probe_rows])["image_content_id"], sort=True)[0]
        classes = pd.factorize(region_rows["label"])[0]
        values = compute_background_scores(regions, classes, probes, images)
        pd.DataFrame({"score": values}).to_parquet(directory / TABLE_FILE)

    return write_result(write_scores)


@task(**cache_by_content())
def assign_verdicts(inputs: CheckInputs, kind_name: str) -> CachedResult:
    table = verdicts.assign_verdicts(inputs, get_kind(kind_name).checks)
    return write_result(lambda directory: table.to_parquet(directory / TABLE_FILE))
