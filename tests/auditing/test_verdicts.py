import numpy as np
import pandas as pd
import pytest
from helpers import flip, make_blobs

from misift import InputError, audit
from misift.scoring import scores


@pytest.mark.parametrize(
    ("classes", "rate", "pairs"),
    [(2, 0.2, False), (10, 0.05, False), (10, 0.6, False), (10, 0.3, True), (200, 0.2, False)],
)
def test_finds_flips_and_their_rate_without_a_threshold(classes, rate, pairs):
    embeddings, true_labels = make_blobs(5000, classes, spread=1.5)
    labels = flip(true_labels, rate, pairs=pairs)
    table, is_flipped = audit(embeddings, labels), labels != true_labels
    assert (table["keep"] == is_flipped).sum() < 0.05 * is_flipped.sum()
    assert table["p_mislabeled"].mean() == pytest.approx(rate, abs=0.01)
    assert (table["suggested_label"] == true_labels)[is_flipped].mean() >= 0.97


def test_class_overlap_is_not_flagged_as_label_noise():
    embeddings, labels = make_blobs(6000, 8, spread=3.5)
    assert (audit(embeddings, labels, rule="mi")["verdict"] == "mislabeled").mean() > 0.02
    assert (audit(embeddings, labels)["verdict"] == "ok").mean() > 0.995


def test_probabilities_match_the_observed_error_rate():
    embeddings, true_labels = make_blobs(20_000, 8, spread=3.5)
    labels = flip(true_labels, 0.2)
    probabilities = audit(embeddings, labels)["p_mislabeled"]
    bins = (
        pd.DataFrame({"predicted": probabilities, "observed": labels != true_labels})
        .groupby((probabilities * 5).astype(int).clip(upper=4))
        .mean()
    )
    assert (bins["predicted"] - bins["observed"]).abs().max() < 0.1


@pytest.mark.parametrize("embeddings", [np.random.default_rng(0).normal(size=(900, 8)), np.zeros((900, 8))])
def test_embeddings_without_information_leave_rows_unscored_and_kept(embeddings):
    table = audit(embeddings, np.arange(900) % 3)
    assert set(table["verdict"]) == {"unscored"} and table["keep"].all()


def test_rare_and_tiny_classes_are_kept():
    embeddings, labels = make_blobs(8000, spread=3.2)
    rows = np.flatnonzero((labels < 3) | (np.arange(8000) < 80))
    labels = labels[rows]
    labels[-1] = 7
    is_flipped = np.isin(np.arange(len(rows)), np.flatnonzero(labels < 3)[:-1:20])
    labels[is_flipped] = (labels[is_flipped] + 1) % 3
    table = audit(embeddings[rows], labels)
    rare = table[labels == 3]
    assert (rare["mi"] < rare["mi"].max() - 1).sum() > 10 and rare["keep"].all()  # most lie among another class
    assert (table["keep"] == is_flipped).sum() < 0.45 * is_flipped.sum()
    assert table.iloc[-1][["verdict", "keep"]].tolist() == ["unscored", True]


def test_a_region_of_no_class_is_corrupted_and_flips_are_still_found():
    embeddings, true_labels = make_blobs(4000, 8)
    embeddings[:400] = np.random.default_rng(5).normal(size=(400, 12)) - 6
    labels = flip(true_labels, 0.1)
    verdicts = audit(embeddings, labels)["verdict"]
    assert (verdicts[:400] == "corrupted").mean() > 0.9
    assert ((verdicts == "mislabeled") == (labels != true_labels))[400:].mean() > 0.99


def test_the_duplicate_with_the_most_probable_label_is_kept():
    embeddings, labels = make_blobs(400)
    table = audit(np.vstack([embeddings[[0]], embeddings, embeddings[[1]]]), [2, *labels, 1])
    assert table["verdict"][[0, 1]].tolist() == ["mislabeled", "ok"]
    assert sorted(table["verdict"][[2, 401]]) == ["duplicate", "ok"]
    assert table["duplicate_group"].nunique() == 2


def test_test_rows_are_scored_and_kept_and_never_influence_training_rows():
    embeddings, true_labels = make_blobs(1200, spread=3)
    embeddings[0], labels, splits = embeddings[1000], flip(true_labels, 0.1), np.repeat(["train", "Test"], [1000, 200])
    labels[0] = true_labels[0]
    table = audit(embeddings, labels, splits=splits)
    other_table = audit(embeddings, np.where(splits == "train", labels, 9 - labels), splits=splits)
    columns = ["mi", "p_mislabeled", "verdict", "keep"]
    pd.testing.assert_frame_equal(table[columns][:1000], other_table[columns][:1000])
    assert table["keep"][1000:].all() and (table["verdict"][1000:] == "mislabeled").sum() > 10
    assert table["reason"][0].startswith("leakage") and not table["keep"][0]


def test_probabilities_are_invariant_to_row_order_and_class_names():
    embeddings, true_labels = make_blobs(1000, spread=3)
    labels, order = flip(true_labels, 0.2), np.random.default_rng(0).permutation(1000)
    table, other_table = audit(embeddings, labels), audit(embeddings[order], np.array(list("zbxa"))[labels[order]])
    np.testing.assert_array_equal(table["p_mislabeled"].to_numpy()[order], other_table["p_mislabeled"])


def test_a_fraction_is_kept_globally_or_per_class_in_any_row_order():
    embeddings, true_labels = make_blobs(1000)
    labels = flip(true_labels, 0.1)
    keep = audit(embeddings, labels, keep=0.7)["keep"].to_numpy()
    assert keep.sum() == 700 and not keep[labels != true_labels].any()
    np.testing.assert_array_equal(audit(embeddings[::-1], labels[::-1], keep=0.7)["keep"][::-1], keep)
    fractions = audit(embeddings, labels, keep=0.7, per_class=True).groupby("label")["keep"].mean()
    np.testing.assert_allclose(fractions, 0.7, atol=0.005)


def test_an_empty_label_gets_a_suggestion():
    embeddings, labels = make_blobs(200)
    table = audit(embeddings, [None, *labels[1:]])
    assert table.loc[0, ["verdict", "suggested_label", "keep"]].tolist() == ["unlabeled", 0, False]
    assert table["label"].dtype == "Int64"


@pytest.mark.parametrize("count", [2, 3, 5, 8, 30])
def test_the_smallest_datasets_get_a_row_each(count):
    assert audit(*make_blobs(count, 2))["keep"].tolist() == [True] * count


@pytest.mark.parametrize(("labels", "message"), [([1] * 40, "two classes"), (range(40), "probably ids")])
def test_labels_that_cannot_be_audited_are_rejected(labels, message):
    with pytest.raises(InputError, match=message):
        audit(make_blobs(40)[0], labels)


def test_the_approximate_search_flags_the_same_rows_and_is_recorded_in_the_notes(monkeypatch):
    embeddings, true_labels = make_blobs(4000, 10, spread=2)
    inputs = scores.ScoringInputs(embeddings, pd.Series(flip(true_labels, 0.1)), np.zeros(4000, int))
    exact = scores.score_samples(inputs, k=5)
    monkeypatch.setattr(scores, "MAX_EXACT_ROWS", 1000)
    approximate = scores.score_samples(inputs, k=5)
    expected, actual = (result.table["p_mislabeled"] > 0.5 for result in (exact, approximate))
    assert (expected & actual).sum() / (expected | actual).sum() > 0.97
    assert approximate.notes["search"] == "approximate"


@pytest.mark.parametrize("majority_size", [1000, 1500, 1800, 6000])
@pytest.mark.parametrize("rate", [0, 0.2])
def test_a_class_that_holds_most_rows_is_not_off_topic(majority_size, rate):
    true_labels = np.repeat(np.arange(10), [majority_size, *[160] * 9])
    rng = np.random.default_rng(0)
    embeddings = 3 * rng.normal(size=(10, 64))[true_labels] + 1.5 * rng.normal(size=(len(true_labels), 64))
    labels = flip(true_labels, rate)
    table = audit(embeddings, labels)
    assert (table["verdict"] == "corrupted").sum() == 0
    assert (~table["keep"] & (labels == true_labels)).sum() <= 3


def test_keeping_a_fraction_spares_the_largest_class():
    embeddings, labels = make_blobs(1200, spread=2)
    rows = (labels == 0) | (np.arange(1200) < 800)
    table = audit(embeddings[rows], labels[rows], keep=0.6)
    assert table["keep"].sum() == 540 and table.groupby("label")["keep"].mean().min() > 0.3
