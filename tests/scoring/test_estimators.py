"""Each base estimator against a direct computation of its definition."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import flip, make_blobs
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge

from misift.scoring.constants import CONSTANTS
from misift.scoring.ensemble import build_ensemble
from misift.scoring.ksg import search_neighbors
from misift.scoring.label_propagation import propagate_labels
from misift.scoring.reference_set import build_reference_set

K = 3


def build(embeddings, labels):
    reference_set, _, inverse_indices = build_reference_set(embeddings, pd.Series(labels))
    graph = search_neighbors(reference_set, k=K, neighbor_count=24, is_approximate=False)
    ensemble = build_ensemble(reference_set, graph, [], K)
    return replace(ensemble, reference_set=reference_set), graph, inverse_indices  # with the normalized points


@pytest.fixture(scope="module", params=[3, 15], ids=["all classes", "candidates"])
def case(request):
    """The ensemble, its graph, its logits for the given labels, and those labels one-hot over all classes."""
    ensemble, graph, _ = build(*make_blobs(90, request.param, spread=3))
    classes = ensemble.reference_set.classes
    logits = ensemble.fit((ensemble.candidates.classes == classes[:, None]).astype("f"))(np.arange(90))
    return ensemble, graph, logits, np.eye(request.param)[classes]


def select_candidates(ensemble, values):
    return np.take_along_axis(values, ensemble.candidates.classes, 1)


def test_the_vote_weights_neighbors_by_rank(case):
    ensemble, graph, logits, one_hot = case
    weights = np.arange(1, 25) ** -CONSTANTS.rank_decay
    votes = np.einsum("r,nrc->nc", weights / weights.sum(), one_hot[graph.indices])
    np.testing.assert_allclose(np.exp(logits[0]), select_candidates(ensemble, votes) + CONSTANTS.vote_floor, atol=1e-5)


def test_the_ksg_output_has_the_papers_neighbor_count_for_the_given_label(case):
    ensemble, graph, logits, _ = case
    label_logits = logits[1][ensemble.candidates.classes == ensemble.reference_set.classes[:, None]]
    is_listed = graph.closer_counts < 24
    assert is_listed.sum() > 30
    np.testing.assert_allclose(label_logits[is_listed], np.log(K / (graph.closer_counts[is_listed] + 1)), atol=1e-5)


@pytest.mark.parametrize("row", [0, 44, 89])
def test_kernel_ridge_equals_a_fit_without_the_row(case, row):
    ensemble, _, logits, one_hot = case
    points, others = ensemble.reference_set.points, np.arange(90) != row
    model = KernelRidge(CONSTANTS.ridge_penalty, kernel="rbf", gamma=CONSTANTS.kernel_gamma).fit(
        points[others], one_hot[others]
    )
    np.testing.assert_allclose(
        logits[2, row], model.predict(points[[row]])[0, ensemble.candidates.classes[row]], atol=0.02
    )


@pytest.mark.parametrize("row", [0, 44, 89])
def test_class_means_leave_the_row_out(case, row):
    ensemble, _, logits, one_hot = case
    points, others = ensemble.estimators[2].points, np.arange(90) != row
    means = one_hot[others].T @ points[others] / (one_hot[others].sum(axis=0)[:, None] + 1)
    expected = -cdist(points[[row]], means, "sqeuclidean")[0, ensemble.candidates.classes[row]]
    np.testing.assert_allclose(logits[4, row], expected, rtol=1e-4)


def test_the_ensemble_is_a_softmax_in_which_the_last_slot_stands_for_the_unlisted_classes(case):
    ensemble, _, logits, _ = case
    expected = softmax(
        np.tensordot(ensemble.prior_weights, logits, 1) + np.log(ensemble.candidates.multiplicity), axis=1
    )
    np.testing.assert_allclose(ensemble.predict_probabilities(logits, ensemble.prior_weights), expected, atol=1e-5)


def test_propagation_approaches_the_bayes_posterior_of_two_gaussians_despite_label_noise():
    true_labels = np.arange(6000) % 2
    values = np.random.default_rng(0).normal(size=(6000, 2)) + np.array([[-1.5, 0], [1.5, 0]])[true_labels]
    ensemble, _, inverse_indices = build(values, flip(true_labels, 0.2))
    _, prediction = propagate_labels(ensemble, np.arange(6000), np.full(6000, -1))
    probabilities = prediction.probabilities[inverse_indices]
    positive = probabilities[:, probabilities[values[:, 0].argmax()].argmax()]
    assert np.abs(positive - 1 / (1 + np.exp(-3 * values[:, 0]))).mean() < 0.03


def test_a_rows_own_label_does_not_return_through_its_neighbors():
    embeddings, labels = make_blobs(400, 2, spread=4)
    embeddings[:2] = embeddings.mean(axis=0) + np.array([[0], [0.01]])  # mutual nearest neighbors on the boundary
    estimates = []
    for label in (0, 1):
        ensemble, _, inverse_indices = build(embeddings, [label, *labels[1:]])
        _, prediction = propagate_labels(ensemble, np.arange(400), np.full(400, -1))
        estimates.append(
            prediction.probabilities[inverse_indices[0], ensemble.reference_set.classes[inverse_indices[2]]]
        )
    assert estimates[0] == pytest.approx(estimates[1], abs=0.05)
