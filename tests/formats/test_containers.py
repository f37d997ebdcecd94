"""Archives, WebDataset, Hugging Face datasets, workbooks and one-hot labels, and exports in other forms."""

import json
import shutil
import tarfile
import zipfile

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import draw_photo, flip, make_blobs, read_tree, save_image, save_photos, write_tar

import misift
from misift.config import Source
from misift.formats.registry import open_source


@pytest.fixture
def photos(tmp_path):
    """A manifest of 41 images in tmp_path/photos. The last is red and labeled green."""
    paths = [*save_photos(tmp_path / "photos", range(40)), "green/wrong.jpg"]
    save_image(tmp_path / "photos" / paths[-1], draw_photo(100))
    return pd.DataFrame({"path": paths, "label": [path.split("/")[0] for path in paths]})


def read_pairs(path):
    return sorted(open_source(Source(path=path)).annotations[["content_id", "label"]].astype(str).to_numpy().tolist())


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_reads_like_its_directory_and_a_truncated_one_is_refused(photos, tmp_path, kind):
    path = tmp_path / shutil.make_archive(tmp_path / "packed", kind, tmp_path, "photos")
    assert open_source(Source(path=path)).annotations.equals(open_source(Source(path=tmp_path / "photos")).annotations)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 1024 * 512])
    with pytest.raises(misift.InputError, match=f"{path.name} is truncated"):
        open_source(Source(path=path))


def test_archives_that_expand_too_far_or_point_outside_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "zeros.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/zeros.png", bytes(2**27))
    write_tar(tmp_path / "outside.tar", {"../a/x.png": b"x"})
    for name, cause in ("zeros.zip", "100 times its size"), ("outside.tar", "outside its own tree"):
        with pytest.raises(misift.InputError, match=cause):
            misift.clean(tmp_path / name, tmp_path / "run")


def test_webdataset_shards_keep_their_other_members(photos, tmp_path, tiny_encoder):
    for shard, rows in photos.groupby(photos.index // 21):
        members = {}
        for row in rows.itertuples():
            members[f"{row.Index:04}.jpg"] = (tmp_path / "photos" / row.path).read_bytes()
            members[f"{row.Index:04}.cls"] = b"1" if row.label == "green" else b"0"
            members[f"{row.Index:04}.meta.json"] = json.dumps({"origin": row.path}).encode()
        write_tar(tmp_path / f"shards/train-{shard:06}.tar", members)
    result = misift.clean(tmp_path / "shards", tmp_path / "run", **tiny_encoder)
    assert result.samples.query("not keep")["id"].tolist() == ["0040"]
    misift.export(result, tmp_path / "kept", relabel=True)
    with tarfile.open(tmp_path / "kept/train-000001.tar") as archive:
        assert {member.name: archive.extractfile(member).read() for member in archive} == members | {"0040.cls": b"0"}


def test_hugging_face_objects_and_directories_keep_their_features(photos, tmp_path, tiny_encoder):
    images = [{"bytes": (tmp_path / "photos" / path).read_bytes(), "path": path} for path in photos["path"]]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["red", "green"]))
    dataset = datasets.Dataset.from_dict({"image": images, "label": photos["label"].tolist()}, features)
    splits = datasets.DatasetDict(train=dataset.select(range(40, 5, -1)), test=dataset.select(range(6)))
    splits.save_to_disk(tmp_path / "saved")
    for source in dataset.shuffle(0), splits, tmp_path / "saved":
        table = misift.clean(source, tmp_path / "run", **tiny_encoder).samples
        assert len(table) == 41 and table.query("not keep")["suggested_label"].tolist() == ["red"]
    assert table["split"].value_counts().to_dict() == {"train": 35, "test": 6}
    misift.export(tmp_path / "run", tmp_path / "kept", relabel=True)
    kept = datasets.load_from_disk(tmp_path / "kept")
    assert (
        kept["train"].features == features
        and kept["train"][0]["label"] == 0
        and kept["test"][5]["image"].size == (200, 150)
    )


def test_a_table_of_images_needs_no_labels_unless_another_column_may_hold_them(photos, tmp_path, tiny_encoder):
    contents = [(tmp_path / "photos" / path).read_bytes() for path in photos["path"]]
    images = [{"bytes": data, "path": None} for data in [*contents, contents[0]]]
    dataset = datasets.Dataset.from_dict({"image": images}, datasets.Features(image=datasets.Image()))
    dataset.save_to_disk(tmp_path / "saved")
    assert misift.clean(dataset, tmp_path / "run", **tiny_encoder).summary["verdicts"]["duplicate"] == 1
    assert (
        misift.export(misift.clean(tmp_path / "saved", tmp_path / "run", **tiny_encoder), tmp_path / "kept").kept == 41
    )
    kept = datasets.load_from_disk(tmp_path / "kept")
    assert kept.features == dataset.features and [cell["bytes"] for cell in kept.data["image"].to_pylist()] == contents
    with pytest.raises(misift.InputError, match=r"no label column \(found: image, species\)"):
        misift.clean(dataset.add_column("species", ["a"] * 42), tmp_path / "run")


def test_workbooks_serve_as_manifests_and_decisions_and_text_stays_text(photos, tmp_path, tiny_encoder):
    with pd.ExcelWriter(
        tmp_path / "photos/m.xlsx", "xlsxwriter", engine_kwargs={"options": {"strings_to_formulas": False}}
    ) as writer:
        pd.DataFrame({"notes": ["read me"]}).to_excel(writer, sheet_name="About")
        photos.assign(note="=1+1", code="007", size=12).to_excel(writer, sheet_name="Data", startrow=2, index=False)
    result = misift.clean(tmp_path / "photos/m.xlsx", tmp_path / "run", **tiny_encoder)
    pd.DataFrame({"id": ["red/000.jpg"], "Decision": ["Drop"]}).to_excel(tmp_path / "d.xlsx", index=False)
    assert misift.export(result, tmp_path / "kept", decisions=tmp_path / "d.xlsx").kept == 39
    cells = openpyxl.load_workbook(tmp_path / "kept/m.xlsx").active[2]
    assert [cell.value for cell in cells] == ["green/001.jpg", "green", "=1+1", "007", 12] and cells[2].data_type == "s"


def test_one_hot_columns_and_arrays_are_read_and_written(photos, tmp_path, tiny_encoder):
    table = photos[["path"]].join(pd.get_dummies(photos["label"], dtype=int))
    table.to_csv(path := tmp_path / "photos/m.csv", index=False)
    misift.export(misift.clean(path, tmp_path / "run", **tiny_encoder), tmp_path / "kept", relabel=True)
    table.loc[40, ["green", "red"]] = 0, 1
    assert pd.read_csv(tmp_path / "kept/m.csv").equals(table)
    table.assign(red=table["red"].astype(str).mask(table.index == 4, "1x")).to_csv(path, index=False)
    with pytest.raises(misift.InputError, match="row 5 of 'red' must be 0 or 1"):
        misift.clean(path, tmp_path / "run")
    table.assign(red=1).to_csv(path, index=False)
    with pytest.raises(misift.InputError, match="row 2 has a 1 in several columns"):
        misift.clean(path, tmp_path / "run")

    embeddings, labels = make_blobs(200)
    np.savez(tmp_path / "d.npz", embeddings=embeddings, labels=np.eye(4, dtype="u1")[flip(labels, 0.1)])
    misift.export(misift.clean(tmp_path / "d.npz", tmp_path / "run"), tmp_path / "arrays", relabel=True)
    assert np.array_equal(np.load(tmp_path / "arrays/d.npz")["labels"], np.eye(4)[labels])


def test_every_export_format_holds_the_same_samples_and_links_and_manifests_copy_nothing(
    photos, tmp_path, tiny_encoder
):
    result = misift.clean(tmp_path / "photos", tmp_path / "run", **tiny_encoder)
    expected = sorted(result.samples.query("keep")[["content_id", "label"]].to_numpy().tolist())
    for name in "folders", "csv", "jsonl", "xlsx", "parquet", "webdataset":
        misift.export(result, tmp_path / name, format=name)
        assert read_pairs(tmp_path / name) == expected, name
    misift.export(result, tmp_path / "linked", link=True)
    assert read_pairs(tmp_path / "linked") == expected and all(
        path.is_symlink() for path in tmp_path.glob("linked/*/*")
    )
    misift.export(result, tmp_path / "listed", manifest_only=True)
    assert read_pairs(tmp_path / "listed/manifest.csv") == expected and len(read_tree(tmp_path / "listed")) == 2
    for options, cause in ({"format": "coco"}, "bounding boxes"), ({"format": "parquet", "link": True}, "--link needs"):
        with pytest.raises(misift.InputError, match=cause):
            misift.export(result, tmp_path / "refused", **options)
        assert not (tmp_path / "refused").exists()
