"""The ensemble: a softmax over the weighted logits of the base estimators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike
from scipy.optimize import minimize

from misift.scoring.candidates import Candidates, normalize_rows, select_candidates, sum_rows
from misift.scoring.constants import CONSTANTS
from misift.scoring.estimators.base import Estimator, EstimatorInputs, whiten_rows
from misift.scoring.estimators.class_means import ClassMeans
from misift.scoring.estimators.external import ExternalPredictions
from misift.scoring.estimators.intercepts import Intercepts
from misift.scoring.estimators.kernel_ridge import KernelRidge
from misift.scoring.estimators.nearest_neighbors import NearestNeighbors
from misift.scoring.reference_set import NeighborGraph, ReferenceSet
from misift.system.memmap import allocate_array
from misift.system.parallel import map_in_threads, split_range

ESTIMATORS: tuple[Callable[[EstimatorInputs], Estimator], ...] = (NearestNeighbors, KernelRidge, ClassMeans)
# Indices among the estimators' outputs.
VOTE_OUTPUT = 0
KSG_OUTPUT = 1
RIDGE_OUTPUT = 2
MEANS_OUTPUT = 4

SAMPLE_SIZE = 8192
MAX_FLOAT32_ROWS = 300_000


@dataclass(frozen=True)
class Ensemble:
    reference_set: ReferenceSet  # without its points
    candidates: Candidates
    estimators: Sequence[Estimator]  # the last is `intercepts`
    intercepts: Intercepts
    whitened: np.ndarray  # the points, whitened by the within-class covariance

    @property
    def prior_weights(self) -> np.ndarray:
        return np.concatenate([estimator.prior_weights for estimator in self.estimators])

    @property
    def logit_dtype(self) -> DTypeLike:
        return np.float16 if len(self.candidates.classes) > MAX_FLOAT32_ROWS else np.float32

    def fit(self, soft_labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Fit the estimators to `soft_labels` (reference rows, slots).

        Returns a function from row indices to their logits (outputs, rows, slots), so that callers hold only a block.
        """
        predictors = [estimator.fit(soft_labels) for estimator in self.estimators]
        stops = np.cumsum([len(estimator.prior_weights) for estimator in self.estimators])

        def compute_logits(rows: np.ndarray) -> np.ndarray:
            logits = np.empty((stops[-1], len(rows), len(self.candidates.multiplicity)), np.float32)
            for predict_logits, out in zip(predictors, np.split(logits, stops[:-1]), strict=True):
                predict_logits(rows, out)
            return logits

        return compute_logits

    def predict_probabilities(self, logits: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """P(class | embedding) as (rows, slots)."""
        probabilities = np.empty(logits.shape[1:], np.float32)

        def predict_block(block: slice) -> None:
            combined = weights.astype(np.float32) @ logits[:, block].reshape(len(weights), -1)
            combined = combined.reshape(-1, logits.shape[2])
            combined -= np.ascontiguousarray(combined.T).max(axis=0)[:, None]
            exponentials = np.exp(combined.clip(-60, 0))
            probabilities[block] = normalize_rows(exponentials * self.candidates.multiplicity)

        map_in_threads(predict_block, split_range(len(probabilities)))
        return probabilities

    def fit_weights(
        self, logits: np.ndarray, label_likelihoods: np.ndarray, noise_rate: float, initial: np.ndarray
    ) -> np.ndarray:
        """The MAP weights for cross-fitted `logits`, given P(given label | class) as (rows, slots)."""
        flat_logits = logits.reshape(len(logits), -1)
        prior = self.prior_weights
        # Under heavy noise the soft labels are mostly the ensemble's own output, so the prior must weigh more.
        prior_rows = CONSTANTS.weight_prior_rows * (1 - noise_rate) ** 2 + 1
        precision = (2 + len(label_likelihoods) / prior_rows) / np.maximum(2 * prior, 1) ** 2

        def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            probabilities = self.predict_probabilities(logits, weights)
            joint = probabilities * label_likelihoods
            likelihoods = sum_rows(joint)
            residuals = probabilities - joint / likelihoods[:, None]
            gradient = flat_logits @ residuals.ravel() + 2 * precision * (weights - prior)
            loss = -np.log(likelihoods).sum(dtype=np.float64) + precision @ (weights - prior) ** 2
            return loss / len(joint), gradient / len(joint)

        bounds = [(0, None)] * (len(prior) - 1) + [(1, 1)]  # the intercepts are fitted separately
        options = {"maxiter": 15, "ftol": 1e-6}
        return minimize(compute_loss, initial, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x


def build_ensemble(
    reference_set: ReferenceSet,
    graph: NeighborGraph,
    predictions: Sequence[np.ndarray],
    k: int,
) -> Ensemble:
    """`predictions` are (rows, classes) probabilities. To save memory, this overwrites `reference_set.points`."""
    center, scale = reference_set.compute_standardization()
    source = reference_set.points
    reference_count = reference_set.reference_count
    points = source if source.dtype == np.float32 else allocate_array(source.shape, np.float32)
    for block in split_range(len(points)):
        points[block] = (source[block] - center) / scale
    sample = reference_set.sample_positions(np.arange(reference_count), SAMPLE_SIZE)
    points -= points[sample].mean(axis=0)
    points /= np.sqrt(np.square(points[sample]).sum(axis=1).mean()) or 1
    # Neighbors mostly share a class, so their differences estimate the within-class covariance without labels.
    neighbors = graph.indices[sample, min(4, reference_count - 2)]
    differences = points[sample] - points[neighbors]
    covariance = differences.T.astype(np.float64) @ differences / (2 * len(differences))
    covariance += (np.trace(covariance) + 1e-6) / len(covariance) * np.eye(len(covariance))
    whitened = allocate_array(points.shape, np.float32)
    whiten_rows(points, covariance * np.sqrt(len(covariance)), whitened)
    candidates = select_candidates(reference_set, graph, whitened)
    inputs = EstimatorInputs(reference_set, graph, candidates, points, whitened, sample, k)
    external_estimators = [
        ExternalPredictions(np.take_along_axis(table, candidates.classes, 1)) for table in predictions
    ]
    intercepts = Intercepts(candidates)
    base_estimators = [build_estimator(inputs) for build_estimator in ESTIMATORS]
    estimators = [*base_estimators, *external_estimators, intercepts]
    without_points = replace(reference_set, points=np.empty((len(points), 0)))
    return Ensemble(without_points, candidates, estimators, intercepts, whitened)
