"""Pascal VOC's lists, encodings and pixel convention."""

import json
from xml.etree import ElementTree

import pytest
from helpers import list_rows, read_dataset, rewrite_source, write_files

import misift
from misift.formats.boxes.voc import CORNERS


def format_annotation(label="cat", corners=(1, 1, 80, 40)):
    bounds = "".join(f"<{name}>{value}</{name}>" for name, value in zip(CORNERS, corners, strict=True))
    size = "<size><width>80</width><height>40</height></size>"
    return f"<annotation>{size}<object><name>{label}</name><bndbox>{bounds}</bndbox></object></annotation>"


def build_files(*entries):
    images = {f"JPEGImages/{entry}.jpg": None for entry in entries}
    return images | {f"Annotations/{entry}.xml": format_annotation() for entry in entries}


def test_list_entries_with_directories_give_splits_and_are_exported(tmp_path):
    lists = {"ImageSets/Main/train.txt": "v1/frame_0\nv1/frame_1\n", "ImageSets/Main/val.txt": "v2/frame_0\n"}
    source = write_files(tmp_path / "source", build_files("v1/frame_0", "v1/frame_1", "v2/frame_0") | lists)
    assert [split for _, _, split in list_rows(source)] == ["train", "train", "val"]
    export = rewrite_source(source, tmp_path / "export", keep=lambda rows: ~rows["id"].str.contains("v1/frame_0"))
    assert [(export / name).read_text() for name in lists] == ["v1/frame_1\n", "v2/frame_0\n"]


def test_the_lists_define_the_dataset_and_must_name_annotation_files(tmp_path):
    write_files(tmp_path, build_files("a", "b") | {"ImageSets/Main/train.txt": "a\n"})
    assert list_rows(tmp_path) == [("JPEGImages/a.jpg#0", "cat", "train")]
    assert len(list_rows(tmp_path, include_unlisted=True)) == 2
    write_files(tmp_path, {"ImageSets/Main/val.txt": "b\ntypo\n"})
    with pytest.raises(misift.InputError, match=r"val\.txt lists 'typo'.*--allow-unmatched"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("declared", "label"), [("GB2312", "安全帽"), ("Shift_JIS", "猫"), ("ISO-8859-2", "łoś"), ("UTF-16", "é")]
)
def test_the_declared_encoding_is_used(tmp_path, declared, label):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n{format_annotation(label)}'
    source = write_files(tmp_path / "source", {"a.jpg": None, "a.xml": text.encode(declared)})
    assert list_rows(source) == list_rows(rewrite_source(source, tmp_path / "export")) == [("a.jpg#0", label, "")]


def test_pixels_are_numbered_from_one(tmp_path):
    source = write_files(tmp_path / "source", build_files("a"))
    coco = rewrite_source(source, tmp_path / "coco", config={"format": "coco"})
    assert json.loads((coco / "train/_annotations.coco.json").read_text())["annotations"][0]["bbox"] == [0, 0, 80, 40]
    root = ElementTree.parse(rewrite_source(coco, tmp_path / "voc", config={"format": "voc"}) / "Annotations/a.xml")
    assert [root.findtext(f"object/bndbox/{name}") for name in CORNERS] == ["1", "1", "80", "40"]


def test_a_label_with_a_control_character_gives_valid_xml_and_reads_back(tmp_path):
    files = {"images/a.jpg": None, "labels/a.txt": "0 .5 .5 .5 .5", "data.yaml": 'names: ["a\\vb"]'}
    export = rewrite_source(write_files(tmp_path / "source", files), tmp_path / "export", config={"format": "voc"})
    assert ElementTree.parse(export / "Annotations/a.xml").findtext("object/name") == "a_x000B_b"
    assert list_rows(export) == [("JPEGImages/a.jpg#0", "a\vb", "")]
