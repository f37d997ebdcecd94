import numpy as np
import pytest
from helpers import draw_photo, run_command, save_image, save_photos, write_files
from PIL import Image, ImageEnhance

import misift
from benchmarks.image_faults import CAPTURE_FAULTS, blur
from misift.schema.samples import CAPTURE_ISSUES, has_issue


def test_each_bad_capture_is_reported_and_dark_classes_and_white_backgrounds_are_not(tmp_path, tiny_encoder):
    root, rng = tmp_path / "source", np.random.default_rng(0)
    save_photos(root, range(60))
    for seed in range(100, 108):
        save_image(
            root / f"night/{seed}.jpg", ImageEnhance.Brightness(draw_photo(seed, 2)).enhance(rng.uniform(0.12, 0.25))
        )
    (cutout := Image.new("RGB", (200, 150), "white")).paste(draw_photo(200).resize((110, 90)), (45, 30))
    save_image(root / "red/cutout.png", cutout)
    for seed, (issue, edit) in enumerate(CAPTURE_FAULTS.items(), 300):
        save_image(root / f"red/{issue}.png", edit(draw_photo(seed), rng))
    table = misift.clean(root, tmp_path / "run", **tiny_encoder).samples.set_index("id")
    assert sorted(table.index[has_issue(table, *CAPTURE_ISSUES)]) == sorted(
        f"red/{issue}.png" for issue in CAPTURE_FAULTS
    )
    assert all(has_issue(table, issue)[f"red/{issue}.png"] for issue in CAPTURE_FAULTS)
    assert ((table["quality_score"] < 0.5) == has_issue(table, *CAPTURE_ISSUES)).all()
    assert table.loc[["red/blurry.png", "red/odd_size.png"], "keep"].all()


def test_the_gate_rejects_bad_captures_the_diff_reports_a_shift_and_rollback_withdraws_it(tmp_path, tiny_encoder):
    store, rng = tmp_path / "store", np.random.default_rng(0)

    def ingest_photos(name, seeds, edit=lambda image: image):
        save_photos(tmp_path / name, seeds, edit)
        return misift.ingest(tmp_path / name, store, name, append=True, **tiny_encoder).summary

    ingest_photos("v1", range(40))
    assert ingest_photos("v2", range(40, 70))["diff"]["shifts"] == []
    assert (
        "bad captures: blurry"
        in ingest_photos("v3", range(70, 90), lambda image: blur(image, rng))["gate"]["reasons"][0]
    )
    dim = ingest_photos("v4", range(90, 120), lambda image: ImageEnhance.Brightness(image).enhance(0.75))
    assert dim["gate"]["accepted"] and "darker" in dim["diff"]["shifts"]

    assert "Withdrawn: v4, v2" in run_command("misift", "rollback", "v1", "--store", store).stdout
    assert misift.export(store, tmp_path / "kept").kept == 40
    assert not misift.ingest(tmp_path / "v2", store, "v2", append=True).summary["gate"]["accepted"]
    with pytest.raises(misift.InputError, match="withdrawn"):
        misift.export(store, tmp_path / "withdrawn", version="v4")
    with pytest.raises(misift.InputError, match="v3 is not accepted"):
        misift.rollback("v3", store)
    assert misift.ingest(tmp_path / "v2", store, "v2", append=True, accept=True).summary["gate"]["accepted"]
    assert misift.export(store, tmp_path / "restored").kept == 70


def test_thin_images_have_an_odd_size_and_scans_and_masks_with_a_plain_lower_edge_no_issue(tmp_path, tiny_encoder):
    save_photos(tmp_path / "source", range(24))
    thin = {"red/line.gif": (600, 1), "red/strip.png": (1000, 4), "red/column.png": (2, 1500), "red/dot.png": (1, 1)}
    write_files(tmp_path / "source", {name: draw_photo(50).resize(size) for name, size in thin.items()})
    scan = draw_photo(60)
    scan.paste(0, (0, 100, 200, 150))
    mask = Image.new("L", (200, 150), 128)
    mask.paste(255, (30, 0, 120, 80))
    write_files(tmp_path / "source", {"red/scan.png": scan, "red/trimap.png": mask})
    table = misift.clean(tmp_path / "source", tmp_path / "run", **tiny_encoder).samples.set_index("id")
    assert has_issue(table, "odd_size")[list(thin)].all() and not has_issue(table, "truncated").any()
