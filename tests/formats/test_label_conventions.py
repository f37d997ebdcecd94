"""Labels are read as Hugging Face, torchvision, pandas and Excel mean them."""

import datasets
import pandas as pd
import pytest
import torchvision
from helpers import (
    commit_all,
    init_git_repository,
    load_small_digits,
    rewrite_source,
    run_command,
    save_class_directories,
)
from PIL import Image

from misift import InputError
from misift.config import Source
from misift.formats.python_objects import save_object
from misift.formats.registry import open_source
from misift.formats.revisions import fetch_revision

IMAGES = load_small_digits()[0]


def read_labels(path):
    return open_source(Source(path=path)).annotations["label"].astype("str").fillna("").tolist()


def save_shard(path, names, labels):
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=names)})
    images = list(map(Image.fromarray, IMAGES[: len(labels)]))
    datasets.Dataset.from_dict({"image": images, "label": labels}, features).to_parquet(path)


def test_each_shard_has_its_own_class_names_and_a_banner_is_no_sample(tmp_path):
    save_shard(tmp_path / "source/data/a.parquet", ["cat", "dog"], [0, 1])
    save_shard(tmp_path / "source/data/b.parquet", ["dog", "fox", "cat"], [0, 1, 2, -1])
    Image.fromarray(IMAGES[0]).save(tmp_path / "source/banner.png")
    expected = ["cat", "dog", "dog", "fox", "cat", ""]
    assert read_labels(tmp_path / "source") == expected
    export = rewrite_source(tmp_path / "source", tmp_path / "export")
    assert read_labels(export) == expected and read_labels(export / "data/b.parquet") == expected[2:]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("subdirectories", [["", ""], ["batch1", "batch2"]])
def test_metadata_files_per_split_give_the_labels(tmp_path, suffix, subdirectories):
    for split, columns in (("train", {"label": ["cat", "dog"]}), ("test", {"caption": ["a", "b"]})):
        paths = save_class_directories(
            tmp_path / "source" / split, IMAGES[:2], [name or "." for name in subdirectories]
        )
        table, path = (
            pd.DataFrame({"file_name": [path.removeprefix("./") for path in paths], **columns}),
            tmp_path / "source" / split / f"metadata.{suffix}",
        )
        table.to_csv(path, index=False) if suffix == "csv" else table.to_json(path, orient="records", lines=True)
    export = rewrite_source(tmp_path / "source", tmp_path / "export")
    samples = open_source(Source(path=tmp_path / "source")).annotations
    assert samples[["split", "label"]].fillna("").to_numpy().tolist() == [
        ["test", ""],
        ["test", ""],
        ["train", "cat"],
        ["train", "dog"],
    ]
    pd.testing.assert_frame_equal(open_source(Source(path=export)).annotations, samples)
    loaded = datasets.load_dataset(
        "imagefolder", data_dir=str(export / "train"), split="train", cache_dir=str(tmp_path / "hf")
    )
    assert list(loaded["label"]) == ["cat", "dog"]


def test_two_manifests_of_the_same_images_are_ambiguous(tmp_path):
    paths = save_class_directories(tmp_path, IMAGES[:2], ["batch1", "batch2"])
    for name in ("old.csv", "new.csv"):
        pd.DataFrame({"path": paths, "label": name}).to_csv(tmp_path / name, index=False)
    with pytest.raises(InputError, match="several manifests"):
        read_labels(tmp_path)


@pytest.mark.parametrize(("labels", "expected"), [([0, 2, -1], ["0", "2", ""]), ([1, -1, 1], ["1", "-1", "1"])])
def test_minus_one_is_unlabeled_except_in_a_binary_sign_coding(tmp_path, labels, expected):
    frame = pd.DataFrame({"e0": [0.1, 0.2, 0.3], "e1": 1.0, "label": labels})
    frame.to_csv(tmp_path / "d.csv", index=False)
    for index, path in enumerate((save_object(frame), save_object((IMAGES[:3], labels)), tmp_path / "d.csv")):
        assert read_labels(path) == expected == read_labels(rewrite_source(path, tmp_path / str(index)))
    assert pd.read_csv(tmp_path / "2/d.csv")["label"].tolist() == labels


class SynonymDataset:
    """Like Imagenette, with a tuple of names per class; like STL10's unlabeled split, with the label -1."""

    classes = (("tench", "Tinca tinca"), ("church", "church building"))

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return Image.fromarray(IMAGES[index]), index - 1


def test_torchvision_class_tuples_and_unlabeled_samples():
    assert read_labels(save_object(SynonymDataset())) == ["", "tench", "church"]


def test_an_image_folder_gives_its_own_samples_and_class_names(tmp_path):
    save_class_directories(tmp_path / "eurosat/2750", IMAGES[:4], ["a", "a", "b", "b"])
    assert save_object(torchvision.datasets.EuroSAT(tmp_path)) == tmp_path / "eurosat/2750"
    dataset = torchvision.datasets.ImageFolder(tmp_path / "eurosat/2750", is_valid_file=lambda path: "0001" not in path)
    dataset.classes, dataset.samples[1] = ["forest", "river"], (dataset.samples[1][0], 0)
    export = rewrite_source(save_object(dataset), tmp_path / "export")
    assert sorted(path.relative_to(export).as_posix() for path in export.rglob("*.png")) == [
        "forest/0000.png",
        "forest/0002.png",
        "river/0003.png",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("labels", [["café", "Größe"], ["é", "5 €"], ["œuf", "90°"], ["Ä", "Ö"], ["niño", "l’été"]])  # noqa: RUF001
def test_excel_encodings_read_alike(tmp_path, encoding, labels):
    (tmp_path / "m.csv").write_bytes(f"path;label\r\na.png;{labels[0]}\r\nb.png;{labels[1]}\r\n".encode(encoding))
    assert read_labels(tmp_path / "m.csv") == labels


def test_a_git_lfs_pointer_in_place_of_a_shard_is_named(tmp_path):
    (tmp_path / "train.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="Git LFS"):
        read_labels(tmp_path)


def test_a_source_name_at_a_revision_is_not_a_glob(tmp_path):
    init_git_repository(tmp_path)
    run_command("dvc", "init", "-q", cwd=tmp_path)
    save_class_directories(tmp_path / "set[1]", IMAGES[:2], ["a*", "b"])
    save_class_directories(tmp_path / "set1", IMAGES[:2], ["x", "y"])
    commit_all(tmp_path, "first")
    assert read_labels(fetch_revision(Source(path=tmp_path / "set[1]", rev="first"), tmp_path / "copy").path) == [
        "a*",
        "b",
    ]


def test_minus_one_beside_zero_and_one_is_a_class_except_in_a_data_frame(tmp_path):
    frame = pd.DataFrame({"e0": [0.1, 0.2, 0.3], "e1": 1.0, "label": [-1, 0, 1]})
    frame.to_csv(tmp_path / "d.csv", index=False)
    assert (read_labels(tmp_path / "d.csv"), read_labels(save_object(frame))) == (["-1", "0", "1"], ["", "0", "1"])


def test_valid_utf_8_is_never_read_as_windows_1252(tmp_path):
    (tmp_path / "m.csv").write_text("path,label\n" + "a.png,猫\nb.png,β\n" * 150, "utf-8")
    assert read_labels(tmp_path / "m.csv") == ["猫", "β"] * 150


def test_only_manifests_that_are_one_per_split_are_merged(tmp_path):
    paths = save_class_directories(tmp_path, IMAGES[:4], ["x", "x", "z", "z"])
    pd.DataFrame({"file_name": ["0000.png"], "category": "other"}).to_csv(tmp_path / "x/metadata.csv", index=False)
    assert read_labels(tmp_path) == ["x", "x", "z", "z"]
    (tmp_path / "x/metadata.csv").unlink()
    pd.DataFrame({"path": paths[:3], "label": "cat"}).to_csv(tmp_path / "train.csv", index=False)
    pd.DataFrame({"path": paths[3:], "label": "dog"}).to_csv(tmp_path / "sample_submission.csv", index=False)
    with pytest.raises(InputError, match="several manifests"):
        read_labels(tmp_path)
    (tmp_path / "sample_submission.csv").rename(tmp_path / "test.csv")
    assert read_labels(tmp_path) == ["dog", "cat", "cat", "cat"]
