"""Image decoding: from stored bytes or arrays to upright 8-bit grayscale or RGB images."""

import hashlib
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from misift.data.content import Crop, Frame, Item, Items, Missing
from misift.errors import InputError
from misift.storage.file_types import IMAGE_SUFFIXES
from misift.storage.mounts import MountedPath
from misift.system.parallel import get_core_count, map_in_threads

PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF", "JPEG2000", "PSD")
CROP_CONTEXT = 0.1  # of a region's size, added on each side
MIN_THREADED_BYTES = 5000
MAX_PIXELS = 178_956_970  # Pillow's limit
LFS_POINTER_PREFIX = b"version https://git-lfs"
LFS_POINTER_REASON = "a Git LFS pointer, not the data; run git lfs pull"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
NO_DATA_VALUES = (-9999, -99999, -32767, -32768)
NO_DATA_GAP = 10  # any other extreme value is a no-data marker if it is this many value ranges away from the rest
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

register_heif_opener(thumbnails=False)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors write XMP chunks of several megabytes
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class DecodeError(Exception):
    """An image cannot be decoded. The message becomes the row's reason."""


@dataclass(frozen=True)
class DecodedImage:
    image: Image.Image  # mode L or RGB, without metadata
    size: tuple[int, int]  # at full resolution
    pixel_id: str | None  # a digest of the decoded content; None if it was decoded at a reduced size


def is_image_file(path: Path) -> bool:
    """Decide by the suffix or, failing that, by the file header."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if path.suffix and isinstance(path, MountedPath):  # reading each annotation file's header would cost a request
        return False
    try:
        if path.is_file():
            with path.open("rb") as file:
                Image.open(file, formats=PILLOW_FORMATS)
        return path.is_file()
    except Image.DecompressionBombError:
        return True
    except InputError:
        raise
    except OSError, ValueError:
        return False


def decode_image(item: Item, *, side: int | None = None, value_range: tuple[float, float] = (0, 255)) -> DecodedImage:
    """Decode a sample; a JPEG at the smallest scale that keeps `side` pixels each way.

    `value_range` gives the black and white levels of arrays that are not uint8.
    """
    if isinstance(item, Missing):
        raise DecodeError(item.reason)
    if isinstance(item, Crop):
        frame = decode_frame(item.frame)
        image = frame.crop(locate_region(item.region, frame.size, CROP_CONTEXT))
        return DecodedImage(image, image.size, _hash_pixels(image, b""))
    if isinstance(item, np.ndarray):
        image = _flatten_image(_convert_array(item, value_range))
        discarded = b"" if item.dtype == np.uint8 else item.tobytes()
        return DecodedImage(image, image.size, _hash_pixels(image, discarded))
    if not item or item.startswith(LFS_POINTER_PREFIX):
        raise DecodeError(LFS_POINTER_REASON if item else "the file is empty")
    try:
        return _decode_bytes(item, side)
    except UnidentifiedImageError as error:
        raise DecodeError("not an image in a supported format") from error
    except Image.DecompressionBombError as error:
        raise DecodeError(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except MemoryError:
        raise
    except Exception as error:  # each decoder raises its own exception types on damaged data
        raise DecodeError(f"damaged image: {error}") from error


@lru_cache(maxsize=4)
def decode_frame(frame: Frame) -> Image.Image:
    return decode_image(frame.item).image


def locate_region(region: np.ndarray, size: tuple[int, int], context: float = 0.0) -> tuple[int, int, int, int]:
    """The pixels of `region` and of `context` times its size on each side: within the image, and never empty."""
    corners = np.sort(np.nan_to_num(region).clip(0, 1).reshape(2, 2) * size, axis=0)
    margin = context * (corners[1] - corners[0])
    left, top = (corners[0] - margin).round().clip(0, np.subtract(size, 1)).astype(int).tolist()
    right, bottom = (corners[1] + margin).round().clip((left + 1, top + 1), size).astype(int).tolist()
    return left, top, right, bottom


def shrink_image(image: Image.Image, side: int) -> Image.Image:
    """A copy of at most `side` pixels each way. `Image.thumbnail` reduces the short side of a thin image to zero."""
    scale = min(1, side / max(image.size))
    width = max(1, round(image.width * scale))
    height = max(1, round(image.height * scale))
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2.0)


def map_images[Result](
    function: Callable[[DecodedImage], Result], items: Items, *, side: int
) -> Iterator[list[Result | DecodeError]]:
    """Decode `items` in batches and apply `function`. Each decoded image is released right after its call."""

    def process_item(item: Item) -> Result | DecodeError:
        try:
            return function(decode_image(item, side=side, value_range=items.value_range))
        except DecodeError as error:
            return error.with_traceback(None)

    iterator = items.iter_items()
    while batch := list(islice(iterator, 8 * get_core_count())):
        max_bytes = max(len(item) if isinstance(item, bytes) else getattr(item, "nbytes", np.inf) for item in batch)
        if max_bytes > MIN_THREADED_BYTES:
            yield map_in_threads(process_item, batch)
        else:  # small images are bound by the GIL, so threads only add overhead
            yield [process_item(item) for item in (*batch, *islice(iterator, 112))]


def _decode_bytes(data: bytes, side: int | None) -> DecodedImage:
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        if not data.startswith(TIFF_SIGNATURES):
            raise
        image, discarded = _scale_high_bit_depth(_read_tiff(data))  # Pillow has no mode for float color or many bands
        return DecodedImage(image, image.size, _hash_pixels(image, discarded))
    full_size = image.size
    # What the 8-bit first frame does not show, but distinguishes two samples.
    discarded = data if image.format != "MPO" and getattr(image, "is_animated", False) else b""
    values = _read_high_bit_depth(image, data)
    if values is None:
        if side:
            image.draft(None, (side, side))
        image.load()
    is_reduced = image.size != full_size
    transpose = None
    with suppress(Exception):  # ImageOps.exif_transpose would fail on any malformed tag, and the pixels are intact
        transpose = EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if values is not None:
        image, extra_bits = _scale_high_bit_depth(values)
        discarded += extra_bits
    upright = _flatten_image(image if transpose is None else image.transpose(transpose))
    size = full_size if upright.size == image.size else (full_size[1], full_size[0])
    return DecodedImage(upright, size, None if is_reduced else _hash_pixels(upright, discarded))


def _read_high_bit_depth(image: Image.Image, data: bytes) -> np.ndarray | None:
    """The values of an image with more than 8 bits per channel, else None. Pillow truncates color to 8 bits."""
    if image.mode in {"I", "F"} or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.format == "PNG" and data[24] == 16:  # the bit depth in the IHDR chunk
        from imagecodecs import png_decode

        return png_decode(data)
    if (
        image.format == "TIFF"
        and image.mode != "CMYK"
        and np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8
    ):
        return _read_tiff(data)
    return None


def _read_tiff(data: bytes) -> np.ndarray:
    from tifffile import TiffFile

    with TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if page.size > 4 * MAX_PIXELS or page.imagewidth * page.imagelength > MAX_PIXELS:
            raise Image.DecompressionBombError
        has_extra_band = page.axes == "YXS" and page.samplesperpixel == 4 and page.extrasamples == (0,)  # not alpha
        return page.asarray()[..., :3] if has_extra_band else page.asarray()


def find_value_range(values: np.ndarray) -> tuple[float, float]:
    """The minimum and maximum of the valid values, which exclude NaN, infinities and no-data markers such as -9999."""
    valid = values[np.isfinite(values)].astype(np.float64)
    valid = valid[~np.isin(valid, NO_DATA_VALUES)]
    if not valid.size:
        return np.inf, -np.inf
    low = valid.min()
    high = valid.max()
    interior = valid[(valid > low) & (valid < high)]
    gap = NO_DATA_GAP * np.ptp(interior) if interior.size else 0
    if gap:
        interior_low = interior.min()
        interior_high = interior.max()
        if abs(low - interior_low) > gap:
            low = interior_low
        if abs(high - interior_high) > gap:
            high = interior_high
    return float(low), float(high)


def _scale_high_bit_depth(values: np.ndarray) -> tuple[Image.Image, bytes]:
    """An 8-bit image, and the original values if it does not represent them exactly."""
    if values.ndim == 3 and not _has_channels_first(values.shape) and values.shape[2] in (2, 4):
        color = values[..., :-1]
        alpha = values[..., -1:]
    else:
        color = values
        alpha = None
    low, high = find_value_range(color)
    has_extra_bits = values.dtype.kind == "f" or bool((values % np.int32(257)).any())
    if values.dtype.kind != "f" and 0 <= low <= high < 2**16:  # sensors store 10, 12 or 14 bits in 16-bit files
        bit_depth = max(8, int(high).bit_length()) if has_extra_bits else 16
        low = 0
        high = 2**bit_depth - 1
    image = _convert_array(color, (low, high))
    if alpha is not None:
        image.putalpha(_convert_array(alpha, (0, float(alpha.max()))))
    return _flatten_image(image), values.tobytes() if has_extra_bits else b""


def count_channels(shape: tuple[int, ...]) -> int:
    if len(shape) == 2:
        return 1
    return shape[0] if _has_channels_first(shape) else shape[2]


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return shape[2] not in (1, 3, 4) and shape[0] < shape[2]


def _convert_array(values: np.ndarray, value_range: tuple[float, float]) -> Image.Image:
    """Scale to 8 bits. Channels that are not RGB or RGBA are tiled side by side in one grayscale image."""
    if values.dtype != np.uint8:
        if not np.isfinite(values).any():
            raise DecodeError("the image holds only NaN or infinite values")
        black, white = value_range
        scaled = (values.astype(np.float64).clip(black, white) - black) * (255 / ((white - black) or 1))
        values = np.nan_to_num(scaled).round().astype(np.uint8)
    if values.ndim == 3:
        values = values.transpose(1, 2, 0) if _has_channels_first(values.shape) else values
        if values.shape[2] not in (3, 4):
            values = np.hstack(list(values.transpose(2, 0, 1)))
    return Image.fromarray(values)


def _flatten_image(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:  # a gray background keeps both black and white drawings visible
        image = Image.alpha_composite(Image.new("RGBA", image.size, (128, 128, 128, 255)), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if image.mode == "RGB":
        values = np.asarray(image)
        if all((part[..., :2] == part[..., 1:]).all() for part in (values[::8, ::8], values)):
            image = image.getchannel(0)
    if image.format == "WEBP":  # Pillow's WebP reader keeps its frame state in `info`, and fails once that is cleared
        image = image.copy()
    image.info = {}  # encoders copy comments and profiles from here, and fail on large ones
    return image


def _hash_pixels(image: Image.Image, discarded: bytes) -> str:
    return hashlib.sha256(f"{image.mode}{image.size}".encode() + image.tobytes() + discarded).hexdigest()[:32]


def encode_losslessly(image: Image.Image) -> bytes:
    file = io.BytesIO()
    exif = Image.Exif()
    with suppress(Exception):  # malformed EXIF data
        exif[ExifTags.Base.Orientation] = int(image.getexif()[ExifTags.Base.Orientation])
    image.save(file, "TIFF" if image.mode in ("CMYK", "F", "I") else "PNG", compress_level=1, exif=exif)
    return file.getvalue()
