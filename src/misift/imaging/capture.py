"""Measurements of an image's capture quality. The checks compare them with the dataset's."""

import numpy as np

ANALYSIS_SIDE = 160  # larger images are reduced to this size, so that measurements do not depend on the resolution
CAPTURE_METRICS = ("sharpness", "highlights", "shadows", "clipped", "uniform", "undecoded", "saturation", "warmth")
QUANTIZATION_NOISE = 0.5  # in gray levels: the fine detail of a perfectly smooth 8-bit image
# What JPEG decoders fill missing rows with. Black is not among them, since scans and masks often end in it.
UNDECODED_COLORS = np.array([(128, 128, 128), (0, 135, 0)])
MAX_FLAT_FRACTION = 0.85  # of the pixels equal their neighbor; a mask or a drawing has more


def _measure_clipping(is_clipped: np.ndarray, has_color: np.ndarray) -> float:
    """The fraction of pixels with a clipped channel, without a white background around a well-exposed subject."""
    import cv2

    fraction = is_clipped.mean()
    height, width = is_clipped.shape
    if fraction < 0.1:
        return float(fraction)
    is_unclipped = ~is_clipped
    eroded = cv2.erode(is_unclipped.astype(np.uint8), np.ones((5, 5), np.uint8))
    is_solid = eroded.sum() > 0.3 * is_unclipped.sum()
    center = is_clipped[height // 4 : height - height // 4, width // 4 : width - width // 4]
    is_central = center.mean() < 0.97 * fraction
    colored_count = (is_clipped & has_color).sum()
    has_white_background = is_solid and is_central and colored_count < 0.4 * has_color.sum()
    return float(colored_count / is_clipped.size if has_white_background else fraction)


def _measure_amplitude(band: np.ndarray) -> float:
    """The fourth-power mean of a frequency band, which its strongest edges dominate."""
    return np.square(np.square(band)).mean() ** 0.25


def _measure_undecoded(pixels: np.ndarray, gray: np.ndarray) -> float:
    """The fraction of rows at the bottom that hold a decoder's fill color, below a textured image."""
    color = pixels[-1, 0]
    if np.abs(UNDECODED_COLORS - color).max(axis=1).min() > 4:
        return 0.0
    is_filled = (np.abs(pixels.astype(np.int16) - color) <= 3).all(axis=(1, 2))
    top_fraction = np.logical_and.accumulate(is_filled).mean()
    bottom_fraction = np.logical_and.accumulate(is_filled[::-1]).mean()
    is_flat = np.diff(gray[~is_filled], axis=1) == 0
    if not is_flat.size or is_flat.mean() > MAX_FLAT_FRACTION:
        return 0.0
    return float(max(bottom_fraction - top_fraction, 0))  # a letterbox has equal bars above and below


def measure_capture(pixels: np.ndarray, gray: np.ndarray) -> dict[str, float]:
    """`pixels` is uint8 (height, width, 3) and `gray` its luminance. Gray levels are returned in [0, 1]."""
    import cv2

    cumulative = np.bincount(gray.ravel(), minlength=256).cumsum() / gray.size
    shadows, highlights = np.searchsorted(cumulative, (0.05, 0.99)) / 255
    # Blur removes fine detail and keeps coarse detail. Their ratio at the strongest edges is independent of contrast.
    values = gray.astype(np.float32)
    smooth = cv2.GaussianBlur(values, (0, 0), 1)
    fine = _measure_amplitude(values - smooth)
    coarse = _measure_amplitude(smooth - cv2.GaussianBlur(smooth, (0, 0), 3))
    red, green, blue = cv2.split(pixels)
    brightest = np.maximum(np.maximum(red, green), blue)
    darkest = np.minimum(np.minimum(red, green), blue)
    return {
        "sharpness": float(np.sqrt(max(fine**2 - QUANTIZATION_NOISE**2, 0)) / (coarse + 1e-3)),
        "highlights": float(highlights),
        "shadows": float(shadows),
        "clipped": _measure_clipping((brightest >= 250) & (gray >= 150), darkest < 235),
        "uniform": float((cumulative[5:] - np.append(0, cumulative[:-6])).max()),  # within six gray levels
        "undecoded": _measure_undecoded(pixels, gray),
        "saturation": float((brightest - darkest).mean() / 255),
        "warmth": float((red.mean() - blue.mean()) / 255),
    }
