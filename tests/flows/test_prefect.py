"""The flows and tasks are Prefect's own: they can be composed and deployed."""

import importlib
import json
import os
import re

import prefect
import pytest
from helpers import ROOT, flip, list_cache_entries, make_blobs, read_tree, run_command, save_embeddings
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter

import misift
from misift.flows.clean import clean
from misift.flows.ingest import ingest
from misift.store.repository import Store

DOCS = (ROOT / "docs/automation.md").read_text()


@pytest.fixture
def deliveries(tmp_path, monkeypatch):
    embeddings, labels = make_blobs(300)
    monkeypatch.chdir(tmp_path)
    save_embeddings(tmp_path / "data/good/d.npz", embeddings, flip(labels, 0.1))
    save_embeddings(tmp_path / "data/bad/d.npz", embeddings, flip(labels, 0.6))


def test_every_function_with_a_run_is_a_prefect_object():
    for package, expected_type in ("tasks", prefect.Task), ("flows", prefect.Flow):
        modules = [
            importlib.import_module(f"misift.{package}.{path.stem}") for path in (ROOT / package).glob("[!_]*.py")
        ]
        objects = {id(value): value for module in modules for value in vars(module).values() if hasattr(value, "fn")}
        assert sum(type(value) is expected_type for value in objects.values()) >= 11
        assert all(type(value) in (prefect.Task, prefect.Flow) for value in objects.values())


def test_the_documented_subflows_run_under_a_users_flow(deliveries, prefect_server):
    namespace = {}
    exec(re.search(r"(?s)```python\n(from prefect.*?)```", DOCS)[1], namespace)
    state = namespace["prepare_training_data"]("data/good", "week1", return_state=True)
    assert state.result() == 270
    assert namespace["prepare_training_data"]("data/bad", "week2") is None
    with get_client(sync_client=True) as client:
        children = client.read_flow_runs(
            flow_run_filter=FlowRunFilter(parent_flow_run_id={"any_": [state.state_details.flow_run_id]})
        )
        assert sorted(client.read_flow(child.flow_id).name for child in children) == [clean.name, ingest.name]


def test_the_documented_deployment_runs_in_a_work_pool(deliveries, tmp_path, prefect_server):
    (tmp_path / "prefect.yaml").write_text(re.search(r"(?s)```yaml\n(deployments:.*?)```", DOCS)[1])
    commands = re.search(r"(?s)```sh\n(prefect work-pool.*?)```", DOCS)[1]
    run_command("bash", "-ec", commands.replace("worker start", "worker start --run-once"), cwd=tmp_path)
    assert json.loads((tmp_path / "run/summary.json").read_text())["kept"] == 270
    assert Store.open(tmp_path / "store").head == "week1"


@pytest.mark.parametrize("variable", ["PREFECT_TASKS_DISABLE_CACHING", "PREFECT_TASKS_REFRESH_CACHE"])
def test_prefects_settings_turn_the_cache_off(deliveries, tmp_path, prefect_server, variable):
    misift.clean("data/good", "cached")
    for index, url in enumerate([None, os.environ["PREFECT_API_URL"]]):
        before = list_cache_entries("uncached")
        run_command("misift", "clean", "data/good", "--out", f"run{index}", PREFECT_API_URL=url, **{variable: "true"})
        assert len(list_cache_entries("uncached") - before) == 3
        assert read_tree(tmp_path / f"run{index}") == read_tree(tmp_path / "cached")
