"""What misift ba70471 wrote must open, export and extend."""

import tarfile

import pytest
from helpers import ROOT, draw_photo, read_tree, run_command, write_files
from PIL import Image

import misift
from misift.flows.browse import load_embeddings
from misift.orchestration.runner import run_flow
from misift.reviewing.session import ReviewSession
from misift.reviewing.thumbnails import render_image
from misift.store.runs import open_run


@pytest.fixture
def root(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/format-2.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["voc", "coco", "yolo"])
def test_a_run_of_boxes_exports_as_it_did_and_opens_for_review(root, name):
    misift.export(root / f"{name}-run", root / "export", source=root / name)
    assert read_tree(root / "export") == read_tree(root / f"{name}-export")
    with open_run(root / f"{name}-run", source_path=root / name, verify=False) as run:
        assert render_image(run.dataset, 0)[1] == "png"


def test_a_store_exports_as_it_did_and_converts(root):
    for version in "v1", "v2":
        misift.export(root / "store", root / f"new-{version}", version=version)
        assert read_tree(root / f"new-{version}") == read_tree(root / f"{version}-export")
    assert misift.export(root / "store", root / "converted", format="coco").kept == 54
    for version in "v3", "v4":
        with pytest.raises(misift.InputError, match="rejected or withdrawn"):
            misift.export(root / "store", root / "refused", version=version)


def test_its_rejected_version_opens_for_review_and_its_withdrawn_one_can_be_restored(root):
    with open_run(root / "store", prefer_rejected=True) as run:
        session = ReviewSession(run, lambda: run_flow(load_embeddings, lambda: run))
        assert run.summary["version"] == "v4" and len(session.get_state({})["decisions"]) == 3
        assert len(session.find_similar(0, 3)) == 3
    run_command("misift", "accept", "v3", "--store", root / "store")
    assert misift.export(root / "store", root / "export").kept == 62


def test_its_boxes_keep_their_identity_and_their_decisions_in_a_new_version_and_a_new_run(root):
    old_files = read_tree(root / "store/versions")
    misift.rollback("v1", root / "store")
    annotation = (root / "voc/Annotations/1.xml").read_text()
    image = Image.open(root / "voc/JPEGImages/1.jpg")
    image.paste(draw_photo(500, 2, (128, 56)), (0, 40))
    lines = (root / "voc/ImageSets/Main/train.txt").read_text() + "new\n"
    write_files(
        root / "voc",
        {"JPEGImages/new.jpg": image, "Annotations/new.xml": annotation, "ImageSets/Main/train.txt": lines},
    )
    result = misift.ingest(root / "voc", root / "store", "v5")
    assert result.summary["gate"]["accepted"]
    assert [result.summary["diff"][key] for key in ("added", "removed", "relabelled")] == [2, 0, 0]
    assert sorted(result.samples["reviewed"][result.samples["reviewed"] != ""]) == ["drop", "drop", "relabel"]
    assert old_files.items() <= read_tree(root / "store/versions").items()
    misift.clean(root / "voc", root / "voc-run", encoder=root / "model", image_size=32)
    for name in "store", "voc-run":
        counts = misift.export(root / name, root / f"{name}-new")
        assert (counts.kept, counts.relabelled) == (46, 1)
