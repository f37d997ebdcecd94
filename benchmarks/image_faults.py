"""Edited copies and bad captures of real photos."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

type Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


def encode_jpeg(image: Image.Image, quality: int = 88) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def _draw_color(rng: np.random.Generator) -> tuple[int, ...]:
    colors = [(0, 0, 0), (255, 255, 255), tuple(rng.integers(0, 256, 3).tolist())]
    return colors[rng.integers(3)]


def _scale_image(image: Image.Image, x_factor: float, y_factor: float) -> Image.Image:
    return image.resize((max(1, round(image.width * x_factor)), max(1, round(image.height * y_factor))))


def resize(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    if rng.random() < 0.25:
        return image.resize((224, 224))
    factor = rng.uniform(0.4, 1.5)
    return _scale_image(image, factor, factor)


def reencode(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return Image.open(io.BytesIO(encode_jpeg(image, int(rng.integers(20, 70)))))


def crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    area_fraction = rng.uniform(0.5, 0.9)
    width_exponent = rng.uniform(0.3, 0.7)
    size = np.array(image.size) * area_fraction ** np.array([width_exponent, 1 - width_exponent])
    corner = (image.size - size) * rng.random(2)
    return image.crop((*corner, *(corner + size)))


def pad(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    margins = np.tile(image.size, 2) * rng.uniform(0.03, 0.25, 4)
    return ImageOps.expand(image, tuple(margins.astype(int).tolist()), _draw_color(rng))


def flip(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(image) if rng.random() < 0.7 else ImageOps.flip(image)


def turn(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.rotate(90 * rng.integers(1, 4), expand=True)


def rotate(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.rotate(rng.uniform(3, 25) * rng.choice([-1, 1]), Image.Resampling.BILINEAR, expand=rng.random() < 0.5)


def recolor(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    for enhancer, low, high in ("Brightness", 0.6, 1.4), ("Contrast", 0.6, 1.4), ("Color", 0, 1.8):
        image = getattr(ImageEnhance, enhancer)(image).enhance(rng.uniform(low, high))
    hue, *others = image.convert("HSV").split()
    shift = int(rng.integers(-30, 30))
    return Image.merge("HSV", [hue.point(lambda value: (value + shift) % 256), *others]).convert("RGB")


def watermark(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image = image.copy()
    draw = ImageDraw.Draw(image, "RGBA")
    font = ImageFont.load_default(image.width * rng.uniform(0.07, 0.14))
    color = (255, 255, 255, rng.integers(110, 256))
    for position in rng.uniform(0, (0.4, 0.85), (rng.integers(1, 4), 2)):
        draw.text(tuple(position * image.size), "STOCK PHOTO 48213", color, font)
    return image


def screenshot(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    page = Image.new("RGB", _scale_image(image, *rng.uniform(1.2, 1.6, 2)).size, (245, 245, 245))
    draw = ImageDraw.Draw(page)
    line_height = page.height // 14
    draw.rectangle((0, 0, page.width, line_height), (50, 60, 80))
    font = ImageFont.load_default(0.7 * line_height + 1)
    for row, color in (0, "white"), (13, "black"):
        draw.text((line_height, row * line_height), "File  Edit  View  Gallery 12/40", color, font)
    page.paste(image, ((page.width - image.width) // 2, (page.height - image.height) // 2))
    factor = rng.uniform(0.7, 1.2)
    return _scale_image(page, factor, factor)


COPY_EDITS: tuple[Edit, ...] = (resize, reencode, crop, pad, flip, turn, rotate, recolor, watermark, screenshot)


def blur(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(max(image.size) * rng.uniform(0.006, 0.025)))


def darken(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(rng.uniform(0.04, 0.25))


def overexpose(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The darker the photo, the higher the gain: its median gray level ends up at or above white."""
    return ImageEnhance.Brightness(image).enhance(rng.uniform(1, 2) * 255 / max(np.median(image.convert("L")), 20))


def cover(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A uniform frame, with at most a small part of the photo."""
    frame = Image.new("RGB", image.size, tuple(rng.integers(60, 200, 3).tolist()))
    factor = rng.uniform(0, 0.25)
    frame.paste(_scale_image(image, factor, factor))
    return frame


def distort_size(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    factor = rng.uniform(0.05, 0.15)
    return _scale_image(image, factor, factor) if rng.random() < 0.5 else _scale_image(image, 1.5, 1.5 * factor)


def truncate(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """What a decoder shows of an incomplete JPEG."""
    image = image.copy()
    top = int(image.height * rng.uniform(0.2, 0.75))
    image.paste((128, 128, 128), (0, top, *image.size))
    return image


CAPTURE_FAULTS: dict[str, Edit] = {
    "blurry": blur,
    "dark": darken,
    "bright": overexpose,
    "low_information": cover,
    "odd_size": distort_size,
    "truncated": truncate,
}
