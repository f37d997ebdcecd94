"""Synthetic corruption of labels and images. What was changed is returned for evaluation, never for scoring."""

from typing import Any

import numpy as np
from PIL import Image


def sample_row_mask(row_count: int, rate: float, rng: np.random.Generator) -> np.ndarray:
    """A random boolean mask with exactly round(`rate` * `row_count`) true values."""
    return rng.permutation(row_count) < round(rate * row_count)


def flip_labels(labels: np.ndarray, rate: float, rng: np.random.Generator, *, pairs: bool = False) -> np.ndarray:
    """Give `rate` of the rows a wrong label: any other class or, with `pairs`, the next one."""
    class_names, classes = np.unique(labels, return_inverse=True)
    is_flipped = sample_row_mask(len(labels), rate, rng)
    offsets = 1 if pairs else rng.integers(1, len(class_names), len(labels))
    return class_names[(classes + is_flipped * offsets) % len(class_names)]


def compute_mi_upper_bound(true_labels: np.ndarray, labels: np.ndarray) -> float:
    """The mutual information of the flip matrix in nats, an upper bound on the expected mean score."""
    from sklearn.metrics import mutual_info_score

    return float(mutual_info_score(true_labels, labels))


def add_gaussian_noise(images: np.ndarray, factor: float, rng: np.random.Generator) -> np.ndarray:
    """Add noise of `factor` times the full range to uint8 images, and clip."""
    noisy = images + factor * 255 * rng.standard_normal(images.shape, dtype=np.float32)
    return noisy.clip(0, 255).round().astype(np.uint8)


def warp_images(
    images: np.ndarray,
    rng: np.random.Generator,
    *,
    degrees: float,
    shift: float,
    scale: tuple[float, float],
    shear: float,
) -> np.ndarray:
    """Apply a uniformly sampled affine transform about the center to each uint8 image (height, width[, 3])."""
    size = images.shape[2], images.shape[1]
    center = np.array(size) / 2
    warped = np.empty_like(images)
    for row, image in enumerate(images):
        angle, shear_angle = np.radians(rng.uniform(-1, 1, 2) * (degrees, shear))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        shear_matrix = [[1, -np.tan(shear_angle)], [0, 1]]
        scale_factor = rng.uniform(*scale)
        inverse = np.linalg.inv(scale_factor * rotation @ shear_matrix)
        translation = rng.uniform(-shift, shift, 2) * size
        offset = center - inverse @ (center + translation)
        matrix = np.column_stack([inverse, offset]).ravel().tolist()
        warped[row] = Image.fromarray(image).transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return warped


def inject_noise(
    images: np.ndarray, labels: np.ndarray, scenario: dict[str, dict[str, Any]], seed: int
) -> dict[str, np.ndarray]:
    """The noisy `labels`, the mask of `altered` images, and those `images`. `scenario` is as in params.yaml."""
    # One random stream per kind, so that scenarios that share a kind change the same rows in the same way.
    kinds = ("flip", "pair_flip", "warp", "gaussian")
    streams = dict(zip(kinds, np.random.default_rng(seed).spawn(len(kinds)), strict=True))
    images = images.copy()
    is_altered = np.zeros(len(images), bool)
    for kind, settings in scenario.items():
        rng = streams[kind]
        options = {name: value for name, value in settings.items() if name != "rate"}
        if kind in ("flip", "pair_flip"):
            labels = flip_labels(labels, settings["rate"], rng, pairs=kind == "pair_flip")
        else:
            mask = sample_row_mask(len(images), settings["rate"], rng)
            if kind == "warp":
                images[mask] = warp_images(images[mask], rng, **options)
            else:
                images[mask] = add_gaussian_noise(images[mask], options["factor"], rng)
            is_altered |= mask
    return {"labels": labels, "altered": is_altered, "images": images[is_altered]}
