"""Fit the decision model's network, and its interval for the noise rate."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy.special import expit
from torch.nn import functional

from misift.scoring.network import Network, shift_probabilities
from misift.training.examples import Examples

HIDDEN_SIZES = (128, 64)
BATCH_SIZE = 1024
LEARNING_RATE = 0.004
WEIGHT_DECAY = 0.05
BASE_ERROR_RATE = 0.02
TAIL_PROBABILITY = 0.05  # beyond each end of the interval
INTERVAL_TOLERANCE = 0.005  # without it, no positive lower end would cover a clean dataset
SHIFT_GRID = np.linspace(0, 8, 161)


def _compute_loss_weights(examples: Examples) -> np.ndarray:
    """Large and noisy datasets hold most errors, but small and nearly clean ones must be judged as well."""
    row_count = examples.weights.sum()
    error_count = examples.weights @ examples.is_wrong
    return examples.weights * row_count**-0.35 * (error_count + BASE_ERROR_RATE * row_count + 3) ** -0.3


def _initialize_parameters(feature_count: int, member_count: int) -> list[torch.Tensor]:
    """In the order of the fields of `Network`."""
    parameters = []
    for input_size, output_size in pairwise((feature_count, *HIDDEN_SIZES, 1)):
        parameters.append(torch.randn(member_count, input_size, output_size) / np.sqrt(2 * input_size))
        parameters.append(torch.zeros(member_count, 1, output_size))
    return [parameter.requires_grad_() for parameter in parameters]


def fit_network(datasets: Sequence[Examples], *, member_count: int, epoch_count: int, seed: int) -> Network:
    """Minimize the weighted log loss. Each member draws batches of its own."""
    torch.manual_seed(seed)
    features = torch.from_numpy(np.concatenate([examples.features for examples in datasets]))
    targets = torch.from_numpy(np.concatenate([examples.is_wrong for examples in datasets])).float()
    weights = torch.from_numpy(np.concatenate([_compute_loss_weights(examples) for examples in datasets])).float()
    weights /= weights.mean()
    parameters = _initialize_parameters(features.shape[1], member_count)
    network = Network(*parameters)
    step_count = epoch_count * len(features) // BATCH_SIZE
    optimizer = torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, step_count, pct_start=0.1)
    for _ in range(step_count):
        rows = torch.randint(len(features), (member_count, BATCH_SIZE))
        log_odds = network.predict_members(functional.embedding(rows, features))
        loss = functional.binary_cross_entropy_with_logits(log_odds, targets[rows], weights[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return Network(*(parameter.detach().numpy() for parameter in parameters))


def fit_interval_shifts(network: Network, datasets: Sequence[Examples]) -> np.ndarray:
    """The smallest shifts of the log odds, down and up, beyond which `TAIL_PROBABILITY` of the true rates lie.

    `network` must not have been fitted to `datasets`.
    """
    shifts = np.stack([-SHIFT_GRID, SHIFT_GRID])
    miss_counts = np.zeros(shifts.shape)
    for examples in datasets:
        probabilities = expit(network.predict_log_odds(examples.features).astype(np.float64))
        fractions = examples.weights / examples.weights.sum()
        errors = (shift_probabilities(probabilities, shifts[..., None]) - examples.is_wrong) @ fractions
        miss_counts += errors * [[1], [-1]] > INTERVAL_TOLERANCE
    positions = (miss_counts > TAIL_PROBABILITY * len(datasets)).sum(axis=1).clip(max=len(SHIFT_GRID) - 1)
    return shifts[[0, 1], positions]


def evaluate_network(network: Network, datasets: Sequence[Examples]) -> dict[str, float]:
    """Wrong decisions per wrong label, and the largest gap between a tenth of the probabilities and its error rate."""
    probabilities = np.concatenate([expit(network.predict_log_odds(examples.features)) for examples in datasets])
    is_wrong = np.concatenate([examples.is_wrong for examples in datasets])
    weights = np.concatenate([examples.weights for examples in datasets])
    bins = np.unique((probabilities * 10).astype(int).clip(max=9), return_inverse=True)[1]
    gaps = np.bincount(bins, weights * (probabilities - is_wrong)) / np.bincount(bins, weights)
    wrong_decision_ratio = weights @ ((probabilities > 0.5) != is_wrong) / (weights @ is_wrong)
    return {"wrong_decision_ratio": float(wrong_decision_ratio), "calibration_gap": float(np.abs(gaps).max())}
