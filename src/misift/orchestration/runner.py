"""Running a flow from the CLI or the Python API: on the user's Prefect server if there is one, else without any."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext, SyncClientContext
from prefect.settings import PREFECT_API_URL, temporary_settings

from misift.orchestration.deployment import connect_to_server
from misift.orchestration.options import REJECTED_STATE

SERVERLESS_SETTINGS: dict[Any, Any] = {
    "server.ephemeral.enabled": False,
    "api.key": "unused",  # without a key, Prefect starts a temporary server for the tasks' events
    "client.server_version_check_enabled": False,
    "logging.to_api.enabled": False,
}


def _refuse_request(request: httpx.Request) -> httpx.Response:
    raise RuntimeError(f"a run without a Prefect server cannot request {request.url.path}")


@contextmanager
def _run_tasks_without_server() -> Iterator[None]:
    """Prefect runs tasks on the client, with their retries and cache. Only a flow run needs the server."""
    client = SyncPrefectClient(
        "http://127.0.0.1/api", httpx_settings={"transport": httpx.MockTransport(_refuse_request)}
    )
    with temporary_settings(SERVERLESS_SETTINGS), SyncClientContext.model_construct(client=client):
        yield


@contextmanager
def _silence_console() -> Iterator[None]:
    """misift prints its own progress and errors. A user's flow, and a level in the environment, keep Prefect's logs."""
    handler = logging.getHandlerByName("console")
    if handler is None or FlowRunContext.get() or "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL" in os.environ:
        yield
        return
    level = handler.level
    handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        handler.setLevel(level)


def run_flow(flow: Flow[..., Any], *arguments: Any, always_track: bool = False, **keywords: Any) -> Any:
    """The flow's result, or its state if that is `REJECTED_STATE`. `always_track` starts a server if there is none."""
    with _silence_console():
        if not (always_track or PREFECT_API_URL.value() or FlowRunContext.get()):
            with _run_tasks_without_server():
                return flow.fn(*arguments, **keywords)
        with connect_to_server():
            state: Any = flow(*arguments, **keywords, return_state=True)
    if state.name == REJECTED_STATE:
        return state
    return state.result(_sync=True)  # raises the flow's exception; without _sync it is a coroutine in a notebook
