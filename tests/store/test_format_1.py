"""What misift 0b1e8ef wrote must open, export and extend."""

import json
import tarfile
import time

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, read_tree, run_command
from PIL import Image

import misift
from misift.flows.browse import load_embeddings
from misift.orchestration.runner import run_flow
from misift.reviewing.page import render_page
from misift.reviewing.session import Change, ReviewSession
from misift.store.repository import STORE_FORMAT, Store
from misift.store.runs import open_run


@pytest.fixture
def root(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/format-1.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_exports_are_byte_identical_to_those_of_that_release(root):
    misift.export(root / "run", root / "new-run", source=root / "source")
    assert read_tree(root / "new-run") == read_tree(root / "run-export")
    for version in ("v1", "v2"):
        misift.export(root / "store", root / f"new-{version}", version=version)
        assert read_tree(root / f"new-{version}") == read_tree(root / f"{version}-export")
    assert len(misift.show(root / "store", 4).axes) == 4


def test_migration_renames_columns_and_keeps_their_values(root):
    stored, migrated = (
        pd.read_parquet(root / "store/versions/v2/state.parquet"),
        Store.open(root / "store").read_state("v2"),
    )
    renamed = {"doubt": "unscored_reason", "support": "label_log_probability", "classless": "is_outlier"}
    for old, new in (renamed | {"neighbour_4": "neighbor_4"}).items():
        pd.testing.assert_series_equal(migrated[new], stored[old], check_names=False)
    assert (migrated["issues"] == "label_suspect").sum() == 15


def test_a_new_version_extends_the_store_and_leaves_the_old_versions_unchanged(root):
    old_files = read_tree(root / "store/versions")
    for source, label in (("disc/004.png", "disc"), ("bar/006.png", "frame")):
        (root / "delivery" / label).mkdir(parents=True)
        Image.fromarray(np.roll(Image.open(root / "source" / source), 1, axis=0)).save(
            root / "delivery" / label / "new.png"
        )
    result = misift.ingest(root / "delivery", root / "store", "v4", append=True)
    assert result.samples["verdict"].tolist() == ["ok", "mislabeled"] and result.summary["embedded"] == 2
    counts = misift.export(root / "store", root / "export")
    assert (counts.kept, counts.relabelled) == (187, 1) and not (root / "export/cross/001.png").exists()
    assert old_files.items() <= read_tree(root / "store/versions").items()
    assert json.loads((root / "store/store.json").read_text())["misift_store"] == STORE_FORMAT


def test_its_rejected_version_can_be_accepted_in_a_store_of_dvc_symlinks(root):
    for index, path in enumerate([path for path in (root / "store").rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(root / f"cache-{index}"))  # as `cache.type symlink` leaves them
        path.chmod(0o444)
    cached = {path: path.read_bytes() for path in root.glob("cache-*")}
    assert "accepted by hand" in run_command("misift", "accept", "v3", "--store", root / "store").stdout
    assert Store.open(root / "store").head == "v3" and all(path.read_bytes() == data for path, data in cached.items())


def test_the_review_app_opens_and_rescores_that_releases_run_and_store(root, prefect_server):
    for name, source in ("run", root / "source"), ("store", None):
        with open_run(root / name, source_path=source, verify=False) as run:
            session = ReviewSession(run, lambda run=run: run_flow(load_embeddings, lambda: run))
            assert "Review queue" in render_page(run.summary, session.page_data)
            assert len(session.find_similar(0, 3)) == 3
            session.record_changes([Change(row=0, decision="keep")])
            deadline = time.monotonic() + 60
            while not (state := session.get_state({}))["scores"]:
                assert time.monotonic() < deadline and not state["error"]
                time.sleep(0.05)
            assert state["scores"]["probability"][0] == 0
