import json

import numpy as np
import pytest
import yaml
from helpers import draw_photo, read_tree, rewrite_source, save_image

import misift
from misift.config import Source
from misift.formats.registry import open_source
from misift.kinds.boxes.columns import REGION_COLUMNS
from misift.schema.samples import has_issue

CATEGORIES = [{"id": 3, "name": "red", "supercategory": "patch"}, {"id": 7, "name": "green", "supercategory": "patch"}]


def write_coco(root, seeds, split="train", extra_boxes=()):
    """Images with a red and a green patch on blue. `extra_boxes` holds (seed, category id, bbox)."""
    images, boxes = [], []
    for seed in seeds:
        image = draw_photo(seed, 2, (320, 240))
        for tint, category in enumerate(CATEGORIES):
            image.paste(draw_photo(1000 + 2 * seed + tint, tint).resize((60, 50)), (20 + 80 * tint, 20))
            boxes.append((seed, category["id"], [20 + 80 * tint, 20, 60, 50]))
        save_image(root / f"{split}/{seed}.jpg", image)
        images.append({"id": seed, "file_name": f"{seed}.jpg", "width": 320, "height": 240, "license": 1})
    annotations = [
        {"id": number, "image_id": seed, "category_id": category, "bbox": bbox, "attributes": {"note": "é"}}
        for number, (seed, category, bbox) in enumerate([*boxes, *extra_boxes])
    ]
    document = {"info": {"year": 2026}, "images": images, "annotations": annotations, "categories": CATEGORIES}
    (root / "annotations").mkdir(exist_ok=True)
    (root / f"annotations/instances_{split}.json").write_text(json.dumps(document))
    return document


def read_boxes(path):
    samples = open_source(Source(path=path)).annotations
    rows = samples[["image_content_id", "label", "split"]].fillna("").join(samples[REGION_COLUMNS].round(4))
    return sorted(rows.to_numpy().tolist())


def test_each_fault_of_a_box_is_found_and_the_export_keeps_every_other_field(tmp_path, tiny_encoder):
    extra = [(0, 3, [21, 21, 60, 50]), (1, 3, [200, 150, 60, 50]), (2, 7, [50, 50, 0, 10]), (3, 7, [310, 230, 60, 50])]
    document = write_coco(root := tmp_path / "source", range(40), extra_boxes=extra)
    document["annotations"][8]["category_id"] = 7
    save_image(root / "train/empty.jpg", draw_photo(99, 2, (320, 240)))
    document["images"].append({"id": 99, "file_name": "empty.jpg", "width": 320, "height": 240})
    (root / "annotations/instances_train.json").write_text(json.dumps(document))
    write_coco(root, [39, 50], "val")
    result = misift.clean(root, tmp_path / "run", **tiny_encoder)
    dropped = result.samples.query("not keep").set_index(["image_id", "box_index"])["issues"].str.split(",").str[0]
    assert len(result.samples) == 88 and dropped.to_dict() == {
        ("train/0.jpg", 2): "doubled_box",
        ("train/1.jpg", 2): "background",
        ("train/2.jpg", 2): "invalid_box",
        ("train/3.jpg", 2): "invalid_box",
        ("train/4.jpg", 0): "label_suspect",
        ("train/39.jpg", 0): "leak",
        ("train/39.jpg", 1): "leak",
    }
    assert misift.export(result, tmp_path / "kept", relabel=True).relabelled == 1
    document["annotations"][8]["category_id"] = 3
    expected = document | {
        "images": [image for image in document["images"] if image["id"] != 39],
        "annotations": document["annotations"][:78],
    }
    assert json.loads((tmp_path / "kept/annotations/instances_train.json").read_text()) == expected
    assert (tmp_path / "kept/train/empty.jpg").exists() and not (tmp_path / "kept/train/39.jpg").exists()
    assert misift.handoff(result, tmp_path / "handoff", format="fiftyone") >= 7


@pytest.mark.parametrize("name", ["yolo", "voc"])
def test_a_converted_dataset_holds_the_same_boxes_and_exports_unchanged(tmp_path, tiny_encoder, name):
    write_coco(tmp_path / "source", range(12))
    write_coco(tmp_path / "source", range(20, 23), "val")
    misift.export(misift.clean(tmp_path / "source", tmp_path / "run", **tiny_encoder), tmp_path / name, format=name)
    assert read_boxes(tmp_path / name) == read_boxes(tmp_path / "source")
    result = misift.clean(tmp_path / name, tmp_path / "run", **tiny_encoder)
    misift.export(result, tmp_path / "again")
    assert read_tree(tmp_path / "again") == read_tree(tmp_path / name)
    misift.export(result, tmp_path / "coco", format="coco")
    assert read_boxes(tmp_path / "coco") == read_boxes(tmp_path / "source")


def test_yolo_polygons_lists_and_names_follow_ultralytics(tmp_path, tiny_encoder):
    for name, line in {"a": "0 0.1 0.2 0.5 0.2 0.3 0.6", "b": "1 0.5 0.5 0.2 0.2\r\n"}.items():
        save_image(tmp_path / f"set/images/{name}.jpg", draw_photo(ord(name)))
        (tmp_path / "set/labels").mkdir(exist_ok=True)
        (tmp_path / f"set/labels/{name}.txt").write_text(line)
    (tmp_path / "set/held.txt").write_text("/author/set/images/b.jpg\n")
    (tmp_path / "set/data.yaml").write_text("path: /author/set\ntrain: images\nval: held.txt\nnames: [no, '007']\n")
    result = misift.clean(tmp_path / "set/data.yaml", tmp_path / "run", **tiny_encoder)
    assert result.samples[["label", "split"]].to_numpy().tolist() == [["no", "train"], ["007", "val"]]
    assert np.allclose(result.samples[REGION_COLUMNS], [[0.1, 0.2, 0.5, 0.6], [0.4, 0.4, 0.6, 0.6]])
    misift.export(result, tmp_path / "kept")
    expected = {"train": "train.txt", "val": "val.txt", "names": ["no", "007"]}
    assert yaml.safe_load((tmp_path / "kept/data.yaml").read_text()) == expected
    assert (tmp_path / "kept/val.txt").read_text() == "./images/b.jpg\n"
    (tmp_path / "set/labels/a.txt").write_text("0 0.1 0.2 0.5 0.2\n2 0.5 0.5 0.2 0.2")
    with pytest.raises(misift.InputError, match=r"a\.txt, line 2: the class 2"):
        misift.clean(tmp_path / "set", tmp_path / "run")


def test_a_store_of_boxes_gates_swapped_classes_and_exports_appended_versions(tmp_path, tiny_encoder):
    write_coco(tmp_path / "v1", range(30))
    write_coco(tmp_path / "v2", range(30, 36))
    document = write_coco(tmp_path / "v3", range(40, 48))
    swapped = [CATEGORIES[0] | {"name": "green"}, CATEGORIES[1] | {"name": "red"}]
    (tmp_path / "v3/annotations/instances_train.json").write_text(json.dumps(document | {"categories": swapped}))
    gates = [
        misift.ingest(tmp_path / name, tmp_path / "store", name, append=True, **tiny_encoder).summary["gate"]
        for name in ("v1", "v2", "v3")
    ]
    assert [gate["accepted"] for gate in gates] == [True, True, False] and "swapped" in gates[2]["reasons"][-1]
    misift.export(tmp_path / "store", tmp_path / "kept")
    assert read_boxes(tmp_path / "kept") == sorted(read_boxes(tmp_path / "v1") + read_boxes(tmp_path / "v2"))
    annotations = json.loads((tmp_path / "kept/annotations/instances_train.json").read_text())["annotations"]
    assert len({annotation["id"] for annotation in annotations}) == 72


VOC = "<annotation><filename>a.jpg</filename><object><name>cat</name></object></annotation>"
YOLO = "0 0.5 0.5 0.2 0.2"
CLASS_DIRECTORIES = dict.fromkeys(["cat/a.jpg", "cat/b.jpg", "dog/c.jpg"])
COCO = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [], "categories": []}
# Files by name, with None for an image, and the first sample's id, label and split.
LAYOUTS = {
    "labelImg": ({"a.jpg": None, "a.txt": YOLO, "classes.txt": "cat"}, ["a.jpg#0", "cat", ""]),
    "nested": (
        {"x/images/a.jpg": None, "x/labels/a.txt": YOLO, "x/data.yaml": "val: /old/images\nnames: [cat]"},
        ["images/a.jpg#0", "cat", "val"],
    ),
    "masks": (
        {
            "images/a.jpg": None,
            "annotations/masks/a.png": None,
            "annotations/a.xml": VOC,
            "ImageSets/Main/Test.txt": "a",
        },
        ["images/a.jpg#0", "cat", "Test"],
    ),
    "valid": (
        {"train/a.jpg": None, "valid/a.jpg": None, "annotations/val.json": json.dumps(COCO)},
        ["valid/a.jpg", "", "val"],
    ),
    "stray files": (
        CLASS_DIRECTORIES | {"cat/a.xml": VOC, "a.json": '{"images": 3, "annotations": "\0"}', "a.yaml": "{{"},
        ["cat/a.jpg", "cat", ""],
    ),
    "stems": (
        {"img/a.jpg": None, "img/b.jpg": None, "m.csv": "image,cat,dog\na,1.0,0.0\nb,0,1"},
        ["img/a.jpg", "cat", ""],
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_layouts_of_common_tools_are_recognized(tmp_path, name):
    files, expected = LAYOUTS[name]
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text) if text else save_image(tmp_path / path, draw_photo(0))
    assert (
        open_source(Source(path=tmp_path)).annotations[["id", "label", "split"]].fillna("").iloc[0].tolist() == expected
    )


def test_keep_drops_doubled_boxes_before_good_ones(tmp_path, tiny_encoder):
    write_coco(tmp_path / "source", range(12), extra_boxes=[(seed, 3, [20, 20, 60, 51]) for seed in range(4)])
    table = misift.clean(tmp_path / "source", tmp_path / "run", keep=0.9, **tiny_encoder).samples
    assert has_issue(table, "doubled_box").sum() == 4 and not table["keep"][has_issue(table, "doubled_box")].any()


@pytest.mark.parametrize("name", ["annotations/instances_train.json", "data.yaml"])
def test_an_export_into_the_directory_of_an_annotation_file_is_refused(tmp_path, tiny_encoder, name):
    write_coco(tmp_path / "coco", range(3))
    root = tmp_path / "coco"
    if name == "data.yaml":
        root = rewrite_source(root, tmp_path / "yolo", config={"format": "yolo"})
    run = misift.clean(root / name, tmp_path / "run", **tiny_encoder)
    with pytest.raises(misift.InputError, match="inside the source"):
        misift.export(run, root / "cleaned")
