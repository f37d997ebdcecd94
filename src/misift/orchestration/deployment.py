"""Connecting to a Prefect server, and serving a flow on a schedule."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.schedules import CronSchedule
from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings
from prefect.types.entrypoint import EntrypointType

from misift.errors import InputError
from misift.orchestration.server import LocalServer, get_local_server, get_server_directory
from misift.system.hashing import hash_values


@contextmanager
def connect_to_server(server: LocalServer | None = None) -> Iterator[None]:
    """Run the block's flows on `server`, else on the calling flow's or the configured one, else on a local one."""
    url = PREFECT_API_URL.value()
    if FlowRunContext.get():
        yield
    elif server is None and url:
        with get_client(sync_client=True) as client:
            error = client.api_healthcheck()
        if error is not None:
            raise InputError(
                f"the Prefect server at {url} does not respond ({error}); start it, or unset PREFECT_API_URL"
            )
        yield
    else:
        server = server or get_local_server()
        server.wait_until_ready()
        with temporary_settings({PREFECT_API_URL: server.url, PREFECT_API_AUTH_STRING: server.auth_string}):
            yield


def serve_flow(flow: Flow, parameters: dict[str, Any], *, directory: Path, cron: str, port: int) -> None:
    """Deploy `flow` on a schedule, and run it one run at a time until interrupted. `directory` names the deployment."""
    try:
        CronSchedule(cron=cron)
    except ValueError as error:
        raise InputError(f"--cron must be a cron expression such as '0 6 * * 1' (found: {cron!r})") from error
    safe_name = re.sub(r"[^A-Za-z0-9_.-]", "-", directory.name)
    name = f"{safe_name}-{hash_values(directory)[:6]}"
    server = None
    if not PREFECT_API_URL.value():
        server = LocalServer(port=port, database=get_server_directory() / f"{name}.db")
        password_path = get_server_directory() / f"{name}.password"
        password_path.write_text(server.auth_string, "ascii")
        print(f"The web interface's password is in {password_path}")
    with connect_to_server(server):
        address = PREFECT_API_URL.value().removesuffix("/api")
        print(f"Serving {flow.name}/{name} on the schedule '{cron}'. Runs: {address}", flush=True)
        flow.serve(
            name,
            cron=cron,
            parameters=parameters,
            limit=1,
            print_starting_message=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
