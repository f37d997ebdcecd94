"""YOLO's splits, label files and lines are read as Ultralytics and Darknet read them, or refused."""

import numpy as np
import pytest
from helpers import list_rows, read_dataset, rewrite_source, write_files

import misift
from misift.kinds.boxes.columns import REGION_COLUMNS

BOX = "0 0.5 0.5 0.2 0.2\n"
TWO_SPLITS = {
    "images/train/a.jpg": None,
    "labels/train/a.txt": BOX,
    "images/train/b.jpg": None,
    "labels/train/b.txt": BOX,
}
ROWS = [("images/train/a.jpg#0", "cat", "train"), ("images/train/b.jpg#0", "cat", "val")]
LISTS = {"train.txt": "./images/train/a.jpg", "val.txt": "./images/train/b.jpg"}
DESCRIPTIONS = {
    "autosplit": {
        "data.yaml": "train: images/autosplit_train.txt\nval: images/autosplit_val.txt\nnames: [cat]",
        "images/autosplit_train.txt": "./train/a.jpg",
        "images/autosplit_val.txt": "./train/b.jpg",
    },
    "path names the directory": LISTS | {"data.yaml": "path: ds\ntrain: train.txt\nval: val.txt\nnames: [cat]"},
    "validation": LISTS | {"data.yaml": "train: train.txt\nvalidation: val.txt\nnames: {0: cat}"},
    "nc and a class file": LISTS | {"data.yaml": "train: train.txt\nval: val.txt\nnc: 1", "classes.txt": "cat"},
    "darknet": {
        "obj.data": "classes = 1\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n",
        "obj.names": "cat\n",
        "train.txt": "data/images/train/a.jpg",
        "valid.txt": "data/images/train/b.jpg",
    },
    "val is part of train": LISTS | {"data.yaml": "train: images\nval: val.txt\nnames: [cat]"},
}


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_each_form_of_description_gives_its_splits_and_the_export_keeps_them(tmp_path, name):
    source = write_files(tmp_path / "ds", TWO_SPLITS | DESCRIPTIONS[name])
    assert list_rows(source) == ROWS
    export = rewrite_source(source, tmp_path / "export")
    assert list_rows(export) == ROWS
    if name == "darknet":
        assert list_rows(export / "obj.data") == ROWS


def test_classes_are_indices_if_the_description_gives_only_their_number(tmp_path):
    write_files(tmp_path, TWO_SPLITS | LISTS | {"data.yaml": "train: train.txt\nval: val.txt\nnc: 3"})
    assert [row[1:] for row in list_rows(tmp_path)] == [("0", "train"), ("0", "val")]
    assert read_dataset(tmp_path).layout["class_names"] == ["0", "1", "2"]


def test_images_that_no_split_lists_are_counted_and_stay_out(tmp_path):
    files = {f"datasets/{name}/{path}": content for name in ("a", "other") for path, content in TWO_SPLITS.items()}
    files |= {"datasets/a/images/train/omitted.jpg": None} | {
        f"datasets/a/{name}": text for name, text in LISTS.items()
    }
    write_files(tmp_path, files | {"data.yaml": "path: datasets/a\ntrain: train.txt\nval: val.txt\nnames: [cat]"})
    assert list_rows(tmp_path) == [(f"datasets/a/{name}", label, split) for name, label, split in ROWS]
    assert list(read_dataset(tmp_path).notes["skipped"].values()) == [3]
    assert len(list_rows(tmp_path, include_unlisted=True)) == 5


def test_a_description_may_lie_outside_its_dataset(tmp_path):
    write_files(tmp_path / "datasets/a", TWO_SPLITS | LISTS)
    write_files(tmp_path, {"project/a.yaml": "path: ../datasets/a\ntrain: train.txt\nval: val.txt\nnames: [cat]"})
    assert list_rows(tmp_path / "project/a.yaml") == ROWS
    assert list_rows(rewrite_source(tmp_path / "project/a.yaml", tmp_path / "export")) == ROWS


@pytest.mark.parametrize(
    ("image_name", "label_name"), [("my cat.jpg", "my%20cat.txt"), ("IMG_1.JPG", "img_1.TXT"), ("é.jpg", "e\u0301.txt")]
)
def test_a_label_file_is_matched_under_another_spelling_and_exported_under_the_images(tmp_path, image_name, label_name):
    source = write_files(tmp_path / "ds", {f"images/{image_name}": None, f"labels/{label_name}": BOX})
    assert list_rows(source) == [(f"images/{image_name}#0", "0", "")]
    assert (rewrite_source(source, tmp_path / "export") / "labels" / image_name).with_suffix(".txt").read_text() == BOX


YAML = {"data.yaml": "train: train.txt\nval: val.txt\nnames: [cat]"}
UNMATCHED = {
    r"typo\.txt is the label file of no image": LISTS | YAML | {"labels/train/typo.txt": BOX},
    r"val\.txt lists \./images/gone\.jpg": LISTS | YAML | {"val.txt": "./images/train/b.jpg\n./images/gone.jpg"},
    "valid/images as its val split": {"data.yaml": "train: images\nval: valid/images\nnames: [cat]"},
    "no val image has a label file": {
        "data.yaml": "train: images/train\nval: images/val\nnames: [cat]",
        "images/val/c.jpg": None,
    },
}


@pytest.mark.parametrize("message", UNMATCHED)
def test_what_matches_nothing_is_refused_by_name_and_counted_on_request(tmp_path, message):
    write_files(tmp_path, TWO_SPLITS | UNMATCHED[message])
    with pytest.raises(misift.InputError, match=f"{message}.*--allow-unmatched"):
        read_dataset(tmp_path)
    assert list(read_dataset(tmp_path, allow_unmatched=True).notes["skipped"].values()) == [1]


@pytest.mark.parametrize(
    ("line", "encoding", "expected"),
    [
        ("0 .1 .2 .5 .2 .3 .6 0.93", "polygon", [0.1, 0.2, 0.5, 0.6]),
        ("0 .5 .5 .2 .2 .45 .45 2 .55 .55 2", "box", [0.4, 0.4, 0.6, 0.6]),
        ("0 .5 .5 .2 .2 .45 .45 .55 .55", "box", [0.4, 0.4, 0.6, 0.6]),
    ],
)
def test_a_line_with_two_readings_is_refused_until_an_option_settles_it(tmp_path, line, encoding, expected):
    source = write_files(tmp_path / "ds", {"images/a.jpg": None, "labels/a.txt": line})
    with pytest.raises(misift.InputError, match=r"a\.txt.*--box-encoding"):
        read_dataset(source)
    assert np.allclose(read_dataset(source, box_encoding=encoding).annotations[REGION_COLUMNS], [expected])
    assert (
        rewrite_source(source, tmp_path / "export", box_encoding=encoding) / "labels/a.txt"
    ).read_text() == f"{line}\n"


def test_annotations_in_two_formats_are_refused_until_one_is_chosen(tmp_path):
    document = {"images": [{"id": 1, "file_name": "b.jpg"}], "annotations": [], "categories": []}
    write_files(tmp_path, TWO_SPLITS | LISTS | YAML | {"annotations/instances_val2017.json": document})
    with pytest.raises(misift.InputError, match=r"instances_val2017\.json.*data\.yaml.*--source-format"):
        read_dataset(tmp_path)
    assert list_rows(tmp_path, source_format="yolo") == list_rows(tmp_path / "data.yaml") == ROWS


def test_values_that_yaml_cannot_construct_are_exported_as_they_were(tmp_path):
    description = "train: images\nval: images\nnames: [=, <<]\nkpt_shape: [1, 2]\noperator: =\n"
    source = write_files(tmp_path / "ds", TWO_SPLITS | {"data.yaml": description})
    export = rewrite_source(source, tmp_path / "export")
    assert read_dataset(export).layout["class_names"] == ["=", "<<"]
    assert "kpt_shape: [1, 2]\noperator: =\n" in (export / "data.yaml").read_text()
