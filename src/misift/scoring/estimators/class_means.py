"""Linear discriminant analysis: the whitened distance to each class mean."""

import numpy as np

from misift.scoring.estimators.base import EstimatorInputs, Predictor
from misift.scoring.estimators.kernels import predict_class_means, sum_by_class


class ClassMeans:
    """The second output penalizes a class that has more soft labels than given ones: it absorbs other classes' rows."""

    prior_weights = (0.15, 0.0)

    def __init__(self, inputs: EstimatorInputs) -> None:
        self.points = inputs.whitened
        self.candidates = inputs.candidates
        self.class_sizes = inputs.reference_set.class_sizes

    def fit(self, soft_labels: np.ndarray) -> Predictor:
        classes = self.candidates.classes
        sums, weights = sum_by_class(self.points, classes, soft_labels, self.candidates.class_count)
        shrinkage = np.log((self.class_sizes + 5) / (weights + 5))
        sum_norms = np.square(sums, dtype=float).sum(axis=1)

        def predict_logits(rows: np.ndarray, out: np.ndarray) -> None:
            predict_class_means(self.points, rows, classes, soft_labels, sums, sum_norms, weights, out[0])
            out[1] = shrinkage[classes[rows]]

        return predict_logits
