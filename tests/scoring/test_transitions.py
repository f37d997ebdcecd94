"""The transition model on class probabilities whose transition matrix is known."""

import numpy as np
import pytest

from misift.scoring.candidates import Candidates
from misift.scoring.transitions import CONCENTRATION, TransitionModel


def build_model(labels, class_count, verified=None):
    classes = np.tile(np.arange(class_count, dtype=np.int32), (len(labels), 1))
    candidates = Candidates(classes, np.ones(class_count, "f"), class_count)
    return TransitionModel(candidates, labels, np.full(len(labels), -1) if verified is None else verified)


@pytest.mark.parametrize("row", [[850, 50, 50, 50], [700, 300, 0, 0]], ids=["uniform", "pair"])
def test_with_certain_classes_the_matrix_is_the_smoothed_table_of_the_other_rows(row):
    counts = np.array([np.roll(row, shift) for shift in range(4)])
    true_labels, labels = np.divmod(np.repeat(np.arange(16), counts.ravel()), 4)
    model = build_model(labels, 4)
    posterior = model.fit(np.eye(4, dtype="f")[true_labels] + np.float32(1e-9), 10)
    rate = 1 - row[0] / 1000
    prior = CONCENTRATION * np.where(labels == true_labels, 1 - rate, rate / 3)
    expected = (counts[true_labels, labels] - 1 + prior) / (999 + CONCENTRATION)
    assert model.noise_rate == pytest.approx(rate, abs=0.001)
    np.testing.assert_allclose(model.likelihoods[np.arange(4000), true_labels], expected, atol=1e-4)
    np.testing.assert_array_equal(posterior.argmax(axis=1), true_labels)


def test_calibrated_probabilities_reveal_the_rate_although_the_classes_overlap():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.3] * 3, 20_000).astype("f") + np.float32(1e-9)
    true_labels = (probabilities.cumsum(axis=1) < rng.random((20_000, 1))).sum(axis=1).clip(max=2)
    for rate in (0, 0.2):
        model = build_model((true_labels + (rng.random(20_000) < rate)) % 3, 3)
        model.fit(probabilities, 100)
        assert model.noise_rate == pytest.approx(rate, abs=0.015)


def test_a_verified_class_is_certain():
    model = build_model(np.array([0, 0, 1]), 2, verified=np.array([0, 1, -1]))
    posterior = model.fit(np.array([[0.01, 0.99], [0.99, 0.01], [0.5, 0.5]], "f"), 5)
    np.testing.assert_allclose(posterior[:2], np.eye(2))
