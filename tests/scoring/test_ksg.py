import numpy as np
import pandas as pd
import pytest
from helpers import flip, make_blobs
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import digamma
from sklearn.feature_selection._mutual_info import _compute_mi_cd

from misift import InputError, pointwise_mi
from misift.scoring import ksg
from misift.scoring.neighbors import approximate, exact, gpu
from misift.scoring.reference_set import build_reference_set


def compute_mi_brute_force(embeddings, labels, k):
    rows = [(tuple(map(float, point)), label) for point, label in zip(embeddings, labels, strict=True)]
    distinct, scores = list(set(rows)), {}
    for point, label in distinct:
        others = [
            (sum((a - b) ** 2 for a, b in zip(point, other, strict=True)), name)
            for other, name in distinct
            if (other, name) != (point, label)
        ]
        same_class_distances = sorted(distance for distance, name in others if name == label)
        if rank := min(k, len(same_class_distances)):
            closer_count = max(rank - 1, sum(distance < same_class_distances[rank - 1] for distance, _ in others))
            scores[point, label] = (
                digamma(rank)
                + digamma(len(distinct))
                - digamma(closer_count + 1)
                - digamma(len(same_class_distances) + 1)
            )
    return np.array([scores.get(row, np.nan) for row in rows])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 90), st.integers(1, 6), st.integers(1, 9), st.integers(1, 7), st.booleans(), st.integers(0, 999))
def test_equals_a_float64_double_loop_with_ties_duplicates_and_tiny_classes(
    count, dimensions, classes, k, is_grid, seed
):
    rng = np.random.default_rng(seed)
    embeddings = rng.integers(0, 4, (count, dimensions)) if is_grid else rng.normal(size=(count, dimensions))
    labels = rng.integers(0, classes, count)
    np.testing.assert_allclose(
        pointwise_mi(embeddings, labels, k), compute_mi_brute_force(embeddings, labels, k), atol=1e-12
    )


def test_is_exact_across_tiles_where_float32_cannot_resolve_the_distances():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(900, 3)) * 1e-4 + rng.integers(0, 2, (900, 1)) * 1e3
    labels = rng.integers(0, 3, 900)
    np.testing.assert_allclose(
        pointwise_mi(embeddings, labels), compute_mi_brute_force(embeddings, labels, 5), atol=1e-12
    )


def test_mean_equals_scikit_learn_in_one_dimension():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 3000)
    values = rng.normal(size=3000) + labels
    assert pointwise_mi(values, labels, 3).mean() == pytest.approx(_compute_mi_cd(values, labels, 3), abs=1e-10)


def test_separated_classes_score_the_upper_bound():
    labels = np.repeat([0, 1], [30, 90])
    scores = pointwise_mi(np.random.default_rng(0).normal(size=(120, 4)) + 100 * labels[:, None], labels)
    np.testing.assert_allclose(scores, digamma(120) - digamma(np.where(labels, 90, 30)))


def test_mean_approaches_the_information_of_the_flip_matrix():
    embeddings, labels = make_blobs(20_000, 10, spread=0.3)
    ceiling = np.log(10) + 0.2 * np.log(0.2) + 0.8 * np.log(0.8) - 0.2 * np.log(9)
    assert pointwise_mi(embeddings, flip(labels, 0.2)).mean() == pytest.approx(ceiling, abs=0.02)


def test_scores_are_invariant_to_order_class_names_shift_and_scale():
    embeddings, labels = make_blobs(1500, spread=3)
    scores, order = pointwise_mi(embeddings, labels), np.random.default_rng(0).permutation(1500)
    np.testing.assert_array_equal(pointwise_mi(embeddings[order], labels[order]), scores[order])
    np.testing.assert_array_equal(pointwise_mi(embeddings, np.array(list("zbxa"))[labels]), scores)
    np.testing.assert_array_equal(pointwise_mi(embeddings.astype(float) * 1e-30, labels), scores)
    np.testing.assert_array_equal(pointwise_mi(embeddings.astype(float) + 1e6, labels), scores)


def test_mislabeled_duplicates_are_not_evidence_for_each_other():
    embeddings, labels = make_blobs(400)
    scores = pointwise_mi(np.vstack([embeddings, np.tile(embeddings[0] + 0.1, (8, 1))]), [*labels, *[1] * 8])
    assert len(set(scores[400:])) == 1 and scores[400] < 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0.0], [np.nan]], [0, 1]), "NaN.*row 1"),
        (([[0], [1]], [0]), "lengths differ"),
        (([[0], [1]], [0, 1], 0), "k must"),
        (([[0], [1]], np.ones((2, 2))), "one class per sample"),
    ],
)
def test_invalid_input_raises_a_specific_error(arguments, message):
    with pytest.raises(InputError, match=message):
        pointwise_mi(*arguments)


@pytest.fixture
def reference_set():
    embeddings, labels = make_blobs(6000, 6, spread=2)
    return build_reference_set(embeddings, pd.Series(flip(labels, 0.1)), (np.arange(6000) >= 5500).astype(int))[0]


def test_the_torch_search_agrees_with_the_compiled_one(reference_set):
    expected, actual = (
        exact.search_neighbors(reference_set, k=5, neighbor_count=8),
        gpu.search_neighbors(reference_set, k=5, neighbor_count=8, device="cpu"),
    )
    np.testing.assert_array_equal(expected.closer_counts, actual.closer_counts)
    assert (expected.indices == actual.indices).mean() > 0.999


def test_the_approximate_search_is_close_to_the_exact_one(reference_set, monkeypatch):
    monkeypatch.setattr(approximate, "MAX_EXHAUSTIVE_ROWS", 1000)
    monkeypatch.setattr(approximate, "COUNT_SAMPLE_SIZE", 2000)
    expected, actual = (
        search(reference_set, k=5, neighbor_count=24)
        for search in (exact.search_neighbors, approximate.search_neighbors)
    )
    assert (expected.indices == actual.indices).mean() > 0.98
    assert (
        np.abs(
            ksg.compute_ksg_scores(reference_set, expected, 5) - ksg.compute_ksg_scores(reference_set, actual, 5)
        ).mean()
        < 0.02
    )


def test_the_half_precision_search_finds_the_nearest_neighbors():
    points = np.random.default_rng(0).normal(size=(5001, 24)).astype("f") * 300
    query_indices = np.arange(200)
    distances, indices = gpu.find_nearest(points[:200], query_indices, points, 10, "cpu")
    expected = np.square(points[:200, None] - points).sum(axis=2)
    assert np.array_equal(indices, expected.argsort(axis=1)[:, 1:11])
    assert np.allclose(distances + np.square(points[:200]).sum(axis=1, keepdims=True), np.sort(expected)[:, 1:11], 1e-3)
