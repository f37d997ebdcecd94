"""Layouts that could be misread: each gives the right rows, or a refusal that names the cause."""

import json
import zipfile

import datasets
import numpy as np
import pandas as pd
import pytest
from helpers import (
    draw_photo,
    encode_image,
    list_rows,
    make_blobs,
    read_dataset,
    rewrite_source,
    write_files,
    write_tar,
)
from PIL import Image

import misift
from misift.formats.python_objects import save_object
from misift.kinds.boxes.columns import REGION_COLUMNS

PHOTOS = [encode_image(draw_photo(seed, size=(80, 40))) for seed in range(4)]
SHARD = pd.DataFrame({"image": [{"bytes": data, "path": ""} for data in PHOTOS[:2]], "label": ["cat", "dog"]})


def draw_mask(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 4, (2, 4), "u1")).resize(
        (80, 40), Image.Resampling.NEAREST
    )


def test_a_directory_that_wraps_the_splits_is_no_class(tmp_path):
    source = write_files(
        tmp_path / "source", {"README": "x", "data/train/cat/a.jpg": None, "data/test/dog/d.jpg": None}
    )
    expected = [("data/test/dog/d.jpg", "dog", "test"), ("data/train/cat/a.jpg", "cat", "train")]
    assert list_rows(source) == list_rows(rewrite_source(source, tmp_path / "export")) == expected


def test_one_directory_of_directories_may_be_a_class_or_hold_the_classes(tmp_path):
    write_files(tmp_path, {"pets/cat/a.jpg": None, "pets/dog/b.jpg": None})
    with pytest.raises(misift.InputError, match=r"name pets as the source.*--source-format folders"):
        read_dataset(tmp_path)
    assert {label for _, label, _ in list_rows(tmp_path, source_format="folders")} == {"pets"}


def test_annotation_files_of_an_unknown_format_are_not_ignored(tmp_path):
    write_files(tmp_path, {"a.jpg": None, "a.json": {"shapes": [{"label": "cat"}]}})
    with pytest.raises(misift.InputError, match=r"a\.json.*--source-format folders"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "pattern", [("val/{}.png", "valannot/{}.png"), ("images/{}.jpg", "masks/{}.png"), ("a/{}.png", "a/{}_mask.png")]
)
def test_masks_are_refused(tmp_path, pattern):
    for index in range(3):
        write_files(tmp_path, {pattern[0].format(index): None, pattern[1].format(index): draw_mask(index)})
    with pytest.raises(misift.InputError, match="is a mask of"):
        read_dataset(tmp_path)
    assert len(list_rows(tmp_path, single_label=True)) == 6


def test_photos_of_a_class_named_mask_are_no_masks(tmp_path):
    write_files(tmp_path, {f"{label}/{index}.jpg": None for label in ("mask", "face") for index in range(3)})
    assert len(list_rows(tmp_path)) == 6


@pytest.mark.parametrize(
    "rows",
    [
        "a,cat;dog\nb,cat\nc,dog",
        'a,"cat, dog"\nb,"dog, fox"\nc,"cat, fox"',
        "a,cat dog\nb,cat fox\nc,cat\nd,dog\ne,fox",
        "a,\"['cat', 'dog']\"\nb,['cat']",
        "a,cat\na,dog\nb,cat\nb,fox",
    ],
)
def test_multi_label_data_is_refused(tmp_path, rows):
    write_files(tmp_path, {"m.csv": f"path,label\n{rows}"})
    with pytest.raises(misift.InputError, match=r"multi-label.*--single-label"):
        read_dataset(tmp_path / "m.csv")
    assert len(list_rows(tmp_path / "m.csv", single_label=True)) == rows.count("\n") + 1


def test_names_with_separators_are_single_labels_and_audit_refuses_combinations():
    embeddings, labels = make_blobs(40)
    assert (
        len(misift.audit(embeddings, np.array(["tench, Tinca tinca", "hot dog", "dog", "Apple rust leaf"])[labels]))
        == 40
    )
    with pytest.raises(misift.InputError, match="'cat;dog'"):
        misift.audit(embeddings, np.array(["cat", "dog", "cat;dog", "fox"])[labels])


def test_a_shards_own_name_gives_its_split_before_its_directory_does(tmp_path):
    write_files(
        tmp_path, {f"test_set_v2/{split}-00000-of-00001.parquet": SHARD.to_parquet() for split in ("train", "extra")}
    )
    assert sorted(split for _, _, split in list_rows(tmp_path)) == ["extra", "extra", "train", "train"]


def test_two_configurations_are_refused_until_one_is_named(tmp_path):
    write_files(tmp_path, {f"{name}/train-00000-of-00001.parquet": SHARD.to_parquet() for name in ("full", "small")})
    with pytest.raises(misift.InputError, match=r"several configurations \(full, small\)"):
        read_dataset(tmp_path)
    assert len(list_rows(tmp_path / "small")) == 2


def test_a_dataset_card_gives_the_splits_and_the_export_has_one(tmp_path):
    card = "---\nconfigs:\n- data_files: [{split: train, path: a*}, {split: test, path: b*}]\n---\n"
    files = {f"{name}.parquet": SHARD.to_parquet() for name in "abc"}
    export = rewrite_source(write_files(tmp_path / "source", files | {"README.md": card}), tmp_path / "export")
    assert sorted(split for _, _, split in list_rows(export)) == ["test", "test", "train", "train"]


def test_hugging_faces_objects_are_boxes(tmp_path):
    objects = {"bbox": [[0, 0, 40, 20], [40, 10, 20, 30]], "categories": [0, 1], "area": [800, 600]}
    files = {"train/a.jpg": None, "train/metadata.jsonl": json.dumps({"file_name": "a.jpg", "objects": objects})}
    source = write_files(tmp_path / "source", files)
    assert np.allclose(read_dataset(source).annotations[REGION_COLUMNS], [[0, 0, 0.5, 0.5], [0.5, 0.25, 0.75, 1]])
    export = rewrite_source(source, tmp_path / "export", keep=lambda rows: rows["label"] == "1")
    loaded = datasets.load_dataset("imagefolder", data_dir=str(export), cache_dir=str(tmp_path / "cache"))
    assert loaded["train"][0]["objects"] == {name: values[1:] for name, values in objects.items()}


def test_a_webdataset_sample_has_its_photo_and_its_label_under_any_extension(tmp_path):
    members = {"0.image.jpg": PHOTOS[0], "0.seg.png": encode_image(draw_mask(0), "PNG"), "0.CLS": b"3"}
    write_tar(tmp_path / "source/train-0.tar", members)
    write_files(tmp_path / "source", {"teaser.png": None})
    dataset = read_dataset(tmp_path / "source")
    assert list(dataset.files.iter_items()) == PHOTOS[:1] and dataset.annotations["label"].tolist() == [3]
    assert list_rows(rewrite_source(tmp_path / "source", tmp_path / "export")) == [("0", "3", "train")]


def test_webdataset_keys_with_dots_are_refused(tmp_path):
    members = {"1700.001.jpg": PHOTOS[0], "1700.001.cls": b"0", "1700.002.jpg": PHOTOS[1], "1700.002.cls": b"1"}
    write_tar(tmp_path / "a.tar", members)
    with pytest.raises(misift.InputError, match=r"a\.tar/1700 has several image members.*first dot"):
        read_dataset(tmp_path / "a.tar")


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_a_manifest_beside_an_archive_of_its_images_names_that_cause(tmp_path):
    write_zip(tmp_path / "images.zip", {"a.jpg": PHOTOS[0]})
    write_files(tmp_path, {"metadata.csv": "file_name,label\na.jpg,cat"})
    for path in tmp_path, tmp_path / "metadata.csv":
        with pytest.raises(misift.InputError, match=r"unpack .*images\.zip"):
            read_dataset(path)


def test_deflate64_is_named(tmp_path):
    data = bytearray(write_zip(tmp_path / "a.zip", {"cat/a.jpg": PHOTOS[0]}).read_bytes())
    data[data.rindex(b"PK\1\2") + 10] = 9  # the method in the central directory
    with pytest.raises(misift.InputError, match="deflate64"):
        read_dataset(write_files(tmp_path, {"a.zip": bytes(data)}) / "a.zip")


def test_zip_names_in_a_legacy_encoding_need_its_name(tmp_path):
    data = write_zip(tmp_path / "a.zip", {"NAME/a.jpg": PHOTOS[0], "dog/b.jpg": PHOTOS[1]}).read_bytes()
    write_files(tmp_path, {"a.zip": data.replace(b"NAME/", "猫咪/".encode("gbk"))})
    with pytest.raises(misift.InputError, match="--archive-encoding"):
        read_dataset(tmp_path / "a.zip")
    assert [label for _, label, _ in list_rows(tmp_path / "a.zip", archive_encoding="gbk")] == ["dog", "猫咪"]


def test_a_manifest_finds_files_whose_accents_are_decomposed(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"cafe\u0301.jpg": PHOTOS[0], "m.csv": "path,label\ncafé.jpg,cat"})
    assert list(read_dataset(path).files.iter_items()) == PHOTOS[:1]


NESTED_JSON = "[" * 200_000 + "]" * 200_000
NESTED_FILES = {
    "a.xml": "<annotation>" + "<a>" * 2000 + "</a>" * 2000 + "</annotation>",
    "data.yaml": "names: " + "[" * 1000 + "]" * 1000,
    "coco.json": f'{{"images": [], "annotations": [], "categories": [], "info": {NESTED_JSON}}}',
    "metadata.jsonl": f'{{"file_name": "a.jpg", "label": "cat", "note": {NESTED_JSON}}}',
}


@pytest.mark.parametrize("name", NESTED_FILES)
def test_a_deeply_nested_file_is_refused_by_name(tmp_path, name):
    with pytest.raises(misift.InputError, match=f"{name}.* nested"):
        read_dataset(write_files(tmp_path, {"a.jpg": None, name: NESTED_FILES[name]}))


@pytest.mark.parametrize("kind", ["frame", "arrays", "pairs", "image folder", "hugging face"])
def test_a_dict_of_datasets_gives_one_split_per_key(tmp_path, kind):
    import torchvision

    def build_part(seed):
        images = [draw_photo(seed + index, size=(40, 40)) for index in range(2)]
        root = write_files(tmp_path / str(seed), {"0/a.png": images[0], "1/b.png": images[1]})
        return {
            "frame": pd.DataFrame({"image": images, "label": [0, 1]}),
            "arrays": (np.stack(images), [0, 1]),
            "pairs": list(zip(images, [0, 1], strict=True)),
            "image folder": torchvision.datasets.ImageFolder(root),
            "hugging face": datasets.Dataset.from_dict({"image": images, "label": [0, 1]}),
        }[kind]

    path = save_object({"train": build_part(0), "test": build_part(2)})
    expected = [("0", "test"), ("0", "train"), ("1", "test"), ("1", "train")]
    for source in path, rewrite_source(path, tmp_path / "export"):
        assert sorted(row[1:] for row in list_rows(source)) == expected
