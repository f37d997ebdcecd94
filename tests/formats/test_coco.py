"""COCO files find their own images and splits, and their boxes lie in the upright image."""

import json

import numpy as np
import pytest
import yaml
from helpers import draw_photo, list_rows, read_dataset, rewrite_source, write_files
from PIL import ExifTags

import misift
from misift.kinds.boxes.columns import REGION_COLUMNS


def build_document(file_names, bbox=(10, 10, 20, 20), size=(80, 40), **fields):
    """One box of the class cat in each image."""
    images = [
        {"id": index, "file_name": name, "width": size[0], "height": size[1]} for index, name in enumerate(file_names)
    ]
    boxes = [{"id": image["id"], "image_id": image["id"], "category_id": 1, "bbox": bbox, **fields} for image in images]
    return {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}


ONE = build_document(["0.jpg"])
# Files, and the expected image names with their splits.
LAYOUTS = {
    "depth maps": (
        {"depth/0.jpg": None, "depth/1.jpg": None, "images/0.jpg": None, "a.json": build_document(["0.jpg", "1.jpg"])},
        [("images/0.jpg", ""), ("images/1.jpg", "")],
    ),
    "night": (
        {"images/day/0.jpg": None, "images/night/0.jpg": None, "annotations/instances_night.json": ONE},
        [("images/night/0.jpg", "")],
    ),
    "forty files": (
        {
            f"c{index:02}/{name}": content
            for index in range(40)
            for name, content in {"0.jpg": None, "a.json": ONE}.items()
        },
        [(f"c{index:02}/0.jpg", "") for index in range(40)],
    ),
    "keypoints alone": (
        {"val2017/0.jpg": None, "annotations/person_keypoints_val2017.json": ONE},
        [("val2017/0.jpg", "val2017")],
    ),
    "colons": (
        {"cam1/12:00:02.jpg": None, "cam2/12:00:02.jpg": None, "a.json": build_document(["cam2/12:00:02.jpg"])},
        [("cam2/12:00:02.jpg", "")],
    ),
    "splits in one file": (
        {"train/0.jpg": None, "test/1.jpg": None, "a.json": build_document(["train/0.jpg", "test/1.jpg"])},
        [("test/1.jpg", "test"), ("train/0.jpg", "train")],
    ),
    "the author's paths": (
        {"images/0.jpg": None, "a.json": build_document(["C:\\data\\images\\0.jpg"])},
        [("images/0.jpg", "")],
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_annotation_file_finds_its_images_and_splits(tmp_path, name):
    files, expected = LAYOUTS[name]
    assert list_rows(write_files(tmp_path, files)) == [(f"{image}#0", "cat", split) for image, split in expected]


def test_two_equally_likely_image_directories_are_refused_until_one_is_named(tmp_path):
    source = write_files(tmp_path / "source", {"left/0.jpg": None, "right/0.jpg": None, "a.json": ONE})
    with pytest.raises(misift.InputError, match=r"a\.json may be those in left or in right.*--image-directory"):
        read_dataset(source)
    export = rewrite_source(source, tmp_path / "export", image_directory="right")
    assert list_rows(export) == [("right/0.jpg#0", "cat", "")]


def test_an_annotation_file_without_any_image_is_refused(tmp_path):
    write_files(tmp_path, {"train/0.jpg": None, "train.json": ONE, "val.json": build_document(["1.jpg"])})
    with pytest.raises(misift.InputError, match=r"val\.json.*--allow-unmatched"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("bbox", "frame", "expected"),
    [
        ([10, 50, 20, 20], None, [0.25, 0.625, 0.75, 0.875]),  # fits only the upright image of 40 x 80
        ([50, 0, 20, 10], None, [0.75, 0.625, 1, 0.875]),  # fits only the stored one, which is turned clockwise
        ([0, 0, 20, 10], "upright", [0, 0, 0.5, 0.125]),
        ([0, 0, 20, 10], "stored", [0.75, 0, 1, 0.25]),
    ],
)
def test_boxes_of_an_image_whose_size_is_given_before_exif_rotation_are_upright(tmp_path, bbox, frame, expected):
    image = draw_photo(0, size=(80, 40))
    image.getexif()[ExifTags.Base.Orientation] = 6
    source = write_files(tmp_path / "source", {"0.jpg": image, "a.json": build_document(["0.jpg"], bbox)})
    if frame:
        with pytest.raises(misift.InputError, match="--box-frame"):
            read_dataset(source)
    assert np.allclose(read_dataset(source, box_frame=frame).annotations[REGION_COLUMNS], [expected])
    for name in "coco", "voc":
        export = rewrite_source(source, tmp_path / name, config={"format": name}, box_frame=frame)
        assert np.allclose(read_dataset(export, box_frame=frame).annotations[REGION_COLUMNS], [expected])


def test_cvats_rotation_gives_the_rotated_region(tmp_path):
    write_files(
        tmp_path, {"0.jpg": None, "a.json": build_document(["0.jpg"], [24, 16, 32, 8], attributes={"rotation": 90})}
    )
    assert np.allclose(read_dataset(tmp_path).annotations[REGION_COLUMNS], [[0.45, 0.1, 0.55, 0.9]])


def test_roboflows_root_category_is_no_class(tmp_path):
    categories = [
        {"id": 0, "name": "pothole", "supercategory": "none"},
        {"id": 1, "name": "pothole", "supercategory": "pothole"},
    ]
    document = ONE | {"categories": categories}
    source = write_files(tmp_path / "source", {"train/0.jpg": None, "train/_annotations.coco.json": document})
    assert list_rows(source) == [("train/0.jpg#0", "pothole", "train")]
    export = rewrite_source(source, tmp_path / "coco")
    assert json.loads((export / "train/_annotations.coco.json").read_text()) == json.loads(json.dumps(document))
    export = rewrite_source(source, tmp_path / "yolo", config={"format": "yolo"})
    assert yaml.safe_load((export / "data.yaml").read_text())["names"] == {0: "pothole"}


@pytest.mark.parametrize("name", ["coco", "yolo", "voc"])
def test_annotations_without_their_images_are_verified_too(tmp_path, name):
    source = write_files(tmp_path / "source", LAYOUTS["splits in one file"][0])
    export = rewrite_source(source, tmp_path / "export", config={"format": name, "manifest_only": True})
    assert list(export.rglob("*.jpg")) == [] and list(export.iterdir()) != []
