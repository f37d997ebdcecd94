"""Fetch the dataset that params.yaml names."""

from prefect import flow

from misift.flows.paper import run_stage
from misift.paper.params import Params
from misift.paper.results import DATASET
from misift.tasks.download import download_dataset


@flow(name="misift-download", persist_result=False)
def download(params: Params) -> None:
    download_dataset(params.dataset, DATASET)


if __name__ == "__main__":
    run_stage(download)
