"""Fine-tune the encoder with cross-fitting."""

from pathlib import Path

import pandas as pd
from prefect import task

from misift.data.content import Items
from misift.encoders.factory import PretrainedSpec
from misift.encoders.pretrained import ModelFiles
from misift.orchestration.cache import CachedResult, write_result
from misift.orchestration.options import cache_by_content

PROBABILITIES_FILE = "probabilities.parquet"


@task(**cache_by_content())
def fine_tune(
    spec: PretrainedSpec, files: ModelFiles, items: Items, plan: pd.DataFrame, device: str, seed: int
) -> CachedResult:
    from misift.encoders.fine_tuning import predict_out_of_sample

    def write_probabilities(directory: Path) -> None:
        probabilities = predict_out_of_sample(spec, files, items, plan, device=device, seed=seed)
        probabilities.reset_index(drop=True).to_parquet(directory / PROBABILITIES_FILE)

    return write_result(write_probabilities)
