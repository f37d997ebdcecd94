import os
import sys

import numpy as np
from helpers import flip, list_cache_entries, make_blobs, run_command, save_embeddings
from prefect.client.orchestration import get_client

import misift
from misift.orchestration.eviction import use_cache


def test_the_least_recently_used_results_are_evicted_but_not_during_a_run_nor_a_runs_source(tmp_path, monkeypatch):
    monkeypatch.setenv("MISIFT_CACHE_DIR", str(tmp_path / "cache"))

    def run_clean(seed):
        before = list_cache_entries("score_samples")
        misift.clean(make_blobs(200, seed=seed), tmp_path / f"run{seed}")
        return list_cache_entries("score_samples") - before

    first, _ = run_clean(0), run_clean(1)
    size = sum(path.stat().st_size for path in tmp_path.glob("cache/tasks/**/*") if path.is_file())
    monkeypatch.setenv("MISIFT_CACHE_LIMIT_GB", f"{1.02 * size / 1e9:.9f}")
    assert run_clean(0) == set()
    third = run_clean(2)
    assert list_cache_entries("score_samples") == first | third

    monkeypatch.setenv("MISIFT_CACHE_LIMIT_GB", "0")
    with use_cache():
        assert len(run_clean(3)) == 1
    assert list_cache_entries("score_samples") == set()
    assert misift.export(tmp_path / "run1", tmp_path / "kept").kept == 200


def test_a_command_starts_no_server_and_shares_its_cache_with_tracked_runs(tmp_path, prefect_server):
    embeddings, labels = make_blobs(200, seed=77)
    source = save_embeddings(tmp_path / "d.npz", embeddings, flip(labels, 0.1))
    script = """
import sys, misift
sys.addaudithook(lambda event, arguments: event in ("socket.connect", "socket.bind") and print(event, arguments))
misift.audit([[0], [1], [5], [6]], [0, 0, 1, 1])
print("prefect" in sys.modules)
misift.clean(*sys.argv[1:])
"""
    process = run_command(sys.executable, "-c", script, source, tmp_path / "direct", PREFECT_API_URL=None)
    assert (process.stdout, process.stderr) == ("False\n", "")
    entries = list_cache_entries("score_samples")
    assert np.sum(~misift.clean(source, tmp_path / "tracked").samples["keep"]) == 20
    assert list_cache_entries("score_samples") == entries


def test_a_server_in_a_prefect_profile_is_used(tmp_path, prefect_server):
    settings = "".join(f'{name} = "{os.environ[name]}"\n' for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING"))
    (tmp_path / "profiles.toml").write_text(f'active = "a"\n[profiles.a]\n{settings}')
    source = save_embeddings(tmp_path / "d.npz", *make_blobs(40))
    variables = {"PREFECT_HOME": tmp_path, "PREFECT_API_URL": None, "PREFECT_API_AUTH_STRING": None}
    run_command("misift", "clean", source, "--out", tmp_path / "run", **variables)
    with get_client(sync_client=True) as client:
        assert str(source) in [run.parameters.get("source") for run in client.read_flow_runs()]
