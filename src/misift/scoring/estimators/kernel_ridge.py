"""Kernel ridge regression on the soft labels, with a Gaussian kernel in the Nystroem approximation."""

import numpy as np

from misift.scoring.constants import CONSTANTS
from misift.scoring.estimators.base import EstimatorInputs, Predictor, whiten_rows
from misift.scoring.estimators.kernels import predict_ridge, sum_by_class
from misift.system.parallel import map_in_threads, split_range

# Limits of time and memory.
MAX_OPERATIONS = 1.6e10  # rows x landmarks^2, for up to 64 dimensions
MAX_VALUES = 8e7  # rows x landmarks
MAX_LANDMARKS = 1024


class KernelRidge:
    """Outputs the prediction, which is near 1 for a typical row of the class, and its logarithm."""

    prior_weights = (3.0, 0.6)

    def __init__(self, inputs: EstimatorInputs) -> None:
        points = inputs.points
        reference_count = inputs.reference_set.reference_count
        self.candidates = inputs.candidates
        time_limit = np.sqrt(MAX_OPERATIONS * max(1, points.shape[1] / 64) / reference_count)
        memory_limit = MAX_VALUES / reference_count
        landmark_count = int(np.clip(min(time_limit, memory_limit), 64, MAX_LANDMARKS))
        landmarks = points[inputs.sample_indices[:landmark_count]]
        basis = np.empty((len(points), len(landmarks)), np.float32)
        landmark_norms = np.square(landmarks).sum(axis=1)

        def evaluate_kernel(rows: np.ndarray) -> np.ndarray:
            exponents = 2 * rows @ landmarks.T
            exponents -= landmark_norms
            exponents -= np.square(rows).sum(axis=1, keepdims=True)
            exponents *= CONSTANTS.kernel_gamma
            return np.exp(exponents, out=exponents)

        def fill_block(block: slice) -> np.ndarray:
            gram = np.zeros((len(landmarks), len(landmarks)))
            for part in split_range(block.stop - block.start, 2048):
                features = evaluate_kernel(points[block][part])
                basis[block][part] = features
                features = features[: max(0, reference_count - block.start - part.start)]
                gram += features.T @ features
            return gram

        blocks = split_range(len(points), max(1024, reference_count // 16))
        gram = sum(map_in_threads(fill_block, blocks))
        jitter = 2e-6 * np.trace(gram) / np.sqrt(len(landmarks)) + 1e-4  # bounds the float32 error of the products
        regularizer = CONSTANTS.ridge_penalty * evaluate_kernel(landmarks) + jitter * np.eye(len(landmarks))
        self.basis = whiten_rows(basis, gram + regularizer, basis)

    def fit(self, soft_labels: np.ndarray) -> Predictor:
        classes = self.candidates.classes
        sums, _ = sum_by_class(self.basis, classes, soft_labels, self.candidates.class_count)

        def predict_logits(rows: np.ndarray, out: np.ndarray) -> None:
            predict_ridge(self.basis, rows, classes, soft_labels, sums, out[0])
            out[1] = np.log(out[0].clip(0) + CONSTANTS.ridge_floor)

        return predict_logits
