"""Local features of an image: SIFT keypoints with 128-bit descriptors that do not change under reflection."""

import numpy as np

MAX_KEYPOINTS = 192
KEYPOINT_DTYPE = np.dtype([("descriptor", "<u8", 2), ("position", "<f2", 2)])


def detect_keypoints(gray: np.ndarray) -> np.ndarray:
    """Records of `KEYPOINT_DTYPE` for a uint8 image, the largest features first."""
    import cv2

    detector = cv2.SIFT.create(MAX_KEYPOINTS, 3, 0.01, 15)
    points, descriptors = detector.detectAndCompute(gray, None)
    if not points:
        return np.zeros(0, KEYPOINT_DTYPE)
    # A descriptor is a grid of (4, 4) orientation histograms. Reflection reverses the grid's rows and the orientations.
    grids = np.sqrt(descriptors).reshape(-1, 4, 4, 8)
    is_reflected = grids[:, :2].sum(axis=(1, 2, 3)) < grids[:, 2:].sum(axis=(1, 2, 3))
    grids[is_reflected] = grids[is_reflected, ::-1][..., -np.arange(8)]
    # Each bit compares a bin with the mean of its orientation over the grid, which balances the bits.
    bits = grids > grids.mean(axis=(1, 2), keepdims=True)
    keypoints = np.empty(len(points), KEYPOINT_DTYPE)
    keypoints["descriptor"] = np.packbits(bits.reshape(len(bits), -1), axis=1).view("<u8")
    keypoints["position"] = np.asarray(cv2.KeyPoint.convert(points)) - 0.25  # the bias of SIFT's initial upsampling
    order = np.argsort([-point.size for point in points], kind="stable")
    return keypoints[order][:MAX_KEYPOINTS]
