"""What dropping a box means for an export, and the checks that decide it."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from helpers import draw_photo, write_files

import misift
from misift.results.export_plan import plan_export


def build_verdicts(*rows):
    """Each row is (image, left, label, verdict, p_suggested, issues). Boxes with one `left` cover one object."""
    table = pd.DataFrame(rows, columns=["image_id", "box_left", "label", "verdict", "p_suggested", "issues"])
    table = table.assign(
        box_top=0.0, box_right=table["box_left"] + 0.2, box_bottom=1.0, box_index=0, background_score=0.0
    )
    table = table.assign(id=table.index.astype("str"), image_content_id=table["image_id"], content_id="", reason="")
    return table.assign(split="train", suggested_label="dog", keep=table["verdict"] == "ok")


TABLE = build_verdicts(
    ("confident", 0.0, "cat", "mislabeled", 0.95, "label_suspect"),
    ("confident", 0.5, "cat", "ok", 1, ""),
    ("uncertain", 0.0, "cat", "mislabeled", 0.6, "label_suspect"),
    ("uncertain", 0.5, "fox", "ok", 1, ""),
    ("covered", 0.0, "cat", "mislabeled", 0.95, "label_suspect,doubled_box"),
    ("covered", 0.0, "dog", "ok", 1, "doubled_box"),
    ("twins", 0.0, "cat", "mislabeled", 0.95, "label_suspect"),
    ("twins", 0.0, "cat", "mislabeled", 0.95, "label_suspect,doubled_box"),
    ("background", 0.0, "cat", "corrupted", 0.6, "background"),
    ("background", 0.5, "cat", "ok", 1, ""),
)


def test_a_mislabeled_box_is_relabeled_or_takes_its_image_with_it():
    plan = plan_export(TABLE)
    assert np.flatnonzero(plan.is_exported).tolist() == [0, 1, 5, 6, 9]
    assert np.flatnonzero(plan.is_relabeled).tolist() == [0, 6]
    assert plan.reasons[3].startswith("its image is left out") and len(plan.notes) == 2


def test_a_protected_box_keeps_its_image_and_a_decision_resolves_it():
    assert plan_export(TABLE, protect=["fox"]).is_exported[[2, 3]].all()
    reviewed = TABLE.assign(reviewed=np.where(TABLE.index == 2, "drop", ""))
    assert plan_export(reviewed).is_exported[[2, 3]].tolist() == [False, True]


def build_coco(root, *boxes, size=(80, 40)):
    images = [{"id": 0, "file_name": "a.jpg", "width": size[0], "height": size[1]}]
    annotations = [{"id": index, "image_id": 0, "category_id": 1, **box} for index, box in enumerate(boxes)]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "cat"}]}
    return write_files(root, {"a.jpg": draw_photo(0, size=size), "a.json": document})


def test_a_crowd_region_is_no_object(tmp_path, tiny_encoder):
    source = build_coco(tmp_path / "source", {"bbox": [10, 10, 20, 20]}, {"bbox": [10, 10, 20, 20], "iscrowd": 1})
    run = misift.clean(source, tmp_path / "run", **tiny_encoder)
    assert run.samples["issues"].tolist() == ["", "crowd"] and run.samples["keep"].all()
    for name in "coco", "yolo", "voc", "folders":
        assert misift.export(run, tmp_path / name, format=name).kept == (2 if name in ("coco", "voc") else 1)
    assert json.loads((tmp_path / "coco/a.json").read_text()) == json.loads((source / "a.json").read_text())
    assert [item.text for item in ElementTree.parse(tmp_path / "voc/Annotations/a.xml").iter("difficult")] == ["0", "1"]


def test_thin_boxes_that_cross_are_two_objects_and_a_repeated_one_is_doubled(tmp_path, tiny_encoder):
    falling = "0 .1 .15 .15 .1 .9 .85 .85 .9"
    rising = "0 .1 .85 .15 .9 .9 .15 .85 .1"
    files = {"images/a.jpg": None, "labels/a.txt": "\n".join([falling, rising, falling]), "data.yaml": "names: [ship]"}
    table = misift.clean(write_files(tmp_path / "source", files), tmp_path / "run", **tiny_encoder).samples
    assert table["keep"].tolist() == [True, True, False]


def test_an_extremely_thin_box_has_an_odd_size(tmp_path, tiny_encoder):
    source = build_coco(tmp_path / "source", {"bbox": [10, 10, 1500, 2]}, {"bbox": [10, 50, 90, 90]}, size=(1600, 900))
    run = misift.clean(source, tmp_path / "run", **tiny_encoder)
    assert run.samples["issues"].tolist() == ["odd_size", ""]
    assert misift.handoff(run, tmp_path / "handoff", format="label-studio") == 1
