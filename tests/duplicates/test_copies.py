import numpy as np
import pandas as pd
import pytest
from helpers import draw_photo, read_tree, save_image, save_photos
from PIL import ImageOps

import misift
from benchmarks.image_faults import COPY_EDITS
from misift.checks.duplicate import find_leaks
from misift.data.stages import Copies
from misift.duplicates.groups import _group_around_centers
from misift.scoring.scores import REFERENCE_BATCH, ScoringInputs, score_samples


def test_every_kind_of_copy_is_grouped_in_a_flat_directory_without_labels(tmp_path, tiny_encoder):
    rng = np.random.default_rng(0)
    for seed in range(30):
        save_image(tmp_path / f"source/{seed}.png", draw_photo(seed))
    for seed, edit in enumerate(COPY_EDITS):
        save_image(tmp_path / f"source/{edit.__name__}.jpg", edit(draw_photo(seed), rng))
    result = misift.clean(tmp_path / "source", tmp_path / "run", **tiny_encoder)
    table = result.samples.set_index("id")
    groups = {frozenset(rows.index) for _, rows in table.groupby("duplicate_group")}
    assert groups == {frozenset({f"{seed}.png", f"{edit.__name__}.jpg"}) for seed, edit in enumerate(COPY_EDITS)}
    assert (table["issues"].str.contains("near_duplicate") == table["duplicate_group"].notna()).all()
    assert set(table["verdict"]) == {"ok"} and misift.export(result, tmp_path / "kept").kept == 40
    result = misift.clean(tmp_path / "source", tmp_path / "run", drop_near_duplicates=True, **tiny_encoder)
    assert result.summary["kept"] == 30 and "crop.jpg" not in set(result.samples.query("keep")["id"])


def test_tiles_that_overlap_by_half_and_objects_on_one_background_are_not_copies(tmp_path, tiny_encoder):
    panorama = draw_photo(0, size=(600, 150))
    for index in range(5):
        save_image(tmp_path / f"source/tile{index}.png", panorama.crop((100 * index, 0, 100 * index + 200, 150)))
        (scene := draw_photo(1)).paste(draw_photo(10 + index).crop((0, 0, 120, 100)), (40, 25))
        save_image(tmp_path / f"source/scene{index}.png", scene)
    assert misift.clean(tmp_path / "source", tmp_path / "run", **tiny_encoder).summary["duplicate_groups"] == 0


def test_links_form_no_chains():
    edges = np.array([(node, node + 1) for node in range(8)])
    centers = _group_around_centers(edges, 9, lambda pairs: np.abs(pairs[:, 0] - pairs[:, 1]) <= 2)
    assert np.abs(centers - np.arange(9)).max() == 2 and len(set(centers)) == 3


@pytest.mark.parametrize("decision", ["relabel,green", "relabel,red", "keep,"])
def test_a_near_copy_of_a_test_image_is_left_out_whatever_is_decided_about_its_label(tmp_path, tiny_encoder, decision):
    save_photos(tmp_path / "source/train", range(30))
    save_photos(tmp_path / "source/test", range(40, 50))
    save_image(tmp_path / "source/train/red/leak.jpg", ImageOps.mirror(draw_photo(41, 1)).crop((10, 10, 190, 140)))
    result = misift.clean(tmp_path / "source", tmp_path / "run", **tiny_encoder)
    issues = result.samples.set_index("id")["issues"].str.split(",").map(set)
    assert {"leak", "label_conflict"} <= issues["train/red/leak.jpg"] and "label_conflict" in issues[
        "test/green/041.jpg"
    ]
    (tmp_path / "d.csv").write_text(f"id,decision,new_label\ntrain/red/leak.jpg,{decision}\n")
    misift.export(result, tmp_path / "kept", decisions=tmp_path / "d.csv", relabel=True)
    assert len(names := [path.name for path in read_tree(tmp_path / "kept")]) == 41 and "leak.jpg" not in names


def test_the_labels_of_identical_images_are_not_both_believed(tmp_path, tiny_encoder):
    save_photos(tmp_path / "source", range(40))
    ambiguous = draw_photo(99).convert("L")
    for label in "red", "green":
        save_image(tmp_path / f"source/{label}/both.png", ambiguous)
    pair = misift.clean(tmp_path / "source", tmp_path / "run", **tiny_encoder).samples.query("id.str.contains('both')")
    assert pair["p_mislabeled"].sum() > 0.998 and pair["issues"].str.contains("label_conflict").all()


def test_copies_do_not_leak_labels_to_each_other():
    rng, labels = np.random.default_rng(0), np.append(np.arange(200) % 2, [0] * 40)
    embeddings = rng.normal(size=(240, 8)) + 6 * labels[:, None] * np.eye(8)[0]
    embeddings[200:] = 6 * np.eye(8)[0] + 2.5 * np.eye(8)[1] + rng.normal(0, 0.01, (40, 8))  # class 1, labeled 0
    inputs = embeddings, pd.Series(labels), np.full(240, REFERENCE_BATCH), ()
    alone, grouped = (
        score_samples(ScoringInputs(*inputs, groups), k=5).table["p_mislabeled"][200:]
        for groups in (None, np.arange(240).clip(max=200))
    )
    assert alone.max() < 0.5 < grouped.min()


def test_a_store_checks_a_new_image_against_its_whole_history(tmp_path, tiny_encoder):
    save_photos(tmp_path / "v1/train", range(30))
    save_photos(tmp_path / "v1/test", range(40, 46))
    save_photos(tmp_path / "v2/train", range(50, 56))
    save_photos(tmp_path / "v3/train", [42, 60, 61], lambda image: image.rotate(90, expand=True))
    for name in "v1", "v2", "v3":
        result = misift.ingest(tmp_path / name, tmp_path / "store", name, append=True, **tiny_encoder)
    assert result.samples.query("verdict == 'duplicate'")["id"].tolist() == ["train/red/042.jpg"]


def test_relabeling_returns_every_near_copy_and_one_of_identical_images(tmp_path, tiny_encoder):
    save_photos(tmp_path / "source", range(60))
    for name, image in {"a": draw_photo(100), "b": draw_photo(100), "c": ImageOps.mirror(draw_photo(100))}.items():
        save_image(tmp_path / f"source/green/{name}.png", image)
    misift.export(misift.clean(tmp_path / "source", tmp_path / "run", **tiny_encoder), tmp_path / "kept", relabel=True)
    assert sorted(path.as_posix() for path in read_tree(tmp_path / "kept") if path.suffix == ".png") == [
        "red/a.png",
        "red/c.png",
    ]


def test_a_verified_pair_across_two_groups_makes_their_training_copies_leaks():
    near_groups = pd.Series([0, 0, 2, 2, 4, 5, 6])
    copies = Copies(pd.Series(range(7)), near_groups, pd.Series(1.0, range(7)), np.array([[0, 2], [4, 0], [5, 6]]))
    held_out = (near_groups == 2).to_numpy()
    assert find_leaks(copies, held_out).tolist() == [True, True, False, False, False, False, False]
