"""Recognizing segmentation masks, which would otherwise be audited as a class of images."""

import math
import re
from pathlib import Path

import numpy as np

from misift.data.content import read_file
from misift.errors import InputError
from misift.formats.location import Location
from misift.imaging.decoding import DecodeError, decode_image
from misift.storage.file_types import is_auxiliary_name

MAX_PROBED_PAIRS = 12
MAX_MASK_LEVELS = 40
MIN_MASK_COVERAGE = 0.98  # of the pixels by those gray levels, which allows for JPEG artifacts
MIN_FLAT_FRACTION = 0.8
MASK_SUFFIX_PATTERN = r"(?i)([-_.](masks?|seg\w*|labels?|labelids|gt\w*|annot\w*|L|leftImg8bit))+$"


def _decode_gray(path: Path) -> np.ndarray | None:
    try:
        return np.asarray(decode_image(read_file(path)).image.convert("L"))
    except DecodeError:
        return None


def _is_mask(gray: np.ndarray) -> bool:
    level_counts = np.sort(np.bincount(gray.ravel()))
    has_few_levels = level_counts[-MAX_MASK_LEVELS:].sum() >= MIN_MASK_COVERAGE * gray.size
    return bool(has_few_levels and (gray[:, 1:] == gray[:, :-1]).sum() >= MIN_FLAT_FRACTION * gray[:, 1:].size)


def _is_mask_of(mask_path: Path, image_path: Path) -> bool:
    mask = _decode_gray(mask_path)
    image = _decode_gray(image_path)
    return (
        mask is not None and image is not None and mask.shape == image.shape and _is_mask(mask) and not _is_mask(image)
    )


def require_no_masks(location: Location) -> None:
    """Refuse images that are named like masks, share their stems with other images, and look like masks of those."""
    masks: dict[str, Path] = {}
    images: dict[str, Path] = {}
    for name, path in zip(location.image_names, location.images, strict=True):
        stem = re.sub(MASK_SUFFIX_PATTERN, "", path.stem)
        (masks if is_auxiliary_name(name) else images)[stem] = path
    stems = sorted(masks.keys() & images.keys())
    if len(stems) <= len(masks) / 2:
        return
    probed_stems = stems[:: math.ceil(len(stems) / MAX_PROBED_PAIRS)]
    confirmed = [stem for stem in probed_stems if _is_mask_of(masks[stem], images[stem])]
    if len(confirmed) > len(probed_stems) / 2:
        raise InputError(
            f"{masks[confirmed[0]]} is a mask of {images[confirmed[0]]}; misift does not audit segmentation masks. "
            "Name the directory of the images alone or, if the masks are samples, pass --single-label"
        )
