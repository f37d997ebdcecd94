"""Cross-fitted label propagation: class probabilities for each row that do not depend on its own label.

The base estimators are refitted to denoised soft labels for several rounds. A row's label would return to it through
its neighbors' soft labels, so each fold has a run of its own in which that fold's labels are hidden throughout.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from misift.scoring.constants import CONSTANTS
from misift.scoring.ensemble import Ensemble
from misift.scoring.geometry import Geometry, measure_geometry
from misift.scoring.noise_model import LabelLikelihoods, NoiseModel
from misift.system.parallel import map_in_threads, split_range

MAX_ROUNDS = 6
CONVERGED_FRACTION = 0.02  # rounds end once a smaller fraction of the rows change their predicted class
NOISE_ITERATIONS = 8  # per round
WEIGHT_SAMPLE_SIZE = 12_000
MAX_SHARPNESS = 8.0


@dataclass(frozen=True)
class Prediction:
    probabilities: np.ndarray  # (rows, slots) P(class | embedding)
    geometry: Geometry
    max_sharpness: float  # the inverse temperature at which the predicted error rate matches the geometry

    def compute_sharpness(self, likelihoods: LabelLikelihoods) -> float:
        """Excess uncertainty is label noise only where the classes are separated and the annotators make errors."""
        rate = likelihoods.noise_rate
        exponent = self.geometry.separation * rate / (rate + CONSTANTS.half_noise_rate)
        return self.max_sharpness**exponent


def propagate_labels(
    ensemble: Ensemble, rows: np.ndarray, verified: np.ndarray, rng: np.random.Generator
) -> tuple[Prediction, NoiseModel]:
    """Fit to the labels of the reference `rows`. Also returns their noise model."""
    reference_set = ensemble.reference_set
    is_listed = ensemble.candidates.multiplicity == 1
    reference_count = reference_set.reference_count
    noise_model = NoiseModel(ensemble.candidates.select(rows), reference_set.classes[rows], verified[rows])
    fold_count = 4 if reference_count > 20_000 else 8  # rows are sorted by class, so interleaved folds are stratified
    sample = np.sort(rng.permutation(len(rows))[:WEIGHT_SAMPLE_SIZE])
    fold_predictors: list[Callable[[np.ndarray], np.ndarray] | None] = [None] * fold_count
    logits = np.empty((len(ensemble.prior_weights), *ensemble.candidates.classes.shape), ensemble.logit_dtype)

    def run_fold(fold: int, weights: np.ndarray, likelihoods: LabelLikelihoods | None, sharpness: float) -> None:
        soft_labels = np.zeros((reference_count, len(is_listed)), np.float32)
        compute_logits = fold_predictors[fold]
        if compute_logits:
            for block in split_range(reference_count):
                block_rows = np.arange(block.start, block.stop)
                soft_labels[block] = ensemble.predict_probabilities(compute_logits(block_rows), weights)
        for block in split_range(len(rows)):
            if likelihoods is None:
                posterior = noise_model.is_label[block] & noise_model.may_be_correct[block, None]
            else:
                posterior = likelihoods.select(block).compute_posterior(soft_labels[rows[block]], sharpness)
            is_visible = rows[block] % fold_count != fold
            soft_labels[rows[block][is_visible]] = posterior[is_visible]
        soft_labels *= is_listed
        compute_logits = ensemble.fit(soft_labels)
        fold_predictors[fold] = compute_logits
        hidden_rows = np.arange(fold, logits.shape[1], fold_count)
        for block in split_range(len(hidden_rows)):
            logits[:, hidden_rows[block]] = compute_logits(hidden_rows[block])

    weights = ensemble.prior_weights
    likelihoods = None
    sharpness = 1.0
    top_slots = np.full(len(rows), -1)
    for _ in range(MAX_ROUNDS):
        run_current_fold = partial(run_fold, weights=weights, likelihoods=likelihoods, sharpness=sharpness)
        map_in_threads(run_current_fold, range(fold_count))
        probabilities = ensemble.predict_probabilities(logits, weights)
        previous_slots = top_slots
        top_slots = probabilities[rows].argmax(axis=1)
        geometry = measure_geometry(ensemble, probabilities, weights, rows)
        for _ in range(2):
            likelihoods = noise_model.fit(probabilities[rows], geometry, NOISE_ITERATIONS)
            sample_logits = np.ascontiguousarray(logits[:, rows[sample]], np.float32)
            weights = ensemble.fit_weights(sample_logits, likelihoods.total[sample], likelihoods.noise_rate, weights)
            for _ in range(2):
                ensemble.intercepts.update(
                    rows, ensemble.predict_probabilities(logits, weights)[rows], likelihoods.total, geometry.separation
                )
                ensemble.intercepts.predict_logits(slice(None), logits[-1:])
            probabilities = ensemble.predict_probabilities(logits, weights)
        assert likelihoods
        max_sharpness = _fit_sharpness(ensemble, sample_logits, weights, geometry)
        prediction = Prediction(probabilities, geometry, max_sharpness)
        sharpness = prediction.compute_sharpness(likelihoods)
        if (previous_slots != top_slots).mean() < CONVERGED_FRACTION:
            break
    return prediction, noise_model


def _fit_sharpness(ensemble: Ensemble, logits: np.ndarray, weights: np.ndarray, geometry: Geometry) -> float:
    """The inverse temperature, at least 1, at which the predicted error rate matches the geometry's."""
    combined = np.tensordot(weights.astype(np.float32), logits, 1)[None]
    low = 1.0
    high = MAX_SHARPNESS
    for _ in range(8):
        middle = np.sqrt(low * high)
        probabilities = ensemble.predict_probabilities(combined, np.array([middle]))
        error_rate = 1 - probabilities.max(axis=1).mean()
        if error_rate > geometry.error_rate:
            low = middle
        else:
            high = middle
    return float(low)
