"""Seeded layouts of each format: misift and the format's own loader agree on the source and on the export."""

import json
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path, PurePosixPath

import datasets
import numpy as np
import pandas as pd
import pytest
import torchvision
import webdataset
import yaml
from helpers import ROOT, draw_photo, encode_image, read_dataset, rewrite_source, run_command, write_files, write_tar
from PIL import Image
from pycocotools.coco import COCO

from misift.data.content import compute_content_id
from misift.formats.boxes.voc import CORNERS
from misift.kinds.boxes.columns import REGION_COLUMNS
from misift.schema.labels import format_labels
from misift.schema.splits import classify_splits

SEEDS = range(12)
LABELS = ["cat", "hot dog", "né", "007"]
SIZE = np.array([80, 40] * 2)
COLUMNS = ["name", "split", "label", *REGION_COLUMNS]


def choose(rng, *options):
    return options[rng.integers(len(options))]


def draw_images(rng, splits=("train", "val", "test")):
    """(name, split, [(class index, pixel corners)]). The first image of each split has a box."""
    images = []
    for split in splits[: rng.integers(2, len(splits) + 1)]:
        for index in range(rng.integers(2, 5)):
            corners = [rng.integers((0, 0, 45, 25), (35, 15, 81, 41)) for _ in range(rng.integers(index == 0, 4))]
            name = f"{choose(rng, 'img', 'a b', 'é', 'v1.2')}{len(images)}"
            images.append((name, split, [(int(rng.integers(len(LABELS))), box) for box in corners]))
    return images


def select_rows(annotations):
    """About two thirds of the rows, and the first of each split."""
    return (np.arange(len(annotations)) % 3 != 1) | ~annotations["split"].duplicated()


def describe_boxes(annotations):
    table = annotations.assign(
        name=annotations["image_id"].str.split("/").str[-1], split=classify_splits(annotations["split"])
    )
    return table[COLUMNS].fillna("").to_numpy().tolist()


def assert_same_boxes(actual, expected):
    tables = [
        pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(REGION_COLUMNS, float)) for rows in (actual, expected)
    ]
    pd.testing.assert_frame_equal(*(table.round(4).sort_values(COLUMNS, ignore_index=True) for table in tables))


def write_yolo(root, rng):
    shape = choose(rng, "box", "polygon", "pose")
    directory = choose(rng, "images/{}", "{}/images", "images", "images/{}/part")
    entry_form = "list" if directory == "images" else choose(rng, "directory", "sequence", "list", "absolute list")
    files = {}
    paths = defaultdict(list)
    for name, split, boxes in draw_images(rng):
        path = f"{directory.format(split)}/{name}.{choose(rng, 'jpg', 'png', 'JPG')}"
        paths[split].append(path)
        files[path] = None
        lines = []
        for index, box in boxes:
            left, top, right, bottom = box / SIZE
            values = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
            shapes = {"box": values, "pose": [*values, left, top, 2], "polygon": [left, top, right, top, right, bottom]}
            lines.append(" ".join(map(str, [index, *shapes[shape]])))
        if lines or rng.random() < 0.5:
            files[str(PurePosixPath(path.replace("images", "labels")).with_suffix(".txt"))] = choose(
                rng, "\n", "\r\n"
            ).join(lines)
    description = {"names": choose(rng, LABELS, dict(enumerate(LABELS)))}
    description |= choose(rng, {}, {"path": str(root)}, {"path": root.name}, {"nc": len(LABELS)})
    if shape == "pose":
        description["kpt_shape"] = [1, 3]
    for split, split_paths in paths.items():
        entry = directory.format(split).removesuffix("/part")
        if entry_form.endswith("list"):
            prefix = f"{root}/" if entry_form == "absolute list" else "./"
            entry = f"{split}.txt"
            files[entry] = "".join(f"{prefix}{path}\n" for path in split_paths)
            files[f"{directory.format(split)}/omitted.jpg"] = None
        key = choose(rng, "val", "validation") if split == "val" else split
        description[key] = [entry] if entry_form == "sequence" else entry
    return write_files(root, files | {"data.yaml": yaml.safe_dump(description)})


def write_coco(root, rng):
    """Returns the root, and the function that loads a dataset of its layout with pycocotools."""
    annotation_name, directory = choose(
        rng,
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}.json", "images/{}"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}.json", "images"),
    )
    category_ids = rng.permutation(90)[: len(LABELS)].tolist()
    categories = [{"id": number, "name": name} for number, name in zip(category_ids, LABELS, strict=True)]
    files = {}
    for image_id, (name, split, boxes) in enumerate(draw_images(rng)):
        document = files.setdefault(
            annotation_name.format(split), {"images": [], "annotations": [], "categories": categories}
        )
        file_name = f"{choose(rng, '', 'part/')}{name}.jpg"
        files[f"{directory.format(split)}/{file_name}"] = None
        document["images"].append({"id": image_id, "file_name": file_name, "width": 80, "height": 40})
        for index, box in boxes:
            bbox = [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]
            record = {"id": len(document["annotations"]), "image_id": image_id, "category_id": category_ids[index]}
            document["annotations"].append(record | {"bbox": bbox, "iscrowd": 0})
    return write_files(root, files), partial(load_coco, annotation_name=annotation_name, directory=directory)


def load_coco(root, annotation_name="{}/_annotations.coco.json", directory="{}"):
    rows = []
    for split in "train", "val", "test":
        if not (root / annotation_name.format(split)).exists():
            continue
        coco = COCO(root / annotation_name.format(split))
        for image in coco.imgs.values():
            path = root / directory.format(split) / image["file_name"]
            assert Image.open(path).size == (image["width"], image["height"])
            records = coco.loadAnns(coco.getAnnIds(image["id"]))
            if not records:
                rows.append([path.name, split, "", 0, 0, 1, 1])
            for record in records:
                left, top, width, height = record["bbox"]
                label = coco.cats[record["category_id"]]["name"]
                rows.append([path.name, split, label, *np.array([left, top, left + width, top + height]) / SIZE])
    return rows


def write_voc(root, rng):
    files = defaultdict(str)
    prefix = "VOCdevkit/VOC2007"
    for name, split, boxes in draw_images(rng):
        entry = f"{choose(rng, '', 'v1/', 'v2/')}{name}"
        objects = "".join(
            f"<object><name>{LABELS[index]}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for index, (left, top, right, bottom) in boxes
        )
        size = choose(rng, "", "<size><width>80</width><height>40</height></size>")
        files[f"{prefix}/Annotations/{entry}.xml"] = (
            f"<annotation><filename>old.jpg</filename>{size}{objects}</annotation>"
        )
        files[f"{prefix}/JPEGImages/{entry}.jpg"] = None
        files[f"{prefix}/ImageSets/Main/{split}.txt"] += f"{entry}\n"
        files[f"{prefix}/ImageSets/Main/cat_{split}.txt"] += f"{entry} -1\n"
        if split != "test":
            files[f"{prefix}/ImageSets/Main/trainval.txt"] += f"{entry}\n"
    return write_files(root, files)


def load_voc(root):
    rows = []
    for split in "train", "val", "test":
        if not (root / f"VOCdevkit/VOC2007/ImageSets/Main/{split}.txt").exists():
            continue
        dataset = torchvision.datasets.VOCDetection(root, "2007", split)
        for path, (_, target) in zip(dataset.images, dataset, strict=True):
            objects = target["annotation"].get("object", [])
            if not objects:
                rows.append([Path(path).name, split, "", 0, 0, 1, 1])
            for item in objects:
                corners = np.array([int(item["bndbox"][name]) for name in CORNERS]) - (1, 1, 0, 0)
                rows.append([Path(path).name, split, item["name"], *corners / SIZE])
    return rows


def test_ultralytics_agrees_on_sources_exports_and_conversions(tmp_path):
    expected = {}
    for seed in SEEDS:
        source = write_yolo(tmp_path / f"source{seed}", np.random.default_rng(seed))
        annotations = read_dataset(source).annotations
        expected[source] = annotations
        expected[rewrite_source(source, tmp_path / f"export{seed}", keep=select_rows)] = annotations[
            select_rows(annotations)
        ]
    for seed in SEEDS[:3]:
        source, _ = write_coco(tmp_path / f"coco{seed}", np.random.default_rng(seed))
        expected[rewrite_source(source, tmp_path / f"converted{seed}", config={"format": "yolo"})] = read_dataset(
            source
        ).annotations
    (tmp_path / "settings").mkdir()
    command = [sys.executable, ROOT / "tests/formats/ultralytics_loader.py", *(root / "data.yaml" for root in expected)]
    output = run_command(*command, YOLO_CONFIG_DIR=tmp_path / "settings").stdout.splitlines()[-1]
    for annotations, rows in zip(expected.values(), json.loads(output), strict=True):
        assert_same_boxes(describe_boxes(annotations), rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_pycocotools_agrees_on_sources_exports_and_conversions(tmp_path, seed):
    source, load = write_coco(tmp_path / "source", np.random.default_rng(seed))
    annotations = read_dataset(source).annotations
    assert_same_boxes(describe_boxes(annotations), load(source))
    export = rewrite_source(source, tmp_path / "export", keep=select_rows)
    assert_same_boxes(describe_boxes(annotations[select_rows(annotations)]), load(export))
    voc = write_voc(tmp_path / "voc", np.random.default_rng(seed))
    assert_same_boxes(load_voc(voc), load_coco(rewrite_source(voc, tmp_path / "converted", config={"format": "coco"})))


@pytest.mark.parametrize("seed", SEEDS)
def test_torchvision_agrees_on_sources_exports_and_conversions(tmp_path, seed):
    source = write_voc(tmp_path / "source", np.random.default_rng(seed))
    annotations = read_dataset(source).annotations
    assert_same_boxes(describe_boxes(annotations), load_voc(source))
    export = rewrite_source(source, tmp_path / "export", keep=select_rows)
    assert_same_boxes(describe_boxes(annotations[select_rows(annotations)]), load_voc(export))
    yolo = write_yolo(tmp_path / "yolo", np.random.default_rng(seed))
    (tmp_path / "converted/VOCdevkit").mkdir(parents=True)
    converted = rewrite_source(yolo, tmp_path / "converted/VOCdevkit/VOC2007", config={"format": "voc"})
    for path in converted.glob("JPEGImages/*"):  # torchvision opens only this suffix
        path.rename(path.with_suffix(".jpg"))
    expected = [
        [str(Path(name).with_suffix(".jpg")), *rest] for name, *rest in describe_boxes(read_dataset(yolo).annotations)
    ]
    assert_same_boxes(expected, load_voc(tmp_path / "converted"))


def describe_samples(annotations):
    return sorted(
        zip(
            annotations["content_id"],
            classify_splits(annotations["split"]),
            format_labels(annotations["label"]),
            strict=True,
        )
    )


def write_hugging_face(root, rng):
    form = choose(
        rng, "directories", "metadata.csv", "metadata.jsonl", "data/{}-00000-of-00001.parquet", "{}/0000.parquet"
    )
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=LABELS[:3]))
    for split in ("train", choose(rng, "validation", "val", "dev"), "test")[: rng.integers(2, 4)]:
        labels = [*LABELS[:3], *rng.choice(LABELS[:3], 3).tolist()]
        images = [encode_image(draw_photo(rng.integers(2**30), size=(40, 40))) for _ in labels]
        if form.endswith(".parquet"):
            cells = [{"bytes": data, "path": None} for data in images]
            datasets.Dataset.from_dict({"image": cells, "label": labels}, features).to_parquet(
                root / form.format(split)
            )
            continue
        names = [f"{label if form == 'directories' else 'part'}/{index}.jpg" for index, label in enumerate(labels)]
        files = dict(zip(names, images, strict=True))
        table = pd.DataFrame({"file_name": names, "label": labels})
        if form != "directories":
            files[form] = (
                table.to_csv(index=False) if form.endswith("csv") else table.to_json(orient="records", lines=True)
            )
        write_files(root / split, files)
    return root


def load_hugging_face(root):
    rows = []
    for split, part in datasets.load_dataset(str(root), cache_dir=f"{root}-cache").items():
        feature = part.features["label"]
        for row in part.cast_column("image", datasets.Image(decode=False)):
            data = row["image"]["bytes"] or Path(row["image"]["path"]).read_bytes()
            label = feature.int2str(row["label"]) if isinstance(feature, datasets.ClassLabel) else row["label"]
            rows.append((compute_content_id(data), {"validation": "val", "dev": "val"}.get(split, split), label))
    return sorted(rows)


def write_webdataset(root, rng):
    image_extension = choose(rng, "jpg", "JPG", "image.jpg")
    label_extension = choose(rng, "cls", "CLS", "output.cls", "json")
    for split in "train", "val":
        for shard in range(rng.integers(1, 3)):
            members = {}
            for index in range(3):
                key = f"{choose(rng, '', 'a.b/')}{split}{shard}_{index}"
                label = int(rng.integers(5))
                members[f"{key}.{image_extension}"] = encode_image(draw_photo(rng.integers(2**30), size=(40, 40)))
                members[f"{key}.{label_extension}"] = json.dumps(
                    {"label": label} if label_extension == "json" else label
                ).encode()
                members[f"{key}.txt"] = b"a caption"
            write_tar(root / f"{split}-{shard:06}.tar", members)
    return root


def load_webdataset(root):
    rows = []
    for path in root.glob("*.tar"):
        for sample in webdataset.WebDataset(str(path), shardshuffle=False):
            fields = {name.rpartition(".")[2]: value for name, value in sample.items()}
            label = json.loads(fields["json"])["label"] if "json" in fields else int(fields["cls"])
            assert fields["txt"] == b"a caption"
            rows.append((compute_content_id(fields["jpg"]), path.name.partition("-")[0], str(label)))
    return sorted(rows)


@pytest.mark.parametrize("seed", SEEDS[:8])
@pytest.mark.parametrize(
    ("write", "load"), [(write_hugging_face, load_hugging_face), (write_webdataset, load_webdataset)]
)
def test_the_loaders_of_classification_formats_agree_on_sources_and_exports(tmp_path, write, load, seed):
    source = write(tmp_path / "source", np.random.default_rng(seed))
    annotations = read_dataset(source).annotations
    assert describe_samples(annotations) == load(source)
    export = rewrite_source(source, tmp_path / "export", keep=select_rows)
    assert describe_samples(annotations[select_rows(annotations)]) == load(export)
