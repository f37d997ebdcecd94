"""Samples as images that a browser can show."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from misift.data.dataset import Dataset
from misift.encoders.shards import iter_rows
from misift.imaging.decoding import encode_losslessly, map_images, shrink_image
from misift.imaging.measurements import THUMBNAIL_SIDE, encode_thumbnail

JPEG_SIGNATURE = b"\xff\xd8\xff"


def load_thumbnails(dataset: Dataset, rows: np.ndarray, shards: Sequence[Path] = ()) -> dict[int, bytes]:
    """Encoded thumbnails by row index, for the readable `rows`. All but those of tiny images are read from `shards`."""
    if not dataset.has_images:
        return {}
    stored: dict[int, bytes] = {}
    for positions, table in iter_rows(shards, dataset.annotations["content_id"].iloc[rows], ["thumbnail"]):
        stored |= {int(row): data for row, data in zip(rows[positions], table[0].to_pylist(), strict=True) if data}
    missing = np.setdiff1d(rows, list(stored))
    batches = map_images(
        lambda decoded: encode_thumbnail(decoded.image), dataset.select_items(missing), side=THUMBNAIL_SIDE
    )
    encoded = (data for batch in batches for data in batch)
    return stored | {int(row): data for row, data in zip(missing, encoded, strict=True) if isinstance(data, bytes)}


def render_image(dataset: Dataset, row: int, side: int | None = None) -> tuple[bytes, str]:
    """A sample's file content and its format, jpeg or png: at most `side` pixels wide and high, or at full size."""
    (item,) = dataset.select_items(np.array([row])).iter_items()
    if side is None and isinstance(item, bytes) and item.startswith(JPEG_SIGNATURE):
        return item, "jpeg"
    image = dataset.kind.draw_overlay(item, dataset.value_range, side)
    if side is None or max(image.size) <= THUMBNAIL_SIDE:
        return encode_losslessly(image), "png"
    file = io.BytesIO()
    shrink_image(image, side).save(file, "JPEG", quality=88)
    return file.getvalue(), "jpeg"
