"""The review queue, protected and rare classes, a user's own predictions, and `keep`."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import flip, make_blobs, run_command, save_embeddings

import misift
from misift.demo import load_digits

EMBEDDINGS, TRUE_LABELS = make_blobs(1200, spread=3.5)
LABELS = flip(TRUE_LABELS, 0.1)
NAMES = np.array(["d", "c", "b", "a"])


def test_subtle_defects_that_lie_among_good_parts_are_kept_and_queued(tmp_path):
    rng, labels = np.random.default_rng(0), np.repeat(["good", "defect"], [1800, 800])
    embeddings = rng.normal(size=(2600, 8))
    embeddings[1800:, 0] += rng.exponential(4, 800)
    result = misift.clean((embeddings, labels), tmp_path / "run")
    assert result.samples.groupby("label")["keep"].mean().min() >= 0.98
    queue = pd.read_csv(tmp_path / "run/issues.csv").query("verdict == 'ok'")
    assert result.summary["verdicts"]["unscored"] == 0 and (queue["label"] == "defect").sum() > 20
    assert len(queue) == result.summary["suspect"] and queue["keep"].all()
    assert queue["p_mislabeled"].is_monotonic_decreasing and (queue["suggested_label"] != queue["label"]).all()


def test_flips_to_the_nearest_class_are_found_where_classes_overlap():
    embeddings, true_labels = make_blobs(3000, 10, spread=3)
    means = np.stack([embeddings[true_labels == label].mean(axis=0) for label in range(10)])
    nearest = np.argsort(np.square(means[:, None] - means).sum(axis=2), axis=1)[:, 1]
    is_wrong = flip(true_labels, 0.1) != true_labels
    table = misift.audit(embeddings, np.where(is_wrong, nearest[true_labels], true_labels))
    assert (table["keep"] == is_wrong).sum() < 0.4 * is_wrong.sum()


@pytest.mark.parametrize("rare_digit", [5, 8, 9])
def test_a_class_of_three_correct_samples_is_kept(rare_digit):
    images, labels = load_digits()
    rows = np.concatenate(
        [np.flatnonzero(labels == digit)[: 3 if digit == rare_digit else 80] for digit in (0, 1, 2, 3, rare_digit)]
    )
    assert misift.audit(images[rows].reshape(len(rows), -1), labels[rows])["keep"][-3:].all()


def test_a_protected_class_is_neither_dropped_nor_relabeled_and_its_suspects_are_listed(tmp_path):
    source = save_embeddings(tmp_path / "d.npz", EMBEDDINGS, NAMES[LABELS])
    run_command(
        "misift", "clean", source, "--out", tmp_path / "run", "--protect", "a", "--protect", "b", "--save-embeddings"
    )
    table, default = pd.read_parquet(tmp_path / "run/samples.parquet"), misift.audit(EMBEDDINGS, NAMES[LABELS])
    is_protected = table["label"].isin(["a", "b"])
    assert table["keep"].equals(default["keep"] | is_protected) and not default["keep"][is_protected].all()
    assert table["issues"].equals(default["issues"])
    misift.export(tmp_path / "run", tmp_path / "export", relabel=True)
    exported = np.load(tmp_path / "export/d.npz")
    labels = {row.tobytes(): label for row, label in zip(exported["embeddings"], exported["labels"], strict=True)}
    assert [labels[row.tobytes()] for row in EMBEDDINGS[is_protected]] == table["label"][is_protected].tolist()
    np.testing.assert_array_equal(np.load(tmp_path / "run/embeddings.npy"), EMBEDDINGS)
    misift.clean(source, tmp_path / "run")
    assert not (tmp_path / "run/embeddings.npy").exists()


def test_every_row_that_keep_drops_is_listed(tmp_path):
    table = misift.clean((EMBEDDINGS, LABELS), tmp_path / "run", keep=0.8).samples
    assert set(pd.read_csv(tmp_path / "run/issues.csv")["id"]) >= set(np.flatnonzero(~table["keep"])) != set()
    data = json.loads(re.search('id="data">(.*?)</script>', (tmp_path / "run/report.html").read_text())[1])
    queued = {data["id"][row] for row in data["scores"]["order"][: data["scores"]["queueLength"]]}
    assert queued >= set(table["id"][~table["keep"]]) and "not among the best 80% by score" in data["reason"]["names"]


def test_a_good_model_resolves_what_the_embeddings_cannot_and_a_useless_one_does_no_harm(tmp_path):
    embeddings, _ = make_blobs(1200, spread=6)
    rng = np.random.default_rng(0)
    logits = 6 * np.eye(4)[TRUE_LABELS] + rng.normal(size=(1200, 4))
    good = pd.DataFrame(np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), columns=NAMES)

    def count_errors(table):
        return (table["keep"] == (LABELS != TRUE_LABELS)).sum()

    baseline, informed = (misift.audit(embeddings, NAMES[LABELS], pred_probs=values) for values in (None, good))
    assert count_errors(informed) < 0.25 * count_errors(baseline)
    assert count_errors(
        misift.audit(embeddings, LABELS, pred_probs=rng.dirichlet(np.ones(4), 1200))
    ) < 1.15 * count_errors(baseline)
    good.assign(id=range(1200))[::-1].to_csv(tmp_path / "p.csv", index=False)
    for values in (tmp_path / "p.csv", good[sorted(NAMES)].to_numpy()):
        assert (
            misift.clean((embeddings, NAMES[LABELS]), tmp_path / "run", pred_probs=values)
            .samples["keep"]
            .equals(informed["keep"])
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pred_probs": np.full((1200, 3), 0.3)}, "each of 4 classes"),
        ({"pred_probs": np.full((5, 4), 0.25)}, "lengths differ"),
        ({"pred_probs": np.full((1200, 4), -2.0)}, "not logits"),
        ({"protect": "cat"}, "must name a class"),
        ({"keep": 7}, r"keep: .*found: 7"),
        ({"kep": 0.5}, "kep: unknown key"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(misift.InputError, match=message):
        misift.audit(EMBEDDINGS, LABELS, **options)


@pytest.mark.parametrize("decision", ["relabel", "keep"])
def test_a_decision_about_its_label_does_not_export_a_leak(tmp_path, decision):
    embeddings, labels = make_blobs(400)
    embeddings[0], labels[0] = embeddings[399], labels[398]
    source = save_embeddings(tmp_path / "d.npz", embeddings, labels, split=np.repeat(["train", "test"], [300, 100]))
    assert misift.clean(source, tmp_path / "run").samples["issues"][0] == "label_suspect,leak,label_conflict"
    (tmp_path / "d.csv").write_text(f"id,decision\n0,{decision}\n")
    assert misift.export(tmp_path / "run", tmp_path / "export", decisions=tmp_path / "d.csv").kept == 399
