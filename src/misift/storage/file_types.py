"""What a file's name says about its content."""

import re
import unicodedata
from urllib.parse import unquote

# A file with one of these suffixes is meant as a sample, so it gets a row even if it cannot be decoded.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"),
    *(".heic", ".heif", ".jxl", ".jp2", ".svg", ".psd", ".ico", ".tga", ".exr", ".eps", ".dcm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw"),
}
AUXILIARY_PATTERN = (
    r"annot|segmentation|ground.?truth|trimap|panoptic|thumbnail|"
    r"(?<![a-z])(masks?|segs?|labels?|labelids|gt|gtfine|depths?|disparity|overlays?|previews?|vis)(?![a-z])"
)


def normalize_file_name(name: str) -> str:
    """The key that a file's name shares with how tools rewrite it: percent-encoded, decomposed or in another case."""
    return unicodedata.normalize("NFC", unquote(name)).casefold()


def is_auxiliary_name(path: str) -> bool:
    """Whether a word of `path` says that its images are derived from photos, such as masks or depth maps."""
    return re.search(AUXILIARY_PATTERN, path, re.IGNORECASE) is not None
