"""Fetch the paper's dataset. DVC caches the result."""

from pathlib import Path

import numpy as np
from prefect import task

from misift.orchestration.options import RETRY_DOWNLOADS, UNCACHED
from misift.paper.datasets import fetch_dataset
from misift.system.files import write_atomically


@task(**UNCACHED, **RETRY_DOWNLOADS)
def download_dataset(name: str, target: Path) -> None:
    arrays = fetch_dataset(name)
    with write_atomically(target) as staging_path:
        np.savez(staging_path, allow_pickle=False, **arrays)
