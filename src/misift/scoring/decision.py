"""The probability that a label is wrong, from the trained decision model and from a person's reviews."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from scipy.special import expit, logit

from misift.scoring.evidence import Evidence
from misift.scoring.features import BOUNDARY_MARGIN, STEEPNESS, compute_features
from misift.scoring.network import Network, shift_probabilities
from misift.system.parallel import map_in_threads, split_range

MODEL_PATH = Path(__file__).with_suffix(".safetensors")  # with this stem it is part of the tasks' cache keys
BLOCK_SIZE = 1024
# Prior variances of the error of the model's log odds: one shared by a batch, and one by a pair of classes in it.
BATCH_VARIANCE = 1.0
PAIR_VARIANCE = 2.0
REVIEW_ITERATIONS = 20


@cache
def load_model() -> tuple[Network, np.ndarray]:
    """The network, and the shifts of its log odds that give the two ends of the noise rate's interval."""
    arrays = {name: values.astype(np.float32) for name, values in load_file(MODEL_PATH).items()}
    interval_shifts = arrays.pop("interval_shifts")
    return Network(**arrays), interval_shifts


def _fit_review_offsets(evidence: Evidence, log_odds: np.ndarray, verified: np.ndarray) -> np.ndarray:
    """Per row, the correction of `log_odds` that a logistic regression on the reviewed rows of its groups gives."""
    reviewed = np.flatnonzero(verified >= 0)
    is_wrong = verified[reviewed] != evidence.labels[reviewed]
    batches = pd.factorize(evidence.batches)[0]
    pairs = pd.factorize((batches * evidence.class_count + evidence.labels) * evidence.class_count + evidence.rivals)[0]
    batch_offsets = np.zeros(batches.max() + 1)
    pair_offsets = np.zeros(pairs.max() + 1)
    levels = ((batches[reviewed], batch_offsets, BATCH_VARIANCE), (pairs[reviewed], pair_offsets, PAIR_VARIANCE))
    for _ in range(REVIEW_ITERATIONS):
        for groups, offsets, variance in levels:
            fitted = expit(log_odds[reviewed] + batch_offsets[batches[reviewed]] + pair_offsets[pairs[reviewed]])
            gradient = np.bincount(groups, is_wrong - fitted, len(offsets)) - offsets / variance
            curvature = np.bincount(groups, fitted * (1 - fitted), len(offsets)) + 1 / variance
            offsets += (gradient / curvature).clip(-1, 1)
    return batch_offsets[batches] + pair_offsets[pairs]


def _weigh_transition_model(evidence: Evidence) -> np.ndarray:
    """Per row, the weight of the transition model, which is exact if classes do not overlap.

    The network is too cautious there. The weight falls by a factor of e with each row near a class boundary.
    """
    label_scores, rival_scores, _ = evidence.scores["refitted ridge"]
    is_reference = evidence.batches == 0
    is_near_boundary = expit(STEEPNESS * (BOUNDARY_MARGIN - np.abs(label_scores - rival_scores)))
    return is_reference * np.exp(-is_near_boundary[is_reference].sum())


def predict_errors(evidence: Evidence, verified: np.ndarray) -> np.ndarray:
    """Per row, the probability of a wrong label. `verified` is the true class of a reviewed row, and otherwise -1."""
    network, _ = load_model()
    features = compute_features(evidence)
    blocks = split_range(len(verified), BLOCK_SIZE)
    log_odds = np.concatenate(map_in_threads(lambda block: network.predict_log_odds(features.select(block)), blocks))
    transition_log_odds = logit(evidence.p_transition.clip(1e-4, 1 - 1e-4))
    log_odds = log_odds + _weigh_transition_model(evidence) * (transition_log_odds - log_odds).clip(0)
    probabilities = expit(log_odds + _fit_review_offsets(evidence, log_odds, verified))
    return np.where(verified < 0, probabilities, verified != evidence.labels)


def estimate_noise_interval(probabilities: np.ndarray) -> tuple[float, float]:
    """A 90% interval for the fraction of wrong labels among rows with these `probabilities`.

    Mistaking overlap for noise moves all log odds together, so the interval is wide where many rows are uncertain.
    """
    lower, upper = (float(shift_probabilities(probabilities, shift).mean()) for shift in load_model()[1])
    return lower, upper
