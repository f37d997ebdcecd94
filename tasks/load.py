"""Read the user's files. These tasks are never cached, since only the content can say whether it changed."""

from pathlib import Path

import pandas as pd
from prefect import task

from misift.config import Source
from misift.data.dataset import Dataset
from misift.formats.descriptions import read_descriptions
from misift.formats.predictions import read_predictions
from misift.formats.registry import open_source
from misift.formats.revisions import fetch_revision
from misift.orchestration.options import RETRY_DOWNLOADS, UNCACHED


@task(**UNCACHED, **RETRY_DOWNLOADS)
def load_dataset(source: Source, checkout_directory: Path) -> Dataset:
    return open_source(fetch_revision(source, checkout_directory))


@task(**UNCACHED)
def load_predictions(path: Path, dataset: Dataset) -> pd.DataFrame:
    return read_predictions(path, dataset)


@task(**UNCACHED)
def load_descriptions(path: Path, labels: list[str]) -> dict[str, str]:
    return read_descriptions(path, labels)
