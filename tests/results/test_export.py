"""One dataset in every format: the same verdicts, and an export that the format's usual reader loads."""

import json

import datasets
import numpy as np
import pandas as pd
import pytest
from helpers import CLASS_NAMES, flip, load_small_digits, make_blobs, read_tree, save_class_directories, save_embeddings
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.datasets.mnist import read_label_file

import misift
from misift.formats import idx

IMAGES, LABELS, TRUE_LABELS = load_small_digits()
CLASS_INDICES = np.array([list(CLASS_NAMES).index(label) for label in LABELS], np.uint8)


def write_class_directories(root):
    save_class_directories(root, IMAGES, LABELS)
    return root, read_directory_labels


def read_directory_labels(destination):
    dataset = ImageFolder(destination)
    return [dataset.classes[class_index] for _, class_index in dataset]


def make_manifest_writer(name, write, read):
    def write_source(root):
        frame = pd.DataFrame(
            {"Path": save_class_directories(root, IMAGES, ["all"] * 600), "label": LABELS, "note": "x"}
        )
        write(frame, root / name)

        def read_labels(destination):
            table = read(destination / name)
            assert list(table) == list(frame)
            assert all((destination / path).read_bytes() == (root / path).read_bytes() for path in table["Path"])
            return table["label"]

        return root / name, read_labels

    return write_source


def write_hugging_face(root):
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=CLASS_NAMES.tolist())})
    dataset = datasets.Dataset.from_dict({"img": list(map(Image.fromarray, IMAGES)), "label": CLASS_INDICES}, features)
    for shard in range(2):
        dataset.shard(2, shard).to_parquet(root / f"data/train-0000{shard}-of-00002.parquet")

    def read_labels(destination):
        loaded = datasets.Dataset.from_parquet(
            sorted(map(str, destination.glob("data/*"))), cache_dir=str(destination.parent / "hf")
        )
        assert loaded.features == features and loaded[0]["img"].size == (8, 8)
        return CLASS_NAMES[list(loaded["label"])]

    return root, read_labels


def write_idx(root):
    idx.write_array(root / "train-images-idx3-ubyte", IMAGES)
    idx.write_array(root / "train-labels-idx1-ubyte", CLASS_INDICES)
    return root, lambda destination: CLASS_NAMES[read_label_file(str(destination / "train-labels-idx1-ubyte"))]


def write_npz(root):
    np.savez(root / "d.npz", images=IMAGES, labels=LABELS, weights=np.ones((600, 2)), class_names=CLASS_NAMES)

    def read_labels(destination):
        loaded = np.load(destination / "d.npz")
        assert (
            len(loaded["images"]) == len(loaded["weights"]) and loaded["class_names"].tolist() == CLASS_NAMES.tolist()
        )
        return loaded["labels"]

    return root / "d.npz", read_labels


class PairDataset:
    classes, transform = CLASS_NAMES.tolist(), None

    def __len__(self):
        return 600

    def __getitem__(self, row):
        return Image.fromarray(IMAGES[row]), CLASS_INDICES[row]


def make_object_source(source):
    return lambda root: (source, lambda destination: pd.read_parquet(destination / "data.parquet")["label"])


FORMATS = {
    "folders": write_class_directories,
    "csv": make_manifest_writer(
        "m.csv", lambda t, p: t.to_csv(p, sep=";", index=False), lambda p: pd.read_csv(p, sep=";")
    ),
    "jsonl": make_manifest_writer(
        "m.jsonl", lambda t, p: t.to_json(p, orient="records", lines=True), lambda p: pd.read_json(p, lines=True)
    ),
    "parquet": make_manifest_writer("m.parquet", pd.DataFrame.to_parquet, pd.read_parquet),
    "hugging face": write_hugging_face,
    "idx": write_idx,
    "npz": write_npz,
    "dataset": make_object_source(PairDataset()),
    "frame": make_object_source(pd.DataFrame({"image": list(IMAGES), "label": LABELS})),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return misift.clean((IMAGES, LABELS), tmp_path_factory.mktemp("expected")).samples


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_gets_the_same_verdicts_and_exports_in_the_same_format(format_name, tmp_path, expected):
    (root := tmp_path / "source").mkdir()
    source, read_labels = FORMATS[format_name](root)
    before = read_tree(root)
    table = misift.clean(source, tmp_path / "run").samples
    if format_name == "folders":
        table = table.sort_values("id", key=lambda ids: ids.str[-8:], ignore_index=True)
    pd.testing.assert_frame_equal(table[["verdict", "mi", "p_mislabeled"]], expected[["verdict", "mi", "p_mislabeled"]])

    misift.export(tmp_path / "run", tmp_path / "kept")
    assert sorted(read_labels(tmp_path / "kept")) == sorted(LABELS[table["keep"]])
    assert len(pd.read_csv(tmp_path / "kept/left_out.csv")) == (~table["keep"]).sum() > 40
    counts = misift.export(tmp_path / "run", tmp_path / "relabeled", relabel=True)
    is_exported = table["keep"] | ((table["verdict"] == "mislabeled") & (table["p_suggested"] >= 0.9))
    assert sorted(read_labels(tmp_path / "relabeled")) == sorted(
        expected["suggested_label"].where(~table["keep"], LABELS)[is_exported]
    )
    assert counts.relabelled > 40 and counts.kept + counts.left_out == 600
    assert read_tree(root) == before


def test_absolute_and_parent_paths_are_confined_to_the_destination(tmp_path):
    paths = save_class_directories(tmp_path / "photos", IMAGES, ["all"] * 600)
    (tmp_path / "lists").mkdir()
    paths = [f"../photos/{path}" if row % 2 else str(tmp_path / "photos" / path) for row, path in enumerate(paths)]
    pd.DataFrame({"path": paths, "label": np.char.add("../", LABELS)}).to_csv(tmp_path / "lists/m.csv", index=False)
    run = misift.clean(tmp_path / "lists/m.csv", tmp_path / "run")
    before = set(read_tree(tmp_path))
    misift.export(run, tmp_path / "deep/kept", relabel=True)
    assert all(path.parts[:2] == ("deep", "kept") for path in set(read_tree(tmp_path)) - before)
    assert all((tmp_path / "deep/kept" / path).is_file() for path in pd.read_csv(tmp_path / "deep/kept/m.csv")["path"])


def test_export_rejects_invalid_destinations_and_a_changed_source(tmp_path):
    paths = save_class_directories(tmp_path / "source", IMAGES, LABELS)
    run = misift.clean(tmp_path / "source", tmp_path / "run")
    with pytest.raises(misift.InputError, match="inside the source"):
        misift.export(run, tmp_path / "source/kept")
    with pytest.raises(misift.InputError, match="holds other files"):
        misift.export(run, tmp_path)
    Image.fromarray(255 - IMAGES[0]).save(tmp_path / "source" / paths[0])
    with pytest.raises(misift.InputError, match=f"has changed.*{paths[0]}"):
        misift.export(run, tmp_path / "kept")
    assert not (tmp_path / "kept").exists()


def test_test_rows_change_only_with_all_splits(tmp_path):
    embeddings, true_labels = make_blobs(400)
    labels, split = flip(true_labels, 0.1), np.repeat(["train", "test"], 200)
    run = misift.clean(save_embeddings(tmp_path / "d.npz", embeddings, labels, split=split), tmp_path / "run")
    for name, expected in (("default", labels), ("all_splits", true_labels)):
        misift.export(run, tmp_path / name, relabel=True, all_splits=name == "all_splits")
        loaded = np.load(tmp_path / name / "d.npz")
        np.testing.assert_array_equal(loaded["labels"], np.where(split == "test", expected, true_labels))


def test_formulas_are_escaped_in_issues_and_an_edited_copy_applies(tmp_path):
    embeddings, true_labels = make_blobs(400)
    names, labels = np.array(["=1+1", "-x", "@é", "007"]), flip(true_labels, 0.1)
    rows = [
        {"id": f"+{row}", "label": names[label], "embedding": embeddings[row].tolist()}
        for row, label in enumerate(labels)
    ]
    (tmp_path / "d.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run = misift.clean(tmp_path / "d.jsonl", tmp_path / "run")
    issues = pd.read_csv(tmp_path / "run/issues.csv", dtype=str)
    assert not issues[["id", "label", "suggested_label"]].stack().str.match("[=+@-]").any()
    edited = issues.assign(decision="Relabel", new_label=issues["suggested_label"]).replace("007", "7")
    edited.to_csv(tmp_path / "run/issues.csv", sep=";", index=False)
    misift.export(run, tmp_path / "kept", decisions=tmp_path / "run/issues.csv")
    assert [json.loads(line)["label"] for line in (tmp_path / "kept/d.jsonl").open()] == names[true_labels].tolist()
    with pytest.raises(misift.InputError, match="holds decisions"):
        misift.clean(tmp_path / "d.jsonl", tmp_path / "run")
