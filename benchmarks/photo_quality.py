"""Wrong decisions on real photos."""

from itertools import product

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold

import misift
from benchmarks import peers
from benchmarks.data import PHOTO_SETS, load_embeddings
from benchmarks.label_noise import NOISE_KINDS, inject_label_noise

SEEDS = (11, 12, 13)
PENALTIES = (1, 10, 100)


def _compute_accuracy(embeddings: np.ndarray, true_labels: np.ndarray, labels: np.ndarray, keep: np.ndarray) -> float:
    """The 5-fold accuracy on the true labels of a linear classifier that is trained on the kept rows."""
    is_correct = np.zeros(len(labels), bool)
    for train, test in KFold(5, shuffle=True, random_state=0).split(labels):
        model = RidgeClassifier(0.1).fit(embeddings[train[keep[train]]], labels[train[keep[train]]])
        is_correct[test] = model.predict(embeddings[test]) == true_labels[test]
    return is_correct.mean()


def _evaluate_case(name: str, kind: str, seed: int) -> dict:
    embeddings, true_labels = load_embeddings(name)
    labels = inject_label_noise(name, kind, seed)
    is_wrong = labels != true_labels
    flags, scores = peers.run_cleanlab(embeddings, labels, (*PENALTIES, None))
    best_flags = min(flags, key=lambda flagged: (flagged != is_wrong).sum())
    oracles = [peers.run_oracle(embeddings, true_labels, labels, c) for c in PENALTIES]

    def compute_precision(values: np.ndarray) -> float:
        return average_precision_score(is_wrong, values) if is_wrong.any() else np.nan

    record = {
        "name": name,
        "kind": kind,
        "nothing": is_wrong.sum(),
        "cleanlab": (best_flags != is_wrong).sum(),
        "oracle": min(((oracle > 0.5) != is_wrong).sum() for oracle in oracles),
        "cleanlab_precision": max(map(compute_precision, scores)),
    }
    baseline = _compute_accuracy(embeddings, true_labels, labels, np.ones(len(labels), bool))
    record["cleanlab_gain"] = _compute_accuracy(embeddings, true_labels, labels, ~best_flags) - baseline
    table = misift.audit(embeddings, labels)
    keep = table["keep"].to_numpy()
    return record | {
        "misift": (keep == is_wrong).sum(),
        "negative": ((table["mi"] < 0) != is_wrong).sum(),
        "precision": compute_precision(table["p_mislabeled"].fillna(0)),
        "gain": _compute_accuracy(embeddings, true_labels, labels, keep) - baseline,
    }


def measure_photo_quality() -> list[dict[str, str]]:
    cases = [
        (name, kind, seed)
        for name, kind in product(PHOTO_SETS, NOISE_KINDS)
        for seed in SEEDS[: 1 if kind == "none" else None]
    ]
    records = pd.DataFrame([_evaluate_case(*case) for case in cases])
    means = records.groupby(["name", "kind"], sort=False).mean()
    rows = []
    for name, kind in product(PHOTO_SETS, NOISE_KINDS):
        result = means.loc[name, kind]
        rows.append(
            {
                "Data": PHOTO_SETS[name],
                "Noise": kind,
                "misift": f"{result['misift']:.0f}",
                "cleanlab": f"{result['cleanlab']:.0f}",
                "Ratio": f"{result['misift'] / result['cleanlab']:.2f}" if result["cleanlab"] else "",
                "Flag nothing": f"{result['nothing']:.0f}",
                "`mi < 0`": f"{result['negative']:.0f}",
                "Oracle": f"{result['oracle']:.0f}",
                "AP": "" if kind == "none" else f"{result['precision']:.2f} / {result['cleanlab_precision']:.2f}",
                "Accuracy gain": f"{100 * result['gain']:+.1f} / {100 * result['cleanlab_gain']:+.1f}",
            }
        )
    return rows
