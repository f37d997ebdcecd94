"""An image's size and orientation, without decoding its pixels."""

from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from PIL import ExifTags, Image

from misift.imaging.decoding import PILLOW_FORMATS, DecodeError, decode_image


@dataclass(frozen=True)
class ImageHeader:
    size: tuple[int, int]  # upright
    orientation: int  # the EXIF value


def read_image_header(file: IO[bytes]) -> ImageHeader | None:
    """None if the file is not an image."""
    try:
        image = Image.open(file, formats=PILLOW_FORMATS)
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        file.seek(0)
        with suppress(DecodeError):
            return ImageHeader(decode_image(file.read()).size, 1)
        return None
    orientation = 1
    if image.format != "PNG" or "exif" in image.info:  # Pillow would decode a PNG to look for the tag
        with suppress(Exception):  # a malformed tag
            orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    is_transposed = 5 <= orientation <= 8 and image.format != "TIFF"  # Pillow reports a TIFF's upright size
    return ImageHeader(image.size[::-1] if is_transposed else image.size, orientation)
