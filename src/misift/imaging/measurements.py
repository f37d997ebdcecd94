"""What is recorded about each image while it is decoded for embedding."""

import io
from typing import Any, cast

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from misift.imaging.capture import ANALYSIS_SIDE, CAPTURE_METRICS, measure_capture
from misift.imaging.decoding import DecodedImage, DecodeError, shrink_image
from misift.imaging.keypoints import detect_keypoints
from misift.schema.samples import DECODE_ERROR_COLUMN

SIGNATURE_SIDE = 16
THUMBNAIL_SIDE = 112
MIN_KEYPOINT_SIDE = 32  # distinct handwritten digits can be aligned as closely as copies
BINARY_COLUMNS = ("signature", "thumbnail", "keypoints", "detail")
MEASUREMENT_SCHEMA = pa.schema(
    {
        "content_id": pa.string(),
        DECODE_ERROR_COLUMN: pa.string(),  # null if the image is readable
        "pixel_id": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "blank": pa.bool_(),
        "speckled": pa.bool_(),  # adjacent pixels are uncorrelated, as in white noise
        "signature": pa.binary(),  # the image in grayscale at SIGNATURE_SIDE pixels
        "thumbnail": pa.binary(),  # this and the next two are null below MIN_KEYPOINT_SIDE
        "keypoints": pa.binary(),  # records of KEYPOINT_DTYPE
        "detail": pa.binary(),  # a grayscale JPEG of at most ANALYSIS_SIDE pixels, with stretched contrast
        **dict.fromkeys(CAPTURE_METRICS, pa.float32()),
    }
)


def encode_thumbnail(image: Image.Image) -> bytes:
    image = shrink_image(image, THUMBNAIL_SIDE)
    file = io.BytesIO()
    image.save(file, "PNG" if image.width * image.height * len(image.mode) <= 1600 else "JPEG", quality=80)
    return file.getvalue()


def describe_image(decoded: DecodedImage) -> dict[str, Any]:
    gray = decoded.image.convert("L")
    reduced = shrink_image(decoded.image, ANALYSIS_SIDE)
    reduced_gray = reduced.convert("L")
    features = {}
    if max(reduced.size) >= MIN_KEYPOINT_SIDE:
        detail = ImageOps.autocontrast(reduced_gray, 0.5)
        file = io.BytesIO()
        detail.save(file, "JPEG", quality=90)
        features = {"keypoints": detect_keypoints(np.asarray(detail)).tobytes(), "detail": file.getvalue()}
    minimum, maximum = cast(tuple[int, int], gray.getextrema())
    small_gray = gray.resize((64, 64), Image.Resampling.BOX) if max(gray.size) > 64 else gray
    values = np.asarray(small_gray, np.float32).ravel()
    values = values - values.sum() / len(values)
    return {
        "pixel_id": decoded.pixel_id,
        "width": decoded.size[0],
        "height": decoded.size[1],
        "blank": maximum - minimum <= 2,
        "speckled": bool(len(values) >= 400 and values[1:] @ values[:-1] < 0.15 * (values @ values)),
        "signature": gray.resize((SIGNATURE_SIDE, SIGNATURE_SIDE), Image.Resampling.BILINEAR).tobytes(),
        "thumbnail": encode_thumbnail(reduced) if features else None,
        **features,
        **measure_capture(np.asarray(reduced.convert("RGB")), np.asarray(reduced_gray)),
    }


def describe_error(error: DecodeError) -> dict[str, Any]:
    signature = bytes(SIGNATURE_SIDE**2)
    return {
        DECODE_ERROR_COLUMN: str(error),
        "width": 0,
        "height": 0,
        "blank": False,
        "speckled": False,
        "signature": signature,
    }
