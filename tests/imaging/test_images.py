import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

from misift.imaging.decoding import DecodeError, decode_image

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)).filter(ImageFilter.BoxBlur(3))


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def test_lossless_formats_and_arrays_share_one_pixel_id():
    items = [encode_image(PHOTO, image_format) for image_format in ("PNG", "BMP", "TIFF")] + [
        encode_image(PHOTO, "WEBP", lossless=True)
    ]
    items += [encode_image(PHOTO.convert("RGBA"), "PNG"), np.asarray(PHOTO), np.asarray(PHOTO).transpose(2, 0, 1)]
    assert len({decode_image(item).pixel_id for item in items}) == 1


@pytest.mark.parametrize(
    ("mode", "image_format"), [("RGB", "JPEG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGB", "GIF"), ("P", "PNG")]
)
def test_colors_are_preserved_in_every_mode(mode, image_format):
    image = PHOTO.quantize() if mode == "P" else PHOTO.convert(mode)
    assert np.abs(np.asarray(decode_image(encode_image(image, image_format)).image, int) - np.asarray(PHOTO)).mean() < 5


def test_sixteen_bits_are_scaled_and_not_clipped():
    gray = np.asarray(PHOTO.convert("L"))
    np.testing.assert_array_equal(
        decode_image(encode_image(Image.fromarray(gray.astype(np.uint16) * 257), "PNG")).image, gray
    )


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = encode_image(PHOTO.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)
    assert decode_image(rotated).pixel_id == decode_image(encode_image(PHOTO, "PNG")).pixel_id


def test_a_drawing_on_transparency_stays_visible():
    drawing = Image.new("RGBA", (20, 20))
    drawing.putalpha(PHOTO.convert("L").resize((20, 20)).point(lambda value: 255 * (value > 127)))
    assert decode_image(encode_image(drawing, "PNG")).image.getextrema() == (0, 128)


def test_large_jpegs_decode_at_a_reduced_size():
    decoded = decode_image(encode_image(PHOTO.resize((2400, 1600)), "JPEG"), side=168)
    assert (decoded.image.size, decoded.size) == ((300, 200), (2400, 1600))


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (b"", "empty"),
        (b"<svg/>", "format"),
        (encode_image(PHOTO, "PNG")[:900], "damaged"),
        (b"P5 20000 20000 255 ", "limit"),
    ],
    ids=["empty", "format", "truncated", "huge"],
)
def test_a_decode_error_states_its_reason(item, reason):
    with pytest.raises(DecodeError, match=reason):
        decode_image(item)
