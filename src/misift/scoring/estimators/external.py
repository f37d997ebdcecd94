"""Out-of-sample class probabilities from the user's own model."""

import numpy as np

from misift.scoring.estimators.base import Predictor

MIN_PROBABILITY = 1e-4  # a probability of exactly zero must not veto a class


class ExternalPredictions:
    prior_weights = (0.2,)

    def __init__(self, probabilities: np.ndarray) -> None:
        """`probabilities` is (rows, slots)."""
        self.logits = np.log(probabilities + MIN_PROBABILITY)

    def fit(self, soft_labels: np.ndarray) -> Predictor:
        return lambda rows, out: np.copyto(out[0], self.logits[rows])
