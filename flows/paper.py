"""The command line of the paper's DVC stages: python -m misift.flows.STAGE [SCENARIO]."""

import sys
from pathlib import Path

from prefect import Flow

from misift.errors import InputError
from misift.orchestration.runner import run_flow
from misift.paper.params import read_params


def run_stage(flow: Flow) -> None:
    try:
        run_flow(flow, read_params(Path("params.yaml")), *sys.argv[1:], always_track=True)
    except InputError as error:
        print(f"misift: {error}", file=sys.stderr)
        sys.exit(2)
