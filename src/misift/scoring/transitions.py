"""The transition matrix P(given label | true class) of one batch of labels, fitted by expectation-maximization.

It takes every disagreement that the class probabilities do not explain for noise. The decision model corrects that.
"""

import numpy as np
import pandas as pd
from numba import njit

from misift.scoring.candidates import Candidates, normalize_rows

CONCENTRATION = 60.0  # pseudo-observations that tie each class to uniform noise at the batch's rate
RATE_PRIOR = (0.3, 6.0)  # pseudo-counts of errors and of rows: a weak prior of a few percent on that rate
INITIAL_RATE = 0.1
MIN_LIKELIHOOD = 1e-12


@njit(nogil=True, cache=True, fastmath=True)
def _update_posterior(
    probabilities: np.ndarray,
    classes: np.ndarray,
    labels: np.ndarray,
    pairs: np.ndarray,
    class_count: int,
    iteration_count: int,
    posterior: np.ndarray,
    likelihoods: np.ndarray,
) -> float:
    """Iterate on `posterior` and `likelihoods` in place, and return the noise rate. No row counts toward its own."""
    row_count, slot_count = posterior.shape
    pair_counts = np.zeros(pairs.max() + 1, np.float64)
    class_counts = np.zeros(class_count, np.float64)
    rate = 0.0
    for _ in range(iteration_count):
        pair_counts[:] = 0
        class_counts[:] = 0
        error_count = 0.0
        for row in range(row_count):
            for slot in range(slot_count):
                pair_counts[pairs[row, slot]] += posterior[row, slot]
                class_counts[classes[row, slot]] += posterior[row, slot]
                error_count += posterior[row, slot] * (classes[row, slot] != labels[row])
        rate = (error_count + RATE_PRIOR[0]) / (row_count + RATE_PRIOR[1])
        agreement_prior = CONCENTRATION * (1 - rate)
        error_prior = CONCENTRATION * rate / (class_count - 1)
        for row in range(row_count):
            total = 0.0
            for slot in range(slot_count):
                prior = agreement_prior if classes[row, slot] == labels[row] else error_prior
                pair_count = max(pair_counts[pairs[row, slot]] - posterior[row, slot], 0.0)
                source_count = class_counts[classes[row, slot]] - posterior[row, slot]
                likelihoods[row, slot] = (pair_count + prior) / (source_count + CONCENTRATION)
                total += probabilities[row, slot] * np.float64(likelihoods[row, slot])
            for slot in range(slot_count):
                posterior[row, slot] = probabilities[row, slot] / total * likelihoods[row, slot]
    return rate


class TransitionModel:
    """Each call of `fit` resumes the previous one."""

    def __init__(self, candidates: Candidates, labels: np.ndarray, verified: np.ndarray) -> None:
        """`verified` holds the true class of the rows that a person has reviewed, and -1 for the others."""
        self.candidates = candidates
        self.labels = labels
        self.is_label = candidates.classes == labels[:, None]
        is_true = candidates.classes == verified[:, None]
        is_unverified = verified[:, None] < 0
        # A verified class may be none of the candidates.
        self.is_possible = np.where(is_true.any(axis=1, keepdims=True), is_true, is_unverified | ~self.is_label)
        keys = candidates.classes.astype(np.int64) * candidates.class_count + labels[:, None]
        self.pairs = pd.factorize(keys.ravel())[0].astype(np.int32).reshape(keys.shape)
        self.noise_rate = INITIAL_RATE
        error_likelihood = np.float32(INITIAL_RATE / (candidates.class_count - 1))
        self.likelihoods = np.where(self.is_label, np.float32(1 - INITIAL_RATE), error_likelihood)

    def fit(self, probabilities: np.ndarray, iteration_count: int) -> np.ndarray:
        """P(true class | embedding, label). `probabilities` (rows, slots) must be predicted without the own label."""
        probabilities = probabilities * self.is_possible
        posterior = normalize_rows(probabilities * self.likelihoods)
        candidates = self.candidates
        self.noise_rate = _update_posterior(
            probabilities,
            candidates.classes,
            self.labels,
            self.pairs,
            candidates.class_count,
            iteration_count,
            posterior,
            self.likelihoods,
        )
        self.likelihoods = self.likelihoods.clip(MIN_LIKELIHOOD) * self.is_possible
        return posterior
