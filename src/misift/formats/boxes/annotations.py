"""What the detection formats share: annotated images as a dataset of boxes, and back.

An image without boxes gets a row too, after all boxes and with a null `box_index`, so that it is checked and exported.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from misift.data.dataset import Dataset, FileContent, attach_boxes, read_file
from misift.formats.location import create_output_path, escape_file_name, write_image_files
from misift.imaging.decoding import DecodeError, decode_image
from misift.schema.samples import REGION_COLUMNS, build_sample_table

BOX_FORMATS = ("coco", "yolo", "voc")
RECORD_COLUMNS = ("annotation_file", "image_record", "record")  # the source's own text, from which it is rewritten
WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)

type Region = tuple[float, ...]  # left, top, right and bottom, as fractions of the image's size


@dataclass(frozen=True)
class Annotation:
    label: str | None
    region: Region
    record: str | None = None  # None after a conversion from another format


@dataclass(frozen=True)
class AnnotatedImage:
    name: str  # the path relative to the dataset's root
    split: str | None
    annotation_file: str | None
    record: str | None
    boxes: list[Annotation] = field(default_factory=list)
    size: tuple[int, int] = (0, 0)  # known only for writing a converted image


def measure_image(item: Any) -> tuple[int, int]:
    try:
        return decode_image(item, side=8).size
    except DecodeError:
        return 1, 1


def normalize_region(corners: Sequence[float], size: Sequence[Any], path: Path) -> Region:
    """Pixel `corners` as fractions of the declared `size`, or of the image's own if the annotation lacks one."""
    width, height = (
        map(float, size) if all(value and float(value) > 0 for value in size) else measure_image(read_file(path))
    )
    return tuple(float(value) / extent for value, extent in zip(corners, (width, height) * 2, strict=True))


def build_dataset(images: list[AnnotatedImage], root: Path, layout: dict[str, Any]) -> Dataset:
    rows: list[tuple[AnnotatedImage, int | None, Annotation]] = [
        (image, index, box) for image in images for index, box in enumerate(image.boxes)
    ]
    rows += [(image, None, Annotation(None, WHOLE_IMAGE)) for image in images if not image.boxes]
    samples = build_sample_table(
        pd.Series([box.label for _, _, box in rows], dtype="str"),
        [image.name if index is None else f"{image.name}#{index}" for image, index, _ in rows],
        pd.Series([image.split for image, _, _ in rows], dtype="str"),
    )
    samples["image_id"] = [image.name for image, _, _ in rows]
    samples["box_index"] = pd.array([index for _, index, _ in rows], "Int64")
    samples[REGION_COLUMNS] = np.array([box.region for _, _, box in rows], float)
    records = [(image.annotation_file, image.record, box.record) for image, _, box in rows]
    columns = pa.table([pa.array(values, pa.string()) for values in zip(*records, strict=True)], RECORD_COLUMNS)
    paths = {image.name: root / image.name for image in images}
    files = FileContent(np.array([paths[image.name] for image, _, _ in rows], object))
    return Dataset(samples, attach_boxes(samples, files), layout, columns)


def convert_annotations(dataset: Dataset, name: str) -> Dataset:
    """The boxes alone, without the fields that are particular to their format."""
    columns = pa.table({column: pa.nulls(len(dataset.samples), pa.string()) for column in RECORD_COLUMNS})
    return replace(dataset, layout={"format": name, "class_names": dataset.layout["class_names"]}, columns=columns)


def write_images(
    dataset: Dataset, indices: np.ndarray, labels: pd.Series, directory: Path, image_directory: str
) -> Iterator[AnnotatedImage]:
    """Write the images of the rows at `indices`, and yield them with those rows' boxes, under the names written.

    A converted image goes into `image_directory`, in which {} stands for its split.
    """
    assert dataset.columns is not None
    samples = dataset.samples.assign(label=labels, **dataset.columns.to_pandas().set_axis(labels.index)).iloc[indices]
    samples = samples.astype(object).where(samples.notna(), None)
    keys = samples.groupby(["image_id", "image_content_id"], sort=False).ngroup()
    firsts, boxes = samples[~keys.duplicated()], {key: list[Annotation]() for key in keys}
    for key, row in zip(keys, samples.to_dict("records"), strict=True):
        if row["box_index"] is not None:
            boxes[key].append(Annotation(row["label"], tuple(row[name] for name in REGION_COLUMNS), row["record"]))
    is_converted = firsts["annotation_file"].isna().all()
    requested = [
        (*image_directory.format(escape_file_name(split or "train")).split("/"), PurePosixPath(name).name)
        if is_converted
        else name.split("/")
        for name, split in zip(firsts["image_id"], firsts["split"], strict=True)
    ]
    images, rows = dataset.get_stored(), firsts.index.to_numpy()
    names = write_image_files(images, rows, requested, directory, match_stems=True)
    sizes = map(measure_image, images.content.select(rows).iter_items()) if is_converted else [(0, 0)] * len(rows)
    for row, name, size, image_boxes in zip(firsts.itertuples(), names, sizes, boxes.values(), strict=True):
        yield AnnotatedImage(str(name), row.split, row.annotation_file, row.image_record, image_boxes, size)


def write_text(directory: Path, name: str, text: str) -> None:
    create_output_path(directory, name).write_bytes(text.encode())
