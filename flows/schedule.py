"""Flows that run on a schedule: ingest what has arrived in an inbox, or reproduce a DVC pipeline."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL
from prefect.states import Completed, Failed, State

from misift.config import Address, InboxConfig, IngestConfig, StoreConfig
from misift.errors import DownloadError, InputError
from misift.flows.ingest import ingest
from misift.orchestration.options import REJECTED_STATE
from misift.results.terminal import escape_control_characters
from misift.storage.remote import join_address, open_path
from misift.store.inbox import InboxEntry, check_arrival_order, record_failure
from misift.store.repository import Store, validate_version_name
from misift.tasks.store import export_version, scan_inbox


@flow(name="misift-inbox", persist_result=False)
def ingest_inbox(inbox: Address, store: Path, config: InboxConfig) -> State:
    """Ingest each ready version that the store lacks. Fails if one is rejected or cannot be read."""
    entries = scan_inbox(inbox, store, config)
    failures = []
    _export_head(store, config.export_to)  # after a crash, or after `misift accept`
    for entry in entries:
        if entry.waiting_for:
            _log(f"{entry.name}: waiting for {entry.waiting_for}")
            continue
        failure = _ingest_entry(inbox, entry, store, config)
        _log(failure or f"{entry.name} accepted")
        if failure:
            failures.append(failure)
        _export_head(store, config.export_to)
    if not entries:
        _log(f"waiting for a new version in {inbox}")
    return Failed(name=REJECTED_STATE, message="\n".join(failures)) if failures else Completed()


def _ingest_entry(inbox: Path | str, entry: InboxEntry, store_path: Path, config: InboxConfig) -> str | None:
    """Run `ingest` as a subflow, and return why it failed, if it did."""
    name = entry.name
    ingest_config = IngestConfig(**dict(config.select(StoreConfig)))
    try:
        validate_version_name(name)
        violation = check_arrival_order(Store.open(store_path), name, config.append)
        state: Any = ingest(
            join_address(inbox, name), store_path, name, ingest_config, None, violation, return_state=True
        )
        if state.name != REJECTED_STATE:
            state.result()  # raises the subflow's exception
            return None
        failure = str(state.message)
        is_permanent = True
    except Exception as error:  # one version's failure must not block the later ones
        failure = f"{name} could not be ingested: {error}"
        is_permanent = isinstance(error, InputError) and not isinstance(error, DownloadError)
    record_failure(store_path, entry, failure, is_permanent=is_permanent)
    return failure


def _export_head(store_path: Path, parent: Path | str | None) -> None:
    store = Store.open(store_path)
    if not parent or not store.head:
        return
    destination = join_address(parent, store.head)
    if not open_path(destination).exists():
        counts = export_version(store, store.head, destination)
        _log(" ".join([f"{store.head} exported to {destination}", *counts.notes]))


def _log(message: str) -> None:
    get_run_logger().info(message)
    print(escape_control_characters(message), flush=True)


@flow(name="misift-repro", persist_result=False)
def repro(repository: Path) -> None:
    """Run `dvc repro`, with its stages on this flow's server and in this Python environment."""
    variables = {
        "PREFECT_API_URL": PREFECT_API_URL.value(),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    if auth_string := PREFECT_API_AUTH_STRING.value():
        variables["PREFECT_API_AUTH_STRING"] = auth_string
    process = subprocess.run([sys.executable, "-m", "dvc", "repro"], cwd=repository, env=os.environ | variables)
    if process.returncode:
        raise InputError(f"dvc repro failed in {repository}; its output names the stage")
