"""One intercept per class. Without it, a class that the estimators underrate looks like one-directional label noise."""

import numpy as np

from misift.scoring.candidates import Candidates, normalize_rows
from misift.scoring.estimators.base import Predictor

PRIOR_PRECISION = 4.0


class Intercepts:
    prior_weights = (1.0,)

    def __init__(self, candidates: Candidates) -> None:
        self.classes = candidates.classes
        self.values = np.zeros(candidates.class_count, np.float32)

    def fit(self, soft_labels: np.ndarray) -> Predictor:
        """The intercepts do not depend on `soft_labels`, and a predictor follows each later `update`."""
        return self.predict_logits

    def predict_logits(self, rows: np.ndarray | slice, out: np.ndarray) -> None:
        out[0] = self.values.astype(out.dtype)[self.classes[rows]]

    def update(self, rows: np.ndarray, probabilities: np.ndarray, label_likelihoods: np.ndarray) -> None:
        """One diagonal Newton step on the likelihood of the labels of `rows`. Both arrays are (rows, slots)."""
        residuals = normalize_rows(probabilities * label_likelihoods) - probabilities
        variances = probabilities * (1 - probabilities)
        classes = self.classes[rows].ravel()
        gradient = np.bincount(classes, residuals.ravel(), len(self.values))
        curvature = np.bincount(classes, variances.ravel(), len(self.values))
        self.values += (gradient - PRIOR_PRECISION * self.values) / (2 * curvature + PRIOR_PRECISION)
