"""The paper's figures and claims, from the scenarios' results."""

from prefect import flow
from prefect.artifacts import create_table_artifact

from misift.flows.paper import run_stage
from misift.paper.params import Params
from misift.tasks.figures import publish_results


@flow(name="misift-figures", persist_result=False)
def figures(params: Params) -> None:
    create_table_artifact(publish_results(params), key="misift-claims")


if __name__ == "__main__":
    run_stage(figures)
