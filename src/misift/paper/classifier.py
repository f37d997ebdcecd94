"""Logistic regression on pixels, fitted to many subsets of one training set.

The objective is scikit-learn's. The pixels are rotated once onto their principal axes, where the Hessian is nearly
diagonal, so a diagonal preconditioner and a warm start make L-BFGS converge in few iterations.
"""

import numpy as np
from scipy.optimize import minimize

from misift.system.parallel import map_in_threads, split_range

TOLERANCE = 1e-5  # L-BFGS stops below this relative decrease of the objective per iteration
BLOCK_SIZE = 256  # rows that stay in cache between the forward and the backward product


def compute_accuracies(
    images: np.ndarray,
    labels: np.ndarray,
    test_images: np.ndarray,
    test_labels: np.ndarray,
    chains: list[list[np.ndarray]],
    *,
    c: float,
) -> list[list[float]]:
    """The test accuracy after training on each array of row indices in `chains`. Each fit warm-starts the next."""
    class_names, classes = np.unique(labels, return_inverse=True)
    pixels = images.reshape(len(images), -1) / np.float32(255)
    test_pixels = test_images.reshape(len(test_images), -1) / np.float32(255)
    center = pixels.mean(axis=0)
    pixels -= center
    eigenvalues, eigenvectors = np.linalg.eigh((pixels.T @ pixels).astype(np.float64))
    eigenvectors = eigenvectors[:, eigenvalues * c > 0.05].astype(np.float32)  # the penalty zeroes the other weights

    def project_pixels(centered_pixels: np.ndarray) -> np.ndarray:
        """The coordinates on the principal axes, and a constant column for the intercept."""
        return np.column_stack([centered_pixels @ eigenvectors, np.ones(len(centered_pixels), np.float32)])

    features = project_pixels(pixels)
    test_features = project_pixels(test_pixels - center)

    def evaluate_chain(chain: list[np.ndarray]) -> list[float]:
        weights = np.zeros((len(class_names), features.shape[1]))
        accuracies = []
        for rows in map(np.sort, chain):
            present_classes, targets = np.unique(classes[rows], return_inverse=True)
            if len(present_classes) > 1:
                weights[present_classes] = _fit_weights(features[rows], targets, weights[present_classes], c)
            logits = test_features @ weights[present_classes].T.astype(np.float32)
            predicted = class_names[present_classes[logits.argmax(axis=1)]] if len(rows) else None
            accuracies.append(float(np.mean(predicted == test_labels)))
        return accuracies

    return map_in_threads(evaluate_chain, chains)


def _fit_weights(features: np.ndarray, targets: np.ndarray, weights: np.ndarray, c: float) -> np.ndarray:
    # With two classes scikit-learn fits one weight vector, which is two opposite ones under twice the penalty.
    weight_penalty = (2 if len(weights) == 2 else 1) / c
    penalty = np.append(np.full(features.shape[1] - 1, weight_penalty), 0)  # the intercept is not penalized
    blocks = [
        (features[row_slice], targets[row_slice], np.arange(row_slice.stop - row_slice.start))
        for row_slice in split_range(len(features), BLOCK_SIZE)
    ]

    def predict_probabilities(block: np.ndarray, float32_weights: np.ndarray) -> np.ndarray:
        logits = float32_weights @ block.T
        exponentials = np.exp((logits - logits.max(axis=0)).clip(-60))
        return exponentials / exponentials.sum(axis=0)

    def compute_loss_and_gradient(scaled_weights: np.ndarray, scale: np.ndarray) -> tuple[float, np.ndarray]:
        current_weights = scaled_weights.reshape(scale.shape) * scale
        float32_weights = current_weights.astype(np.float32)
        loss = 0.0
        gradient = np.zeros(scale.shape, np.float32)
        for block, block_targets, rows in blocks:
            residual = predict_probabilities(block, float32_weights)
            loss -= float(np.log(residual[block_targets, rows]).sum())
            residual[block_targets, rows] -= 1
            gradient += residual @ block
        penalized_loss = loss + (penalty * current_weights**2).sum() / 2
        scaled_gradient = (gradient + penalty * current_weights) * scale
        return penalized_loss, scaled_gradient.ravel()

    # The curvature changes most in the first iterations, so the preconditioner is recomputed after them.
    for max_iterations in (6, 14, 300):
        sample = features[:: max(1, len(features) // 8192)]
        probabilities = predict_probabilities(sample, weights.astype(np.float32))
        curvature = (probabilities * (1 - probabilities)) @ sample**2 * (len(features) / len(sample))
        scale = (curvature + penalty + 1) ** -0.5
        options = {"maxiter": max_iterations, "ftol": TOLERANCE}
        start = (weights / scale).ravel()
        result = minimize(compute_loss_and_gradient, start, (scale,), "L-BFGS-B", jac=True, options=options)
        weights = result.x.reshape(scale.shape) * scale
        if result.success:
            break
    return weights
