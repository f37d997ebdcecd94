import time
from pathlib import Path

import requests
from helpers import flip, make_blobs, run_command, save_embeddings, start_command
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter

from misift.store.repository import Store


def deliver_version(inbox, name, seed, rate=0.05, ready=True):
    embeddings, labels = make_blobs(200, seed=seed)
    save_embeddings(inbox / name / "d.npz", embeddings, flip(labels, rate))
    if ready:
        (inbox / name / "_READY").touch()


def test_ready_versions_are_ingested_once_in_natural_order_despite_failures(tmp_path, prefect_server):
    inbox, store = tmp_path / "inbox", tmp_path / "store"
    for name, seed, rate in (("v10", 1, 0.05), ("v2", 2, 0.05), ("v3", 3, 0.6), ("v4", 4, 0.05)):
        deliver_version(inbox, name, seed, rate)
    (inbox / "v4/d.npz").write_bytes(b"broken")
    deliver_version(inbox, "v11", 5, ready=False)
    command = (
        "misift",
        "serve",
        "--inbox",
        inbox,
        "--store",
        store,
        "--append",
        "--export-to",
        tmp_path / "out",
        "--once",
    )
    output = run_command(*command, status=3).stdout
    assert "v11: waiting for a file named _READY" in output and "v4 could not be ingested" in output
    assert [(entry["name"], entry["accepted"]) for entry in Store.open(store).versions] == [
        ("v2", True),
        ("v3", False),
        ("v10", True),
    ]
    assert (tmp_path / "out/v10/d.npz").exists()
    with get_client(sync_client=True) as client:
        # Other tests share the server, and have versions of the same names.
        runs = client.read_flow_runs(flow_run_filter=FlowRunFilter(name={"any_": ["v3"]}))
        (rejected,) = (flow_run for flow_run in runs if flow_run.parameters["store"] == str(store.resolve()))
        (artifact,) = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [rejected.id]}))
    assert rejected.state.is_failed() and "REJECTED" in artifact.data
    assert "v4: waiting for it to be corrected" in run_command(*command, "--quiet-minutes", "0").stdout
    assert [entry["name"] for entry in Store.open(store).versions] == ["v2", "v3", "v10", "v11"]


def test_the_schedule_runs_on_its_own_server_and_ingests_a_new_version(tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    command = ("misift", "serve", "--inbox", inbox, "--store", tmp_path / "store", "--cron", "* * * * *")
    with start_command(
        *command, "--export-to", tmp_path / "out", PREFECT_API_URL=None, PREFECT_API_AUTH_STRING=None
    ) as process:
        try:
            password_path = next(line for line in process.stdout if "password is in" in line).split()[-1]
            credentials = tuple(Path(password_path).read_text().split(":", 1))
            address = next(line for line in process.stdout if "Runs:" in line).split()[-1]
            deliver_version(inbox, "v1", 1)
            deadline = time.monotonic() + 240
            while not (tmp_path / "out/v1").exists():
                assert time.monotonic() < deadline and process.poll() is None
                time.sleep(0.5)
            assert any(
                flow_run["auto_scheduled"] and flow_run["start_time"]
                for flow_run in requests.post(f"{address}/api/flow_runs/filter", auth=credentials).json()
            )
        finally:
            process.kill()
    assert Store.open(tmp_path / "store").head == "v1"
