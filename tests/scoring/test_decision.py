"""The shipped decision model on datasets whose truth is known, and its training."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import flip, make_blobs
from safetensors.numpy import load_file

import misift
from misift.demo import load_digits
from misift.scoring.decision import MODEL_PATH, estimate_noise_interval
from misift.scoring.scores import ScoringInputs, score_samples
from misift.training.__main__ import train_model


def make_clusters(sizes, spread):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    centers = 3 * np.random.default_rng(99).normal(size=(len(sizes), 12))
    return centers[labels] + spread * np.random.default_rng(0).normal(size=(len(labels), 12)), labels


def count_wrong_decisions(embeddings, true_labels, labels):
    return (misift.audit(embeddings, labels)["keep"].to_numpy() == (labels != true_labels)).sum()


@pytest.mark.parametrize(
    ("sizes", "spread", "flipped_rows", "target", "limit"),
    [
        ([1500, 1500, 100, 100], 1.0, range(150), 2, 3),
        ([600, 600, 600, 6], 1.0, [0, 1, 600, 1200], 3, 0),
        pytest.param([1500, 1500, 100, 100], 2.5, range(60), 1, 25, marks=pytest.mark.xfail(reason="31 are wrong")),
    ],
    ids=["large into small", "into a tiny class", "one way"],
)
def test_flips_into_one_class_are_found(sizes, spread, flipped_rows, target, limit):
    embeddings, true_labels = make_clusters(sizes, spread)
    labels = true_labels.copy()
    labels[list(flipped_rows)] = target
    assert count_wrong_decisions(embeddings, true_labels, labels) <= limit


def test_flips_are_found_on_weak_embeddings():
    embeddings, true_labels = make_clusters([250] * 8, 5.0)
    labels = flip(true_labels, 0.2)
    assert count_wrong_decisions(embeddings, true_labels, labels) < 0.7 * (labels != true_labels).sum()


def test_a_held_out_subgroup_with_the_style_of_another_class_is_not_flagged():
    rng = np.random.default_rng(2)
    labels = np.repeat(np.arange(4), 400)
    rows = np.arange(1600)
    is_test = rows % 5 == 0
    embeddings = 1.5 * rng.normal(size=(4, 64))[labels] + 2 * rng.normal(size=(1600, 64))
    embeddings[(is_test & (rows < 150)) | ((labels == 1) & (rows % 2 == 0))] += 3 * rng.normal(size=64)
    verdicts = misift.audit(embeddings, labels, splits=np.where(is_test, "test", "train"))["verdict"]
    assert verdicts.isin(["mislabeled", "corrupted"]).sum() <= 3


@pytest.mark.parametrize(
    ("count", "seed"),
    [
        *product([100, 200], range(3)),
        (400, 0),
        (400, 1),
        pytest.param(400, 2, marks=pytest.mark.xfail(reason="a class loses 3 rows")),
    ],
)
def test_a_small_clean_set_of_overlapping_classes_keeps_its_rows(count, seed):
    embeddings, labels = make_blobs(count, 10, spread=4.5, seed=seed)
    table = misift.audit(embeddings, labels)
    assert (table["suggested_label"] != labels).mean() > 0.05
    assert (~table["keep"]).groupby(labels).sum().max() <= 1


@pytest.mark.parametrize(("sizes", "shift"), [([200, 150, 50], 0), ([200, 150, 50], 1), ([200, 180, 20], 0)])
@pytest.mark.parametrize("seed", range(3))
def test_a_correct_class_that_lies_inside_a_larger_one_is_kept(sizes, shift, seed):
    labels = np.repeat(np.arange(3), sizes)
    embeddings = np.random.default_rng(seed).normal(size=(400, 16))
    embeddings[labels == 0, 0] += 10
    embeddings[labels == 2, 1] += shift
    assert (~misift.audit(embeddings, labels)["keep"]).sum() <= 1


def test_verdicts_hardly_depend_on_the_seed_or_on_one_row():
    images, true_labels = load_digits()
    embeddings = images.reshape(len(images), -1)
    labels = flip(true_labels, 0.1)
    table = misift.audit(embeddings, labels)
    pd.testing.assert_frame_equal(table, misift.audit(embeddings, labels, seed=1))
    for row in range(3):
        others = np.arange(len(labels)) != row
        verdicts = misift.audit(embeddings[others], labels[others])["verdict"].to_numpy()
        assert (verdicts != table["verdict"][others]).mean() <= 0.003


def test_the_interval_holds_the_rate_and_is_wider_where_classes_overlap():
    widths = []
    for spread in (1, 4):
        embeddings, true_labels = make_blobs(2000, 8, spread=spread)
        lower, upper = estimate_noise_interval(misift.audit(embeddings, flip(true_labels, 0.1))["p_mislabeled"])
        assert lower - 0.005 < 0.1 < upper + 0.005
        widths.append(upper - lower)
    assert widths[0] < 0.02 < widths[1]


def test_reviews_of_some_disputed_rows_move_the_others_of_their_pair():
    embeddings, labels = make_blobs(1000, 2, spread=4.5)

    def score_rows(verified_labels=None):
        inputs = ScoringInputs(embeddings, pd.Series(labels), np.zeros(1000, int), verified_labels=verified_labels)
        return score_samples(inputs, k=5).table["p_mislabeled"]

    before = score_rows()
    disputed = before[labels == 0].nlargest(20).index
    is_reviewed = np.isin(np.arange(1000), disputed[::2])
    confirmed = score_rows(np.where(is_reviewed, "0", ""))
    corrected = score_rows(np.where(is_reviewed, "1", ""))
    assert set(confirmed[is_reviewed]) == {0} and set(corrected[is_reviewed]) == {1}
    others = disputed[1::2]
    assert confirmed[others].mean() < before[others].mean() < corrected[others].mean() - 0.2


def test_training_is_seeded_and_writes_arrays_that_fit_the_shipped_model(tmp_path):
    for name in ("first", "second"):
        train_model(
            tmp_path / name, tmp_path / "metrics.json", seed=3, dataset_count=20, member_count=1, epoch_count=20
        )
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    shapes = [
        {name: array.shape[1:] for name, array in load_file(path).items()} for path in (tmp_path / "first", MODEL_PATH)
    ]
    assert shapes[0] == shapes[1]
    assert json.loads((tmp_path / "metrics.json").read_text())["wrong_decision_ratio"] < 1
