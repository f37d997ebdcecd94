"""What the writers of detection formats share: the image files, and the boxes of each."""

import io
import posixpath
from dataclasses import dataclass

import numpy as np
import pandas as pd

from misift.data.content import Item
from misift.errors import InputError
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.boxes.annotations import AnnotatedImage, Annotation, format_box_id
from misift.formats.output_files import assign_paths, escape_file_name, write_image_files
from misift.imaging.headers import read_image_header
from misift.kinds.boxes.columns import REGION_COLUMNS, find_crowds


@dataclass(frozen=True)
class WrittenImages:
    images: list[AnnotatedImage]  # under the names written
    result: WriteResult


def _measure_image(item: Item) -> tuple[int, int]:
    header = read_image_header(io.BytesIO(item)) if isinstance(item, bytes) else None
    return header.size if header else (1, 1)


def write_images(request: WriteRequest, image_directory: str) -> WrittenImages:
    """Write the images of the requested rows. A converted one goes into `image_directory`; {} stands for its split."""
    dataset = request.dataset
    assert dataset.columns is not None
    records = dataset.columns.to_pandas().set_axis(request.labels.index)
    rows = dataset.annotations.assign(label=request.labels, is_crowd=find_crowds(dataset.annotations), **records)
    rows = rows.iloc[request.indices]
    rows = rows.astype(object).where(rows.notna(), None)
    image_indices = pd.factorize(dataset.images.annotation_images[request.indices])[0]
    first_rows = rows[~pd.Series(image_indices).duplicated().to_numpy()]
    image_rows = first_rows.index.to_numpy()
    is_converted = first_rows["annotation_file"].isna().all()

    requested = []
    for name, split in zip(first_rows["image_id"], first_rows["split"], strict=True):
        directories = image_directory.format(escape_file_name(split or "train")).split("/")
        requested.append([*directories, posixpath.basename(name)] if is_converted else name.split("/"))
    names = assign_paths(requested, match_stems=True)
    write_image_files(request, image_rows, names)
    sizes = map(_measure_image, dataset.files.select(image_rows).iter_items()) if is_converted else [None] * len(names)
    images = [
        AnnotatedImage(name, row.split, row.annotation_file, row.image_record, size=size)
        for row, name, size in zip(first_rows.itertuples(), names, sizes, strict=True)
    ]

    ids = []
    tolerances = []
    for image_index, row in zip(image_indices, rows.to_dict("records"), strict=True):
        image = images[image_index]
        ids.append(format_box_id(image.name, None if row["box_index"] is None else len(image.boxes)))
        tolerances.append(1 / min(image.size) if image.size else 0.0)  # a converted box is rounded to pixels
        if row["box_index"] is None:
            continue
        if row["label"] is None and is_converted:
            raise InputError(f"{row['id']} has no label, so it cannot be converted; decide on it, or keep the format")
        region = tuple(np.nan if row[name] is None else row[name] for name in REGION_COLUMNS)
        image.boxes.append(Annotation(row["label"], region, row["record"], is_crowd=row["is_crowd"]))
    options = dataset.layout.get("options", {}) | {"allow_unmatched": True}
    named_rows = dict(zip(names, image_rows.tolist(), strict=True))
    return WrittenImages(images, WriteResult(options=options, ids=ids, tolerances=tolerances, image_rows=named_rows))
