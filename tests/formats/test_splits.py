"""Splits and classes in layouts as they are published, and in the exports of stores that appended them."""

import io
import json

import pandas as pd
import pytest
from helpers import draw_photo, encode_image, list_rows, read_dataset, rewrite_source, write_files

import misift

NAMES = "names: [cat, dog]\n"
SPLITS = "train: images/train\nval: images/val\n"
BOX = "<bndbox><xmin>5</xmin><ymin>5</ymin><xmax>60</xmax><ymax>35</ymax></bndbox>"
VOC_XML = f"<annotation><object><name>cat</name>{BOX}</object></annotation>"


def list_images(names):
    return dict.fromkeys(names.split())


def list_labels(names):
    return dict.fromkeys(names.split(), "0 .5 .5 .4 .4\n")


def format_coco(*names):
    images = [{"id": index, "file_name": name, "width": 80, "height": 40} for index, name in enumerate(names)]
    boxes = [{"id": index, "image_id": index, "category_id": 1, "bbox": [5, 5, 50, 30]} for index in range(len(names))]
    return json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]})


def encode_shard(seed):
    file = io.BytesIO()
    image = {"bytes": encode_image(draw_photo(seed)), "path": ""}
    pd.DataFrame({"image": [image], "label": ["cat"]}).to_parquet(file)
    return file.getvalue()


def format_card(**patterns):
    entries = "".join(f"  - split: {split}\n    path: {pattern}\n" for split, pattern in patterns.items())
    return f"---\nconfigs:\n- config_name: default\n  data_files:\n{entries}---\n"


def build_voc(seed=0, **lists):
    files = {f"JPEGImages/{stem}.jpg": draw_photo(seed + index) for index, stem in enumerate("ab")}
    files |= dict.fromkeys(["Annotations/a.xml", "Annotations/b.xml"], VOC_XML)
    return files | {f"ImageSets/Main/{split}.txt": text for split, text in lists.items()}


def format_rows(path):
    """The sorted rows as `label|split`."""
    return " ".join(sorted(f"{label}|{split}" for _, label, split in list_rows(path)))


YOLO = list_images("images/train/a.jpg images/val/c.jpg") | list_labels("labels/train/a.txt labels/val/c.txt")
FLAT_IMAGES = list_images("images/a.jpg images/b.jpg")
WRAPPED_TREE = list_images("data/train/cat/a.jpg data/train/dog/b.jpg data/test/dog/d.jpg")
LAYOUTS = {
    "coco name in two splits": (
        list_images("train/a.jpg test/b.jpg")
        | {"train/covid_test.json": format_coco("a.jpg"), "test/covid_test.json": format_coco("b.jpg")},
        "cat|test cat|train",
    ),
    "coco minival": (
        FLAT_IMAGES | {"instances_train.json": format_coco("a.jpg"), "instances_minival.json": format_coco("b.jpg")},
        "cat|minival cat|train",
    ),
    "yolo subset of cvat": (
        YOLO | {"data.yaml": f"{NAMES}Train: images/train\nValidation: V.txt\n", "V.txt": "data/images/val/c.jpg\n"},
        "cat|train cat|val",
    ),
    "yolo null fields": (YOLO | {"data.yaml": f"{SPLITS}nc: 2\nnames: null\nkpt_shape: null\n"}, "0|train 0|val"),
    "yolo lists alone": (
        FLAT_IMAGES
        | list_labels("labels/a.txt labels/b.txt")
        | {"train.txt": "./images/a.jpg", "val.txt": "./images/b.jpg\r"},
        "0|train 0|val",
    ),
    "yolo labels in annotations": (
        list_images("images/train/a.jpg") | list_labels("annotations/train/a.txt") | {"classes.txt": "cat\n"},
        "cat|train",
    ),
    "darknet description in cfg": (
        list_images("data/obj/a.jpg data/obj/b.jpg")
        | list_labels("data/obj/a.txt data/obj/b.txt")
        | {"data/obj.names": "cat\n", "data/train.txt": "data/obj/a.jpg\n", "data/test.txt": "data/obj/b.jpg\n"}
        | {"cfg/obj.data": "classes = 1\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\n"},
        "cat|train cat|val",
    ),
    "voc annotations in splits": (
        FLAT_IMAGES | dict.fromkeys(["annotations/train/a.xml", "annotations/val/b.xml"], VOC_XML),
        "cat|train cat|val",
    ),
    "voc directories with a shared word": (
        list_images("train_images/a.jpg test_images/a.jpg")
        | dict.fromkeys(["train_annotations/a.xml", "test_annotations/a.xml"], VOC_XML),
        "cat|test_images cat|train_images",
    ),
    "repeated split directories": (
        list_images(
            "seg_train/seg_train/a/1.jpg seg_train/seg_train/b/2.jpg seg_test/seg_test/a/3.jpg seg_pred/seg_pred/4.jpg"
        ),
        "a|seg_test a|seg_train b|seg_train |seg_pred",
    ),
    "unlabeled split": (
        list_images("train/a/images/1.jpg train/b/images/2.jpg val/images/3.jpg"),
        "a|train b|train |val",
    ),
    "class named like a wrapper": (
        list_images("train/raw/1.jpg train/b/2.jpg val/raw/3.jpg"),
        "b|train raw|train raw|val",
    ),
    "classes named like splits": (list_images("bullet_train/a.jpg steam_train/b.jpg"), "bullet_train| steam_train|"),
    "splits inside classes": (
        list_images("cat/train/a.jpg cat/test/b.jpg dog/train/c.jpg"),
        "cat|test cat|train dog|train",
    ),
    "classes beside a description": (
        list_images("train/cat/a.jpg train/dog/b.jpg val/cat/c.jpg")
        | {"data.yaml": f"{NAMES}train: train\nval: val\n"},
        "cat|train cat|val dog|train",
    ),
    "manifest of wrapped splits": (
        list_images("data/train/a.jpg data/test/b.jpg")
        | {"metadata.csv": "file_name,label\ndata/train/a.jpg,x\ndata/test/b.jpg,y\n"},
        "x|train y|test",
    ),
    "shards of one name": (
        {f"{split}/train-00000-of-00001.parquet": encode_shard(len(split)) for split in ("train", "test")},
        "cat|test cat|train",
    ),
}
REFUSALS = {
    "labels/val as its val split": YOLO | {"data.yaml": f"{NAMES}train: images/train\nval: labels/val\n"},
    "in .*extra/labels, such as d.txt": YOLO
    | list_images("extra/images/d.jpg")
    | {"data.yaml": f"{NAMES}train: [images/train, extra/images]\nval: images/val\n"},
    "list different classes": list_images("train/a.jpg val/c.jpg")
    | list_labels("train/a.txt val/c.txt")
    | {"train/classes.txt": "cat\ndog\n", "val/classes.txt": "dog\ncat\n"},
    "val.txt as its val split": FLAT_IMAGES
    | list_labels("labels/a.txt labels/b.txt")
    | {"train.txt": "./images/a.jpg", "val.txt": ""},
    "has the name null": FLAT_IMAGES | {"train.json": format_coco("a.jpg").replace('"cat"', "null")},
    "b.xml is empty": build_voc() | {"Annotations/b.xml": ""},
    "val.json is empty": FLAT_IMAGES | {"train.json": format_coco("a.jpg"), "val.json": ""},
    "declares the split test": {
        "data/train-0.parquet": encode_shard(0),
        "data/test-0.parquet": encode_shard(1),
        "README.md": format_card(train="data/train-*", test="data/testing-*"),
    },
    "name data as the source": WRAPPED_TREE | list_images("assets/teaser.png"),
    "has splits in data": WRAPPED_TREE | list_images("data/teaser.png"),
    "labels.json is not a file": list_images("data/a.jpg data/b.jpg") | {"labels.json": {"labels": {"a": 0, "b": 1}}},
}
APPENDED_VERSIONS = {
    "voc with swapped lists": (
        build_voc(trainval="a", test="b"),
        build_voc(2, trainval="b", test="a"),
        "cat|test cat|test cat|trainval cat|trainval",
    ),
    "voc gains lists": (build_voc(), build_voc(2, train="b", test="a"), "cat|test cat|train cat|train cat|train"),
    "voc loses lists": (build_voc(train="a", val="b"), build_voc(2), "cat|train cat|train cat|train cat|val"),
    "coco in two directories": (
        list_images("day1/a.jpg") | {"x.json": format_coco("a.jpg")},
        list_images("day2/c.jpg") | {"x.json": format_coco("c.jpg")},
        "cat| cat|",
    ),
    "classes without a split": (WRAPPED_TREE, list_images("cat/e.jpg"), "cat|train cat|train dog|test dog|train"),
    "shard that the card lacks": (
        {"data/train-0.parquet": encode_shard(0), "README.md": format_card(train="data/train-*")},
        {"data/test-0.parquet": encode_shard(1)},
        "cat|test cat|train",
    ),
    "manifest gains a split column": (
        list_images("train/a.jpg test/b.jpg") | {"l.csv": "path,label\ntrain/a.jpg,x\ntest/b.jpg,y\n"},
        list_images("a.jpg") | {"l.csv": "path,label,split\na.jpg,x,test\n"},
        "x|test x|train y|test",
    ),
}


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_and_its_export_have_the_published_classes_and_splits(tmp_path, files, expected):
    source = write_files(tmp_path / "source", files)
    assert format_rows(source) == expected
    assert format_rows(rewrite_source(source, tmp_path / "export")) == expected


@pytest.mark.parametrize(("message", "files"), REFUSALS.items(), ids=REFUSALS)
def test_a_source_that_would_lose_images_or_labels_is_refused(tmp_path, message, files):
    with pytest.raises(misift.InputError, match=message):
        read_dataset(write_files(tmp_path, files))


def test_a_yolo_split_outside_the_dataset_is_not_replaced_by_a_directory_of_its_name(tmp_path):
    files = list_images("set/images/a.jpg holdout/images/c.jpg") | list_labels("set/labels/a.txt holdout/labels/c.txt")
    write_files(tmp_path, files | {"set/data.yaml": f"{NAMES}train: images\nval: ../holdout/images\n"})
    assert format_rows(tmp_path / "set/data.yaml") == "cat|train cat|val"


@pytest.mark.parametrize("name", ["folders", "parquet", "jsonl", "xlsx"])
def test_a_partly_filled_split_column_of_another_name_is_converted(tmp_path, name):
    manifest = "path,label,subset\na.jpg,x,train\nb.jpg,y,\nc.jpg,x,test\n"
    source = write_files(tmp_path / "source", list_images("a.jpg b.jpg c.jpg") | {"l.csv": manifest})
    export = rewrite_source(source, tmp_path / "export", config={"format": name})
    assert format_rows(export) == ("x|test x|train y|train" if name == "folders" else "x|test x|train y|")


def test_a_manifest_without_images_keeps_the_splits_of_its_paths(tmp_path):
    files = list_images("train/a.jpg test/c.jpg") | {"l.csv": "path,label\ntrain/a.jpg,x\ntest/c.jpg,y\n"}
    source = write_files(tmp_path / "source", files)
    export = rewrite_source(
        source, tmp_path / "export", keep=lambda rows: rows["label"] == "y", config={"manifest_only": True}
    )
    assert format_rows(export / "l.csv") == "y|test"


@pytest.mark.parametrize(("first", "second", "expected"), APPENDED_VERSIONS.values(), ids=APPENDED_VERSIONS)
def test_appended_versions_keep_their_splits_in_the_export(tmp_path, tiny_encoder, first, second, expected):
    for version, files in ("first", first), ("second", second):
        source = write_files(tmp_path / version, files)
        misift.ingest(source, tmp_path / "store", version, append=True, accept=True, **tiny_encoder)
    misift.export(tmp_path / "store", tmp_path / "export")
    assert format_rows(tmp_path / "export") == expected
    for path in (tmp_path / "export").glob("ImageSets/Main/train*.txt"):
        held_out = " ".join(file.read_text() for file in path.parent.glob("test.txt"))
        assert set(path.read_text().split()).isdisjoint(held_out.split())
