import numpy as np
import pytest
from helpers import load_small_digits, save_class_directories

from misift import InputError
from misift.config import Source
from misift.formats import idx
from misift.formats.registry import open_source

ROWS = [["a/é, x.png", "007"], ["b/2.png", "NA"], ["b/3.png", "None"]]
MANIFEST = 'path,label\n"a/é, x.png",007\nb/2.png,NA\nb/3.png,None\n'


def read_manifest(tmp_path, text, name="labels.csv", **columns):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_source(Source(path=tmp_path / name, **columns))


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        "\ufeff" + MANIFEST.replace("\n", "\r\n").replace("/", "\\"),
        "File Name;CLASS\na/é, x.png;007\n;\nb/2.png;NA\n\nb/3.png;None\n;\n",
        'path, label\n"a/é, x.png", 007\nb/2.png, NA\nb/3.png, None\n',
        "Delivery, week 3\n\n" + MANIFEST,
        "Delivery;;\n;;\npath;label;\na/é, x.png;007;\nb/2.png;NA;\nb/3.png;None;\n",
        "path\tlabel\na/é, x.png\t007\nb/2.png\tNA\nb/3.png\tNone",
        MANIFEST.encode("cp1252"),
        MANIFEST.encode("utf-16"),
    ],
)
def test_spreadsheet_dialects_and_encodings_parse_identically(tmp_path, text):
    assert read_manifest(tmp_path, text).annotations[["id", "label"]].to_numpy().tolist() == ROWS


def test_integers_stay_integers_and_blanks_are_unlabeled(tmp_path):
    labels = read_manifest(tmp_path, "path,label\na,1\nb,\nc,-20\n").annotations["label"]
    assert labels.dtype == "Int64" and labels.fillna(99).tolist() == [1, 99, -20]


def test_spellings_merge_but_single_letters_do_not(tmp_path):
    dataset = read_manifest(tmp_path, "path,label\n1,cat\n2,cat\n3, Cat\n4,a\n5,A\n")
    assert dataset.annotations["label"].tolist() == ["cat", "cat", "cat", "a", "A"]
    assert dataset.notes["merged_labels"] == {"cat": [" Cat"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,category2\na,b\n", r"no label column \(found: file, category2\); name it with --label-column"),
        ("file,label,class\na,b,c\n", "several possible label columns: label, class"),
        ("photo,label\na,b\n", "--image-column"),
        ("path,label\na,b\nc,d,e\nf,g\n", "line 3"),
        ("path,label\na\0,b\n", "NUL"),
        ("path,label\n", "between 1 and"),
        ("", "not a well-formed table"),
    ],
)
def test_a_malformed_manifest_is_rejected_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path, text)


def test_named_columns_resolve_an_ambiguous_manifest(tmp_path):
    dataset = read_manifest(
        tmp_path,
        "photo,label,class,key,by\na,b,c,k1,s\n",
        label_column="Class",
        image_column="photo",
        id_column="key",
        group_column="by",
    )
    assert dataset.annotations.loc[0, ["id", "label", "group"]].tolist() == ["k1", "c", "s"]


def test_numbered_columns_are_an_embedding_and_other_numbers_are_not(tmp_path):
    dataset = read_manifest(tmp_path, "id,width,e0,e1,label\nx,9,0.5,1e-3,a\n")
    np.testing.assert_array_equal(dataset.embeddings, [[0.5, 0.001]])


def test_class_directories_count_skipped_files_and_find_splits_and_images_without_suffix(tmp_path):
    images = load_small_digits()[0]
    save_class_directories(tmp_path / "train", images[:2], ["a", "b"])
    save_class_directories(tmp_path / "val", images[2:3], ["a"], start=2)
    (tmp_path / "train/b/0001.png").rename(tmp_path / "train/b/scan")
    for name in (
        ".DS_Store",
        "train/a/Thumbs.db",
        "train/a/._0.png",
        "__MACOSX/a/x.png",
        "train/.git/x.png",
        "notes.txt",
        "val/a/x.HEIC",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    dataset = open_source(Source(path=tmp_path))
    assert dataset.annotations["id"].tolist() == ["train/a/0000.png", "train/b/scan", "val/a/0002.png", "val/a/x.HEIC"]
    assert dataset.annotations["label"].tolist() == ["a", "b", "a", "a"]
    assert dataset.notes["skipped"] == {"hidden or system files and folders": 5, "files that are not images": 1}


def test_a_manifest_in_the_directory_overrides_directory_names(tmp_path):
    paths = save_class_directories(tmp_path, load_small_digits()[0][:2], ["batch1", "batch2"])
    (tmp_path / "labels.csv").write_text(f"path,label\n{paths[0]},cat\n{paths[1]},dog\n")
    assert open_source(Source(path=tmp_path)).annotations["label"].tolist() == ["cat", "dog"]


def test_keras_names_give_splits(tmp_path):
    images = load_small_digits()[0]
    np.savez(tmp_path / "k.npz", x_test=images[:1], y_test=[[3]], x_train=images[1:3], y_train=[[1], [2]])
    samples = open_source(Source(path=tmp_path / "k.npz")).annotations
    assert samples[["label", "split"]].to_numpy().tolist() == [[1, "train"], [2, "train"], [3, "test"]]


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_truncated_idx_file_is_rejected(tmp_path, suffix):
    file = tmp_path / f"train-images-idx3-ubyte{suffix}"
    idx.write_array(file, load_small_digits()[0])
    idx.write_array(tmp_path / "train-labels-idx1-ubyte", np.zeros(600, np.uint8))
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(InputError, match="truncated"):
        open_source(Source(path=tmp_path))


def test_split_directories_are_never_parsed_as_classes(tmp_path):
    save_class_directories(tmp_path, load_small_digits()[0][:2], ["train", "test"])
    samples = open_source(Source(path=tmp_path)).annotations
    assert samples["label"].isna().all() and samples["split"].tolist() == ["test", "train"]
    (tmp_path / "labels.mat").write_bytes(b"")
    with pytest.raises(InputError, match="no labels in its directory names"):
        open_source(Source(path=tmp_path))


def test_images_that_a_manifest_omits_are_counted(tmp_path):
    paths = save_class_directories(tmp_path, load_small_digits()[0][:3], ["train", "test", "test"])
    (tmp_path / "labels.csv").write_text(f"path,label\n{paths[0]},cat\n{paths[1]},dog\n")
    dataset = open_source(Source(path=tmp_path))
    assert dataset.notes["skipped"] == {"images that labels.csv does not list": 1}
    assert dataset.annotations["split"].tolist() == ["train", "test"]


def test_box_coordinates_are_not_an_embedding(tmp_path):
    with pytest.raises(InputError, match="--image-column"):
        read_manifest(tmp_path, "picture,label,x1,y1,x2,y2\na.png,cat,1,2,3,4\n")


def test_a_file_that_changes_after_it_was_hashed_is_rejected(tmp_path):
    paths = save_class_directories(tmp_path, load_small_digits()[0][:2], ["a", "b"])
    dataset = open_source(Source(path=tmp_path))
    (tmp_path / paths[1]).unlink()
    with pytest.raises(InputError, match="changed while"):
        list(dataset.select_items(np.arange(2)).iter_items())
