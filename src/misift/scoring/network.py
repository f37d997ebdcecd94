"""The decision model's form: an ensemble of small multilayer perceptrons, stored as plain arrays."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit


@dataclass(frozen=True)
class Network:
    input_weights: np.ndarray  # (members, features, hidden units)
    input_biases: np.ndarray  # (members, 1, hidden units)
    hidden_weights: np.ndarray  # (members, hidden units, last units)
    hidden_biases: np.ndarray  # (members, 1, last units)
    output_weights: np.ndarray  # (members, last units, 1)
    output_biases: np.ndarray  # (members, 1, 1)

    def predict_log_odds(self, features: np.ndarray) -> np.ndarray:
        """Of a wrong label, per row of `features`: the mean over the members."""
        return self.predict_members(features).mean(0)

    def predict_members(self, features: np.ndarray) -> np.ndarray:
        """(members, rows). Training calls this with torch tensors, so it uses operations that both libraries have."""
        hidden = (features @ self.input_weights + self.input_biases).clip(0)
        hidden = (hidden @ self.hidden_weights + self.hidden_biases).clip(0)
        return (hidden @ self.output_weights + self.output_biases)[:, :, 0]


def shift_probabilities(probabilities: np.ndarray, shift: float | np.ndarray) -> np.ndarray:
    """Add `shift` to the log odds."""
    return expit(logit(probabilities) + shift)
