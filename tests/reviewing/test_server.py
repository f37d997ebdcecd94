import json
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
import pytest
from helpers import draw_photo, flip, make_blobs, read_tree, save_image, save_photos, start_command
from playwright.sync_api import expect

import misift
from misift.auditing.rescoring import rescore_samples
from misift.data.content import ArrayContent
from misift.data.dataset import Dataset
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.results.decisions import apply_decisions, build_decision_table, compute_keys


@contextmanager
def serve_review(directory):
    """The address of misift browse. The server is killed at the end of the block."""
    with start_command("misift", "browse", directory) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Open http://127.0.0.1:"), line + process.stdout.read()
            yield line.split()[-1]
        finally:
            process.kill()


@pytest.fixture
def run(tmp_path, tiny_encoder):
    save_photos(tmp_path / "source", range(60))
    for seed in 100, 101, 102:
        save_image(tmp_path / f"source/green/wrong{seed}.jpg", draw_photo(seed))
    save_image(tmp_path / "source/red/large.png", draw_photo(0).resize((560, 420)))
    return misift.clean(tmp_path / "source", tmp_path / "run", **tiny_encoder)


def test_any_sample_can_be_found_zoomed_and_decided_and_decisions_outlive_the_server(page, run, tmp_path, tiny_encoder):
    with serve_review(run.directory) as address:
        page.goto(address)
        expect(page.locator("#evidence")).to_contain_text("Typical red")
        (other := page.context.new_page()).goto(address)
        expect(other.locator(".current")).to_be_visible()
        page.keyboard.type("aaa")
        other.keyboard.type("/007\n")
        expect(other.locator(".card")).to_have_count(1)
        other.keyboard.type("d")
        expect(page.locator("#status")).to_contain_text("4 decided")

        page.keyboard.type("/large\nz")
        expect(page.locator("#zoom-caption")).to_contain_text("560")
        width = page.locator("#zoom-image").bounding_box()["width"]
        page.keyboard.type("+")
        assert page.locator("#zoom-image").bounding_box()["width"] == pytest.approx(1.5 * width, abs=2)
        page.keyboard.type("zc")
        expect(page.locator(".copies figure", has_text="000.jpg")).to_contain_text("Left out")
        expect(other.locator("#status")).to_contain_text("6 decided")

        page.click("#show-overview")
        expect(page.locator("#map")).to_have_attribute("data-ready", "true", timeout=60_000)
        page.drag_and_drop("#map", "#map", source_position={"x": 1, "y": 1}, target_position={"x": 480, "y": 500})
        expect(page.locator("#clear-filters")).to_contain_text("map region")
        expect(page.locator("#position")).not_to_contain_text("of 1")
        page.keyboard.type("s")
        expect(page.locator("#position")).to_contain_text("of 64")

        (tmp_path / "d.csv").write_text("id,decision\ngreen/009.jpg,drop\n")
        page.set_input_files("#load-file", tmp_path / "d.csv")
        expect(page.locator("#status")).to_contain_text("7 decided")
    expect(page.locator("#error")).to_contain_text("does not respond")
    misift.export(misift.clean(tmp_path / "source", run.directory, **tiny_encoder), tmp_path / "kept")
    exported = set(map(str, read_tree(tmp_path / "kept")))
    assert {"red/wrong100.jpg", "red/wrong102.jpg", "red/large.png"} <= exported
    assert not {"green/007.jpg", "green/009.jpg", "red/000.jpg"} & exported


def test_requests_need_the_token_and_a_loopback_host_and_ingest_uses_the_decisions(tmp_path):
    misift.ingest(make_blobs(400), store := tmp_path / "store", "v1")
    embeddings, labels = make_blobs(40, seed=1)
    delivery = embeddings, flip(labels, 0.5)
    assert not misift.ingest(delivery, store, "v2", append=True).summary["gate"]["accepted"]
    with serve_review(store) as address:
        origin, query = address.split("/?")
        changes = [{"row": 400 + int(row), "decision": "drop"} for row in np.flatnonzero(delivery[1] != labels)]
        body = {"changes": changes, "revisions": {}}
        assert httpx.get(origin).status_code == httpx.post(f"{origin}/state?token=x", json=body).status_code == 403
        assert httpx.get(address, headers={"Host": "page.invalid"}).status_code == 400
        invalid = {"changes": [{"row": 0, "decision": "relabel", "newLabel": "unknown"}], "revisions": {}}
        assert httpx.post(f"{origin}/state?{query}", json=invalid).status_code == 400
        assert not (store / "decisions.parquet").exists()
        assert len(httpx.post(f"{origin}/state?{query}", json=body).json()["decisions"]) == 20
    assert misift.ingest(delivery, store, "v2", append=True).summary["gate"]["accepted"]


@pytest.mark.parametrize("is_noise", [True, False])
def test_a_few_decisions_tell_noise_from_overlap_for_the_rest_of_a_class_pair(is_noise):
    embeddings, labels = make_blobs(800)
    disputed = np.arange(0, 240, 4)
    embeddings[disputed] = make_blobs(800, seed=1)[0][disputed + 1]  # labeled 0, amid class 1
    table = misift.audit(embeddings, labels)
    decided = (
        compute_keys(table)
        .iloc[disputed[:30]]
        .assign(decision="relabel" if is_noise else "keep", new_label="1", bulk=False)
    )
    reviewed = apply_decisions(table, build_decision_table(decided.to_dict("records")))
    dataset = Dataset(CLASS_LABELS, table, ArrayContent(embeddings), {"embeddings": True})
    scores = rescore_samples(dataset, reviewed, embeddings, k=5)["p_mislabeled"]
    assert (scores[disputed[:30]].round(3) == is_noise).all()
    assert (scores[disputed[30:]].median() > 0.5) == is_noise


def test_corrections_come_back_from_label_studio_and_fiftyone(run, tmp_path):
    assert misift.handoff(run, tmp_path / "studio", format="label-studio") == 5
    tasks = json.loads((tmp_path / "studio/tasks.json").read_text())
    tasks[0]["annotations"] = [{"result": tasks[0]["predictions"][0]["result"], "was_cancelled": False}]
    tasks[1]["annotations"] = [{"result": [], "was_cancelled": True}]
    (tmp_path / "export.json").write_text(json.dumps(tasks[:2]))
    assert misift.review(tmp_path / "export.json", run) == {"relabel": 1}

    assert misift.handoff(run, tmp_path / "fiftyone", format="fiftyone") == 4
    content = json.loads((path := tmp_path / "fiftyone/samples.json").read_text())
    assert all((path.parent / sample["filepath"]).is_file() for sample in content["samples"])
    assert json.loads(path.with_name("metadata.json").read_text())["info"]["classes"] == {
        "ground_truth": ["green", "red"]
    }
    content["samples"][0]["tags"].append("drop")
    content["samples"][1]["ground_truth"]["label"] = "red"
    path.write_text(json.dumps(content))
    assert misift.review(path, run) == {"drop": 1, "relabel": 1}
    assert sorted(pd.read_parquet(run.directory / "decisions.parquet")["new_label"]) == ["", "red", "red"]
    with pytest.raises(misift.InputError, match="Label Studio's JSON export"):
        misift.review(run.directory / "summary.json", run)
