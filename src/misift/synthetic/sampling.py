"""Random draws that the simulation's modules share."""

import numpy as np


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_strength(rng: np.random.Generator, probability: float, low: float, high: float) -> float:
    """Uniform between `low` and `high` with `probability`, and otherwise 0."""
    return rng.uniform(low, high) * (rng.random() < probability)


def draw_categories(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column index per row of `probabilities`, which need not be normalized."""
    cumulative = probabilities.cumsum(axis=1)
    return (cumulative < rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(axis=1)


def draw_key[Key](probabilities: dict[Key, float], rng: np.random.Generator) -> Key:
    keys = list(probabilities)
    return keys[rng.choice(len(keys), p=list(probabilities.values()))]
