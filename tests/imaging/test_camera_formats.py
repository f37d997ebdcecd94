"""Images as cameras, scanners and GIS tools save them decode to the same picture."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter, ImageOps, PngImagePlugin, TiffImagePlugin

from misift.formats.arrays import describe_images
from misift.imaging.decoding import DecodeError, decode_image
from misift.imaging.measurements import describe_image

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8))
PHOTO = ImageOps.autocontrast(NOISE.filter(ImageFilter.GaussianBlur(4)))
RGB, GRAY = np.asarray(PHOTO), np.asarray(ImageOps.autocontrast(PHOTO.convert("L")))


def save_image(image, image_format, **options):
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def save_tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def compute_error(data, expected, **options):
    return np.abs(np.asarray(decode_image(data, **options).image, float) - expected).mean()


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("encode", [imagecodecs.png_encode, save_tiff], ids=["png", "tiff"])
@pytest.mark.parametrize("pixels", [RGB, GRAY], ids=["rgb", "gray"])
def test_high_bit_depths_use_the_sensor_range(bits, encode, pixels):
    assert compute_error(bytes(encode(pixels.astype(np.uint16) << (bits - 8))), pixels) < 1


@pytest.mark.parametrize("marker", [-9999, np.inf, -np.inf, np.nan, -3.4e38, 1e30])
@pytest.mark.parametrize("pixels", [RGB, GRAY], ids=["rgb", "gray"])
def test_float_images_are_scaled_over_their_valid_values(marker, pixels):
    values = pixels / np.float32(255)
    values[0, :3] = marker
    assert compute_error(save_tiff(values), pixels) < 1
    assert compute_error(values, pixels, value_range=describe_images(values[None])["value_range"]) < 1


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF", "JPEG2000", "WEBP"])
def test_modern_formats_are_read(image_format):
    assert compute_error(save_image(PHOTO, image_format, quality=95), RGB) < 5


def test_orientation_is_applied_beside_a_malformed_exif_tag():
    tags = TiffImagePlugin.ImageFileDirectory_v2(prefix=b"II")
    tags.tagtype[282] = 2  # XResolution as text
    tags[274], tags[282] = 6, "72"
    exif = b"Exif\0\0II*\0\x08\0\0\0" + tags.tobytes(8)
    assert compute_error(save_image(PHOTO.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95), RGB) < 5


@pytest.mark.parametrize("size", [70_000, 3_000_000])
def test_a_large_comment_does_not_prevent_a_thumbnail(size):
    (chunks := PngImagePlugin.PngInfo()).add_text("comment", "x" * size, zip=True)
    thumbnail = describe_image(decode_image(save_image(PHOTO.resize((600, 400)), "PNG", pnginfo=chunks)))["thumbnail"]
    assert Image.open(io.BytesIO(thumbnail)).size == (112, 75)


def test_a_git_lfs_pointer_is_named():
    with pytest.raises(DecodeError, match="Git LFS"):
        decode_image(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")


def test_an_elevation_raster_ignores_its_no_data_markers():
    values = GRAY * np.float32(8)
    values[0, :2] = -9999, -32768
    assert compute_error(save_tiff(values), GRAY) < 1


def test_an_infrared_band_is_not_alpha():
    values = np.dstack([RGB, GRAY]).astype(np.uint16) << 4
    assert compute_error(save_tiff(values, photometric="rgb", extrasamples=["unspecified"]), RGB) < 1
