"""Whether two images are copies: align them by an affine map, and compare their fine detail block by block."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from misift.duplicates.kernels import match_descriptors
from misift.encoders.shards import BinaryColumn
from misift.imaging.keypoints import KEYPOINT_DTYPE
from misift.imaging.measurements import SIGNATURE_SIDE

# Tuned on edited copies of PlantDoc, Grocery, Clothing and ELPV.
MIN_MATCHES, CONCLUSIVE_INLIERS, MIN_SIGNATURE_CORRELATION = 5, 12, 0.9
MIN_SCALE, MAX_ANISOTROPY = 0.18, 2.2
MIN_COVERAGE = (0.3, 0.7)  # the overlap as a fraction of the less and the more covered image
BLOCK_SIDE, MIN_BLOCKS = 12, 6
MIN_QUARTILE_CORRELATION = 0.45  # a watermark changes a few blocks; another object on the same background changes many
SMALL_SIDE, SMALL_IMAGE_PENALTY = 64, 1.0  # few pixels agree by chance more often
# Tiny and smooth images: limits on the difference of their signatures, relative to their contrast and in gray levels.
MAX_RELATIVE_DIFFERENCE, MAX_PIXEL_DIFFERENCE = 0.08, 16
MAX_SCORE = 6.0
MAX_SMOOTH_KEYPOINTS = 20  # with no more, an image's fine detail is compression noise


@dataclass(frozen=True)
class ImageFeatures:
    """The columns of `METADATA_SCHEMA` that matching needs."""

    signatures: np.ndarray  # uint8 (images, SIGNATURE_SIDE ** 2)
    keypoints: BinaryColumn
    details: BinaryColumn

    def count_keypoints(self, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.keypoints.lengths[indices] // KEYPOINT_DTYPE.itemsize

    def get_keypoints(self, index: int) -> np.ndarray:
        return self.keypoints[index].view(KEYPOINT_DTYPE)

    def decode_detail(self, index: int) -> np.ndarray:
        return np.asarray(cv2.imdecode(self.details[index], cv2.IMREAD_GRAYSCALE), np.float32)


def score_pairs(features: ImageFeatures, pairs: np.ndarray) -> np.ndarray:
    """Per pair, about -log(1 - correlation) of the aligned images' detail; 0 if they cannot be aligned."""
    has_detail, scores = (features.details.lengths[pairs] > 0).all(axis=1), np.zeros(len(pairs))
    scores[has_detail] = [_score_pair(features, *pair) for pair in pairs[has_detail]]
    is_plain = ~has_detail | (features.count_keypoints(pairs) <= MAX_SMOOTH_KEYPOINTS).all(axis=1)
    first, second = (features.signatures[indices].astype(np.int16) for indices in pairs[is_plain].T)
    is_close = np.abs(first - second).max(axis=1) <= MAX_PIXEL_DIFFERENCE
    is_close &= (first - second).std(axis=1) < MAX_RELATIVE_DIFFERENCE * first.std(axis=1)
    scores[is_plain] = np.maximum(scores[is_plain], MAX_SCORE * is_close)
    return scores


def _score_pair(features: ImageFeatures, first: int, second: int) -> float:
    scores = [
        _compare_aligned(features.decode_detail(first), features.decode_detail(second), transform)
        for transform in _propose_transforms(features, first, second)
    ]
    return max(scores, default=0.0)


def _propose_transforms(features: ImageFeatures, first: int, second: int) -> Iterator[np.ndarray]:
    """Affine maps (2, 3) from the first image to the second: by keypoints, and by flips and quarter turns."""
    source, target = features.get_keypoints(first), features.get_keypoints(second)
    matches = match_descriptors(source["descriptor"].copy(), target["descriptor"].copy())
    if len(matches) >= MIN_MATCHES:
        points = (
            source["position"][matches[:, 0]].astype(np.float32),
            target["position"][matches[:, 1]].astype(np.float32),
        )
        transform, inliers = cv2.estimateAffine2D(*points, ransacReprojThreshold=2, maxIters=300)
        if transform is not None and inliers.sum() >= MIN_MATCHES:
            yield transform
            if inliers.sum() >= CONCLUSIVE_INLIERS:
                return
    signatures = features.signatures[[first, second]].astype(np.float32)
    signatures -= signatures.mean(axis=1, keepdims=True)
    correlations = signatures[0][_ORIENTED_INDICES] @ signatures[1] / (np.linalg.norm(signatures, axis=1).prod() + 1e-6)
    if correlations.max() > MIN_SIGNATURE_CORRELATION:
        source_size, target_size = (np.array(features.decode_detail(index).shape[::-1]) for index in (first, second))
        linear = target_size[:, None] * _ORIENTATIONS[correlations.argmax()] / source_size
        yield np.column_stack([linear, (target_size - 1 - linear @ (source_size - 1)) / 2])


_GRID = np.arange(SIGNATURE_SIDE**2).reshape(SIGNATURE_SIDE, SIGNATURE_SIDE)
_SIGNS = ((1, 1), (-1, 1), (1, -1), (-1, -1))
_ORIENTED_INDICES = np.array([grid[::y, ::x].ravel() for grid in (_GRID, _GRID.T) for x, y in _SIGNS])
_ORIENTATIONS = [np.diag(signs) @ axes for axes in (np.eye(2), np.eye(2)[::-1]) for signs in _SIGNS]


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _filter_edges(image: np.ndarray) -> np.ndarray:
    return image - _blur(image, 1.5)


def _filter_spots(image: np.ndarray) -> np.ndarray:
    """The Hessian's smaller eigenvalue. It is zero along lines, which manufactured parts share with each other."""
    smooth = _blur(image, 1.2)
    xx, yy, xy = (cv2.Sobel(smooth, -1, *orders) for orders in ((2, 0), (0, 2), (1, 1)))
    return np.sign(xx + yy) * (np.abs(xx + yy) - np.sqrt(np.square(xx - yy) + 4 * np.square(xy)))


def _compare_aligned(source: np.ndarray, target: np.ndarray, transform: np.ndarray) -> float:
    scales = np.linalg.svd(transform[:, :2], compute_uv=False)
    if scales[1] < MIN_SCALE or scales[0] > min(1 / MIN_SCALE, MAX_ANISOTROPY * scales[1]):
        return 0.0
    if scales.prod() > 1:  # compare at the lower resolution
        source, target, transform, scales = target, source, cv2.invertAffineTransform(transform), 1 / scales
    size = target.shape[::-1]
    mask = cv2.warpAffine(np.ones(source.shape, np.uint8), transform, size, flags=cv2.INTER_NEAREST)
    overlap = np.count_nonzero(mask)
    if (np.sort([overlap / target.size, overlap / scales.prod() / source.size]) < MIN_COVERAGE).any():
        return 0.0
    block_side = max(2, min(BLOCK_SIDE, max(size) // 5))
    grid = (max(1, size[0] // block_side), max(1, size[1] // block_side))
    weights = cv2.erode(mask, np.ones((block_side // 2 + 1,) * 2, np.uint8), borderValue=[0]).astype(np.float32)
    warped = cv2.warpAffine(_blur(source, scales.prod() ** -0.5), transform, size, borderMode=cv2.BORDER_REPLICATE)
    images, score = (warped, _blur(target, 1)), 0.0
    is_inside = cv2.resize(weights, grid, interpolation=cv2.INTER_AREA) > 0.6
    for extract_detail, min_energy, min_quartile in (
        (_filter_edges, 0.05, MIN_QUARTILE_CORRELATION),
        (_filter_spots, 0.01, -1),
    ):
        x, y = (extract_detail(image) * weights for image in images)
        xx, yy, xy = (cv2.resize(product, grid, interpolation=cv2.INTER_AREA) for product in (x * x, y * y, x * y))
        is_textured = is_inside & (np.minimum(xx, yy) > min_energy)
        correlations = np.sort(xy[is_textured] / np.sqrt((xx * yy)[is_textured]))
        if len(correlations) < MIN_BLOCKS or correlations[len(correlations) // 4] < min_quartile:
            return 0.0
        score -= np.log(1.002 - correlations[len(correlations) // 2]) / 2
    return float(score) - SMALL_IMAGE_PENALTY * (max(size) < SMALL_SIDE)
