"""Class evidence from the nearest neighbors: a rank-weighted vote, and the KSG score of every candidate class."""

import numpy as np

from misift.scoring.constants import CONSTANTS
from misift.scoring.estimators.base import EstimatorInputs, Predictor
from misift.scoring.estimators.kernels import tally_neighbors


class NearestNeighbors:
    """The second output is the paper's score on soft labels, log(k / n_x), without its term for the class prior."""

    prior_weights = (0.3, 0.1)

    def __init__(self, inputs: EstimatorInputs) -> None:
        self.neighbors = inputs.graph.indices
        self.candidates = inputs.candidates
        self.k = float(inputs.k)
        weights = np.arange(1, self.neighbors.shape[1] + 1) ** -CONSTANTS.rank_decay
        self.rank_weights = (weights / weights.sum()).astype(np.float32)

    def fit(self, soft_labels: np.ndarray) -> Predictor:
        classes = self.candidates.classes
        class_count = self.candidates.class_count

        def predict_logits(rows: np.ndarray, out: np.ndarray) -> None:
            tally_neighbors(self.neighbors, rows, classes, soft_labels, class_count, self.rank_weights, self.k, *out)
            out[0] = np.log(out[0] + CONSTANTS.vote_floor)
            out[1] = np.log(self.k / out[1])

        return predict_logits
