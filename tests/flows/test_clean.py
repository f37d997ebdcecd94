import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import (
    commit_all,
    init_git_repository,
    list_cache_entries,
    load_small_digits,
    make_blobs,
    read_tree,
    run_command,
    save_class_directories,
    save_embeddings,
    start_command,
)
from PIL import Image
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import TaskRunFilter

import misift
from misift.encoders import shards
from misift.orchestration.fingerprints import list_code_files

IMAGES, LABELS, TRUE_LABELS = load_small_digits()
TASKS = ("train_vae", "embed_shard", "score_samples", "assign_verdicts", "render_report")


def list_recomputed_tasks(action):
    before = {task: list_cache_entries(task) for task in TASKS}
    action()
    return [task for task in TASKS if list_cache_entries(task) != before[task]]


def test_only_tasks_with_changed_inputs_are_recomputed(tmp_path, prefect_server):
    paths = save_class_directories(root := tmp_path / "source", IMAGES, LABELS)

    def run_clean(**options):
        return list_recomputed_tasks(lambda: misift.clean(root, tmp_path / "run", **options))

    run_clean()
    first = read_tree(tmp_path / "run")
    assert run_clean() == [] and read_tree(tmp_path / "run") == first
    assert run_clean(k=4) == ["score_samples", "assign_verdicts", "render_report"]
    (root / paths[0]).rename(root / "nine/moved.png")
    assert run_clean() == ["score_samples", "assign_verdicts", "render_report"]
    changed = IMAGES[1].copy()
    changed[0, 0] += 1
    Image.fromarray(changed).save(root / paths[1])
    assert run_clean() == list(TASKS)
    with get_client(sync_client=True) as client:
        assert client.read_task_runs(task_run_filter=TaskRunFilter(state={"name": {"any_": ["Cached"]}}))


def test_a_task_depends_on_its_imports_and_not_on_the_report_code():
    names = {
        task: {file.name for file in list_code_files(f"misift.tasks.{task}")} for task in ("encode", "audit", "report")
    }
    assert {"vae.py", "decoding.py"} <= names["encode"] and {"kernels.py", "scores.py"} <= names["audit"]
    assert {"page.main.js", "page.html"} <= names["report"] and "page.py" not in names["encode"] | names["audit"]


def test_a_killed_run_leaves_no_output_and_the_next_run_resumes(tmp_path, prefect_server):
    save_class_directories(tmp_path / "source", IMAGES, LABELS)
    command, cache = ("misift", "clean", tmp_path / "source", "--out", tmp_path / "run"), tmp_path / "cache"
    with start_command(*command, MISIFT_CACHE_DIR=cache) as process:
        while not (trained := list(cache.glob("tasks/train_vae/*/[!.]*/model.safetensors"))):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "run").exists()
    modified_time = trained[0].stat().st_mtime_ns
    (trained[0].parent / "prefect-result.json").write_text('{"meta')
    run_command(*command, MISIFT_CACHE_DIR=cache)
    assert (
        trained[0].stat().st_mtime_ns == modified_time and len(pd.read_parquet(tmp_path / "run/samples.parquet")) == 600
    )
    run_command("misift", "cache", "--clear", MISIFT_CACHE_DIR=cache)
    assert not any(cache.iterdir())


def test_the_cli_imports_large_libraries_lazily_and_telemetry_is_disabled():
    import_script = "import sys, misift.cli; print({'torch', 'prefect', 'pandas'} & set(sys.modules))"
    assert run_command(sys.executable, "-c", import_script).stdout.strip() == "set()"
    settings_script = (
        "import misift.flows, prefect.settings as s; print(s.get_current_settings().server.analytics_enabled)"
    )
    assert (
        run_command(
            sys.executable, "-c", settings_script, PREFECT_SERVER_ANALYTICS_ENABLED=None, DO_NOT_TRACK=None
        ).stdout.strip()
        == "False"
    )


INVALID_INPUTS = {
    "does not exist": lambda path: None,
    "is empty": lambda path: path.mkdir(),
    "two classes": lambda path: save_embeddings(path, np.eye(5), [1] * 5),
    "lengths differ": lambda path: save_embeddings(path, np.eye(5), [0, 1]),
    "NaN": lambda path: save_embeddings(path, np.full((2, 2), np.nan), [0, 1]),
    "pickled": lambda path: save_embeddings(path, np.eye(2), np.array([0, None])),
}


@pytest.mark.parametrize("cause", INVALID_INPUTS)
def test_invalid_input_prints_one_error_line_and_writes_no_output(tmp_path, cause):
    INVALID_INPUTS[cause](tmp_path / "d.npz")
    process = run_command("misift", "clean", tmp_path / "d.npz", "--out", tmp_path / "run", status=2)
    assert cause in process.stderr and len(process.stderr.splitlines()) == 1 and not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["thesis.txt", "summary.json"])
def test_a_non_empty_output_directory_is_not_modified(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(misift.InputError, match=name):
        misift.clean(make_blobs(40), tmp_path)
    assert list(read_tree(tmp_path).values()) == [b"mine"]


def test_a_source_is_read_and_exported_at_a_dvc_revision(tmp_path):
    (repository := tmp_path / "repository").mkdir()
    init_git_repository(repository)
    run_command("dvc", "init", "-q", cwd=repository)
    paths = save_class_directories(repository / "data", IMAGES, ["all"] * 600)
    pd.DataFrame({"path": paths, "label": LABELS}).to_csv(repository / "data/m.csv", index=False)
    run_command("dvc", "add", "data", cwd=repository)
    commit_all(repository, "first")
    shutil.rmtree(repository / "data")
    result = misift.clean(repository / "data/m.csv", tmp_path / "run", rev="first")
    assert result.summary["verdicts"]["unreadable"] == 0
    assert misift.export(result, tmp_path / "kept").kept == result.summary["kept"] > 500
    with pytest.raises(misift.InputError, match="at revision nowhere"):
        misift.clean(repository / "data", tmp_path / "other", rev="nowhere")


def test_dask_workers_give_the_same_verdicts_when_one_is_killed(tmp_path, monkeypatch):
    monkeypatch.setitem(shards.SHARD_SIZES, "vae", 20)
    source = (IMAGES, LABELS)
    expected = misift.clean(source, tmp_path / "local").samples
    for entry in list_cache_entries("embed_shard"):
        shutil.rmtree(entry)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client, ThreadPoolExecutor() as pool:
        worker_pid = next(iter(client.run(os.getpid).values()))
        future = pool.submit(misift.clean, source, tmp_path / "distributed", dask=cluster.scheduler_address)
        while not list_cache_entries("embed_shard") and not future.done():
            time.sleep(0.005)
        assert len(list_cache_entries("embed_shard")) < 30
        os.kill(worker_pid, 9)
        pd.testing.assert_frame_equal(future.result().samples, expected)
