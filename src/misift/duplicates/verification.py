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
MIN_MATCHES = 5
CONCLUSIVE_INLIERS = 12
MIN_SIGNATURE_CORRELATION = 0.9
MIN_SCALE = 0.18
MAX_ANISOTROPY = 2.2
MIN_COVERAGE = (0.3, 0.7)  # the overlap as a fraction of the less and the more covered image
BLOCK_SIDE = 12
MIN_BLOCKS = 6
MIN_QUARTILE_CORRELATION = 0.45  # a watermark changes a few blocks; another object on the same background changes many
SMALL_SIDE = 64
SMALL_IMAGE_PENALTY = 1.0  # below SMALL_SIDE, since few pixels agree by chance more often
# Tiny and smooth images: limits on the difference of their signatures.
MAX_RELATIVE_DIFFERENCE = 0.08  # relative to their contrast
MAX_PIXEL_DIFFERENCE = 16  # in gray levels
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
    has_detail = (features.details.lengths[pairs] > 0).all(axis=1)
    scores = np.zeros(len(pairs))
    scores[has_detail] = [_score_pair(features, *pair) for pair in pairs[has_detail]]
    is_smooth = ~has_detail | (features.count_keypoints(pairs) <= MAX_SMOOTH_KEYPOINTS).all(axis=1)
    first_signatures = features.signatures[pairs[is_smooth, 0]].astype(np.int16)
    second_signatures = features.signatures[pairs[is_smooth, 1]].astype(np.int16)
    differences = first_signatures - second_signatures
    is_close = np.abs(differences).max(axis=1) <= MAX_PIXEL_DIFFERENCE
    is_close &= differences.std(axis=1) < MAX_RELATIVE_DIFFERENCE * first_signatures.std(axis=1)
    scores[is_smooth] = np.maximum(scores[is_smooth], np.where(is_close, MAX_SCORE, 0.0))
    return scores


def _score_pair(features: ImageFeatures, first: int, second: int) -> float:
    scores = [
        _compare_aligned(features.decode_detail(first), features.decode_detail(second), transform)
        for transform in _propose_transforms(features, first, second)
    ]
    return max(scores, default=0.0)


def _propose_transforms(features: ImageFeatures, first: int, second: int) -> Iterator[np.ndarray]:
    """Affine maps (2, 3) from the first image to the second: by keypoints, and by flips and quarter turns."""
    source = features.get_keypoints(first)
    target = features.get_keypoints(second)
    matches = match_descriptors(source["descriptor"].copy(), target["descriptor"].copy())
    if len(matches) >= MIN_MATCHES:
        source_points = source["position"][matches[:, 0]].astype(np.float32)
        target_points = target["position"][matches[:, 1]].astype(np.float32)
        transform, inliers = cv2.estimateAffine2D(source_points, target_points, ransacReprojThreshold=2, maxIters=300)
        if transform is not None and inliers.sum() >= MIN_MATCHES:
            yield transform
            if inliers.sum() >= CONCLUSIVE_INLIERS:
                return
    signatures = features.signatures[[first, second]].astype(np.float32)
    signatures -= signatures.mean(axis=1, keepdims=True)
    norm_product = np.linalg.norm(signatures, axis=1).prod()
    correlations = signatures[0][_ORIENTED_INDICES] @ signatures[1] / (norm_product + 1e-6)
    if correlations.max() > MIN_SIGNATURE_CORRELATION:
        source_size = np.array(features.decode_detail(first).shape[::-1])
        target_size = np.array(features.decode_detail(second).shape[::-1])
        linear = target_size[:, None] * _ORIENTATIONS[correlations.argmax()] / source_size
        translation = (target_size - 1 - linear @ (source_size - 1)) / 2
        yield np.column_stack([linear, translation])


_GRID = np.arange(SIGNATURE_SIDE**2).reshape(SIGNATURE_SIDE, SIGNATURE_SIDE)
_SIGNS = ((1, 1), (-1, 1), (1, -1), (-1, -1))
_ORIENTED_INDICES = np.array([grid[::y, ::x].ravel() for grid in (_GRID, _GRID.T) for x, y in _SIGNS])
_ORIENTATIONS = [np.diag(signs) @ axes for axes in (np.eye(2), np.eye(2)[::-1]) for signs in _SIGNS]


def _blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _filter_edges(image: np.ndarray) -> np.ndarray:
    return image - _blur_image(image, 1.5)


def _filter_spots(image: np.ndarray) -> np.ndarray:
    """The Hessian's smaller eigenvalue. It is zero along lines, which manufactured parts share with each other."""
    blurred = _blur_image(image, 1.2)
    xx = cv2.Sobel(blurred, -1, 2, 0)
    yy = cv2.Sobel(blurred, -1, 0, 2)
    xy = cv2.Sobel(blurred, -1, 1, 1)
    trace = xx + yy
    eigenvalue_gap = np.sqrt(np.square(xx - yy) + 4 * np.square(xy))
    return np.sign(trace) * (np.abs(trace) - eigenvalue_gap)


def _compare_aligned(source: np.ndarray, target: np.ndarray, transform: np.ndarray) -> float:
    scales = np.linalg.svd(transform[:, :2], compute_uv=False)
    if scales[1] < MIN_SCALE or scales[0] > min(1 / MIN_SCALE, MAX_ANISOTROPY * scales[1]):
        return 0.0
    if scales.prod() > 1:  # compare at the lower resolution
        source, target = target, source
        transform = cv2.invertAffineTransform(transform)
        scales = 1 / scales
    size = target.shape[::-1]
    mask = cv2.warpAffine(np.ones(source.shape, np.uint8), transform, size, flags=cv2.INTER_NEAREST)
    overlap = np.count_nonzero(mask)
    coverages = np.sort([overlap / target.size, overlap / scales.prod() / source.size])
    if (coverages < MIN_COVERAGE).any():
        return 0.0
    block_side = max(2, min(BLOCK_SIDE, max(size) // 5))
    grid = (max(1, size[0] // block_side), max(1, size[1] // block_side))
    kernel_side = block_side // 2 + 1
    kernel = np.ones((kernel_side, kernel_side), np.uint8)
    weights = cv2.erode(mask, kernel, borderValue=[0]).astype(np.float32)
    blurred_source = _blur_image(source, scales.prod() ** -0.5)
    warped_source = cv2.warpAffine(blurred_source, transform, size, borderMode=cv2.BORDER_REPLICATE)
    blurred_target = _blur_image(target, 1)
    score = 0.0
    is_inside = cv2.resize(weights, grid, interpolation=cv2.INTER_AREA) > 0.6
    for extract_detail, min_energy, min_quartile in (
        (_filter_edges, 0.05, MIN_QUARTILE_CORRELATION),
        (_filter_spots, 0.01, -1),
    ):
        source_detail = extract_detail(warped_source) * weights
        target_detail = extract_detail(blurred_target) * weights
        source_energy = cv2.resize(source_detail * source_detail, grid, interpolation=cv2.INTER_AREA)
        target_energy = cv2.resize(target_detail * target_detail, grid, interpolation=cv2.INTER_AREA)
        cross_energy = cv2.resize(source_detail * target_detail, grid, interpolation=cv2.INTER_AREA)
        is_textured = is_inside & (np.minimum(source_energy, target_energy) > min_energy)
        norms = np.sqrt((source_energy * target_energy)[is_textured])
        correlations = np.sort(cross_energy[is_textured] / norms)
        if len(correlations) < MIN_BLOCKS or correlations[len(correlations) // 4] < min_quartile:
            return 0.0
        score -= np.log(1.002 - correlations[len(correlations) // 2]) / 2
    penalty = SMALL_IMAGE_PENALTY if max(size) < SMALL_SIDE else 0.0
    return float(score) - penalty
