"""Cross-fitted label propagation: class probabilities for each row that do not depend on its own label.

The base estimators are refitted to denoised soft labels for several rounds. A row's label would return to it through
its neighbors' soft labels, so each fold has a run of its own in which that fold's labels denoise no other row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from misift.scoring.candidates import normalize_rows
from misift.scoring.ensemble import Ensemble
from misift.scoring.transitions import TransitionModel
from misift.system.parallel import map_in_threads, split_range

MAX_ROUNDS = 4
# Denoising raises the probabilities to this power, so that it finds each region's dominant label. Otherwise a mixture
# of two labels throughout a cluster would pass for overlap, and be reproduced in every round.
DENOISING_EXPONENT = 2.0
CONVERGED_CHANGE = 0.02  # rounds end once the probabilities move by less, in mean total variation
TRANSITION_ITERATIONS = 6  # per fit of the weights
WEIGHT_SAMPLE_SIZE = 12_000


@dataclass(frozen=True)
class Prediction:
    logits: np.ndarray  # (outputs, rows, slots) of the base estimators
    weights: np.ndarray
    probabilities: np.ndarray  # (rows, slots) P(class | embedding)


def _predict_logits(ensemble: Ensemble, compute_logits: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    logits = np.empty((len(ensemble.prior_weights), *ensemble.candidates.classes.shape), ensemble.logit_dtype)

    def predict_block(block: slice) -> None:
        logits[:, block] = compute_logits(np.arange(block.start, block.stop))

    map_in_threads(predict_block, split_range(logits.shape[1]))
    return logits


def _fit_prediction(
    ensemble: Ensemble, transitions: TransitionModel, rows: np.ndarray, logits: np.ndarray, weights: np.ndarray
) -> Prediction:
    """Alternate between the `transitions` of `rows`, and the weights and intercepts, from `weights` on."""
    sample = ensemble.reference_set.sample_positions(rows, WEIGHT_SAMPLE_SIZE)
    for _ in range(2):
        sharpened = ensemble.predict_probabilities(logits, DENOISING_EXPONENT * weights)
        transitions.fit(sharpened[rows], TRANSITION_ITERATIONS)
        sample_logits = np.ascontiguousarray(logits[:, rows[sample]], np.float32)
        weights = ensemble.fit_weights(sample_logits, transitions.likelihoods[sample], transitions.noise_rate, weights)
        probabilities = ensemble.predict_probabilities(logits, weights)
        ensemble.intercepts.update(rows, probabilities[rows], transitions.likelihoods)
        ensemble.intercepts.predict_logits(slice(None), logits[-1:])
    return Prediction(logits, weights, ensemble.predict_probabilities(logits, weights))


def propagate_labels(ensemble: Ensemble, rows: np.ndarray, verified: np.ndarray) -> tuple[Prediction, Prediction]:
    """The predictions from the given and from the denoised labels of the reference `rows`."""
    reference_set = ensemble.reference_set
    reference_count = reference_set.reference_count
    is_listed = ensemble.candidates.multiplicity == 1
    transitions = TransitionModel(ensemble.candidates.select(rows), reference_set.classes[rows], verified[rows])
    given_labels = np.zeros((reference_count, len(is_listed)), np.float32)
    given_labels[rows] = transitions.is_label & transitions.is_possible
    given_logits = _predict_logits(ensemble, ensemble.fit(given_labels))
    initial = _fit_prediction(ensemble, transitions, rows, given_logits, ensemble.prior_weights)

    fold_count = 4 if reference_count > 5000 else 8
    folds = reference_set.hashes % fold_count
    is_fitted = np.isin(np.arange(reference_count), rows)
    fold_predictors = map_in_threads(
        lambda fold: ensemble.fit(given_labels * (folds[:reference_count, None] != fold)), range(fold_count)
    )
    logits = np.empty_like(given_logits)

    def run_fold(fold: int, weights: np.ndarray) -> None:
        soft_labels = np.empty((reference_count, len(is_listed)), np.float32)
        for block in split_range(reference_count):
            block_logits = fold_predictors[fold](np.arange(block.start, block.stop))
            soft_labels[block] = ensemble.predict_probabilities(block_logits, weights)
        fold_rows = np.flatnonzero(folds == fold)
        hidden_rows = np.flatnonzero((folds[:reference_count] == fold) | ~is_fitted)
        hidden_labels = soft_labels[hidden_rows] * is_listed
        for block in split_range(len(rows)):
            soft_labels[rows[block]] = normalize_rows(soft_labels[rows[block]] * transitions.likelihoods[block])
        soft_labels *= is_listed
        # No soft label depends on another label of this fold, so leaving a row out hides its label.
        compute_logits = ensemble.fit(soft_labels)
        for block in split_range(len(fold_rows)):
            logits[:, fold_rows[block]] = compute_logits(fold_rows[block])
        soft_labels[hidden_rows] = hidden_labels
        fold_predictors[fold] = ensemble.fit(soft_labels)

    prediction = initial
    for _ in range(MAX_ROUNDS):
        previous = prediction.probabilities[:reference_count]
        map_in_threads(partial(run_fold, weights=DENOISING_EXPONENT * prediction.weights), range(fold_count))
        prediction = _fit_prediction(ensemble, transitions, rows, logits, prediction.weights)
        if np.abs(prediction.probabilities[:reference_count] - previous).sum() / 2 < CONVERGED_CHANGE * reference_count:
            break
    return initial, prediction
