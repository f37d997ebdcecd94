"""Nothing that a user has written or typed is lost, ignored or mixed."""

import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from helpers import flip, make_blobs, read_tree, run_command, save_embeddings

import misift
from misift.results import export
from misift.store.runs import open_run

EMBEDDINGS, TRUE_LABELS = make_blobs(400)
LABELS = flip(TRUE_LABELS, 0.1)


@pytest.fixture
def run(tmp_path):
    return misift.clean(save_embeddings(tmp_path / "d.npz", EMBEDDINGS, LABELS), tmp_path / "run", save_embeddings=True)


def type_decisions(path, decision, row_count=None):
    issues = pd.read_csv(path, dtype=str, sep="[,;]", engine="python")
    issues.loc[issues.index[:row_count], "decision"] = decision
    issues.to_csv(path, index=False, sep=";")


def test_decisions_typed_into_a_runs_issues_are_exported_unless_they_contradict_recorded_ones(run, tmp_path):
    type_decisions(tmp_path / "run/issues.csv", "keep", 3)
    assert misift.export(run, tmp_path / "first").kept == 363
    misift.review(tmp_path / "run/issues.csv", run)
    type_decisions(tmp_path / "run/issues.csv", "relabel", 1)
    with pytest.raises(misift.InputError, match=r"issues\.csv says 'relabel \d'.*'keep' was decided elsewhere"):
        misift.export(run, tmp_path / "second")
    assert misift.export(run, tmp_path / "second", decisions=tmp_path / "run/issues.csv").relabelled == 1


def test_decisions_typed_into_a_rejected_versions_issues_are_used_by_the_next_ingest(tmp_path):
    source = save_embeddings(tmp_path / "d.npz", EMBEDDINGS, flip(TRUE_LABELS, 0.4))
    assert not misift.ingest(source, tmp_path / "store", "v1").summary["gate"]["accepted"]
    type_decisions(tmp_path / "store/versions/v1/issues.csv", "relabel")
    assert misift.ingest(source, tmp_path / "store", "v1").summary["gate"]["accepted"]
    misift.export(tmp_path / "store", tmp_path / "export")
    assert np.load(tmp_path / "export/d.npz")["labels"].tolist() == TRUE_LABELS.tolist()


def test_a_failed_write_leaves_the_earlier_run_and_names_the_directory(run, tmp_path):
    before = read_tree(tmp_path / "run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    script = (
        "import resource, sys, misift.cli, misift.flows.clean;"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, {limits[1]})); misift.cli.main()"
    )
    process = run_command(
        sys.executable, "-c", script, "clean", tmp_path / "d.npz", "--out", tmp_path / "run", status=2
    )
    assert f"cannot write {tmp_path / 'run'}" in process.stderr and read_tree(tmp_path / "run") == before


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_exports_into_one_directory_one_is_refused(run, tmp_path, monkeypatch, exists):
    if exists:
        (tmp_path / "export").mkdir()
    barrier = Barrier(2, timeout=30)
    write_spreadsheet = export.write_spreadsheet
    monkeypatch.setattr(export, "write_spreadsheet", lambda *arguments: (write_spreadsheet(*arguments), barrier.wait()))
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(misift.export, run, tmp_path / "export", format=name) for name in (None, "parquet")]
    assert sum(isinstance(future.exception(), misift.InputError) for future in futures) == 1
    assert len(list((tmp_path / "export").iterdir())) == 2


def test_all_splits_says_how_much_it_inflates_accuracy(tmp_path):
    source = save_embeddings(tmp_path / "d.npz", EMBEDDINGS, LABELS, split=np.repeat(["train", "test"], 200))
    misift.clean(source, tmp_path / "run")
    output = run_command("misift", "export", tmp_path / "run", "--to", tmp_path / "export", "--all-splits").stdout
    assert "inflates" in output and f"from {(LABELS == TRUE_LABELS)[200:].mean():.1%} to 100.0%" in output
    with pytest.warns(UserWarning, match="inflates"):
        misift.export(tmp_path / "run", tmp_path / "again", all_splits=True)


def test_the_review_app_refuses_changed_embeddings(run, tmp_path):
    save_embeddings(tmp_path / "d.npz", EMBEDDINGS[::-1], LABELS)
    with pytest.raises(misift.InputError, match="has changed"), open_run(tmp_path / "run", verify=False):
        pass


def test_the_gate_rejects_a_first_version_with_shuffled_labels(tmp_path):
    shuffled = np.random.default_rng(0).permutation(TRUE_LABELS)
    gate = misift.ingest((EMBEDDINGS, shuffled), tmp_path / "store", "v1").summary["gate"]
    assert not gate["accepted"] and "shuffled" in gate["reasons"][0]
