"""Detection metrics against a scenario's injected noise, and the rows that each selection strategy keeps."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misift.auditing.selection import rank_by_score, select_fraction
from misift.data.content import ArrayContent, compute_content_id
from misift.data.dataset import Dataset
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.paper.params import ClassifierConfig
from misift.results.summary import estimate_noise_rate, round_metric
from misift.schema.samples import build_sample_table
from misift.synthetic.noise import compute_mi_upper_bound

BASELINES = ("all noisy data", "truly clean rows", "misift verdict")


def apply_noise(data: dict[str, np.ndarray], noise_path: Path) -> tuple[Dataset, dict[str, np.ndarray], np.ndarray]:
    """The noisy training set as a `Dataset`, `data` with that training set, and the mask of altered images."""
    noise = np.load(noise_path)
    images = data["x_train"].copy()
    images[noise["altered"]] = noise["images"]
    samples = build_sample_table(noise["labels"]).assign(content_id=list(map(compute_content_id, images)))
    dataset = Dataset(CLASS_LABELS, samples, ArrayContent(images), {"format": "npz"})
    return dataset, data | {"x_train": images, "y_train": noise["labels"]}, noise["altered"]


def build_selections(
    table: pd.DataFrame, is_changed: np.ndarray, config: ClassifierConfig, seed: int
) -> dict[str, list[np.ndarray]]:
    """For each strategy, its row indices at every fraction below 1; for each baseline, one array of row indices."""
    fractions = [fraction for fraction in sorted(config.shares) if fraction < 1]
    order = rank_by_score(table)
    selections = {
        f"{part} {scope}": [select_fraction(order, fraction, classes=classes, part=part) for fraction in fractions]
        for part in ("top", "middle", "bottom")
        for scope, classes in (("global", None), ("per class", pd.factorize(table["label"])[0]))
    }
    for seed_index in range(config.random_seeds):
        shuffled = np.random.default_rng([seed, seed_index, 1]).permutation(len(table))
        selections[f"random {seed_index}"] = [select_fraction(shuffled, fraction) for fraction in fractions]
    baselines = (np.arange(len(table)), np.flatnonzero(~is_changed), np.flatnonzero(table["keep"]))
    return selections | {name: [rows] for name, rows in zip(BASELINES, baselines, strict=True)}


def build_accuracy_curves(accuracies: dict[str, list[float]], config: ClassifierConfig) -> pd.DataFrame:
    """Test accuracy in percent: a row per fraction, and a column per strategy or baseline."""
    fractions = sorted(config.shares)
    full_accuracy = accuracies[BASELINES[0]]  # at a fraction of 1, every strategy selects all rows
    columns = {}
    for name, values in accuracies.items():
        if name in BASELINES:
            columns[name] = values * len(fractions)
        else:
            columns[name] = values + full_accuracy * fractions.count(1)
    table = 100 * pd.DataFrame(columns, index=pd.Index(fractions, name="share"))
    random_curves = table.filter(like="random")
    curves = table.drop(columns=random_curves.columns)
    curves["random"] = random_curves.mean(axis=1)
    curves["random sd"] = random_curves.std(axis=1, ddof=0)
    return curves.round(2)


def _compute_detection_metrics(is_flagged: np.ndarray, is_changed: np.ndarray) -> dict[str, float | None]:
    from sklearn.metrics import precision_recall_fscore_support

    values = precision_recall_fscore_support(is_changed, is_flagged, average="binary", zero_division=0)
    return dict(zip(("precision", "recall", "f1"), map(round_metric, values[:3]), strict=True))


def compute_metrics(
    table: pd.DataFrame, true_labels: np.ndarray, labels: np.ndarray, is_altered: np.ndarray, accuracy: pd.DataFrame
) -> dict[str, Any]:
    """A scenario's entry in reports/metrics. `is_altered` is the mask of rows whose image was changed."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    is_changed = is_altered | (labels != true_labels)
    mi = table["mi"]
    is_dropped = ~table["keep"].to_numpy()
    metrics: dict[str, Any] = {
        "mean_mi": round_metric(mi.mean()),
        "ceiling": None if is_altered.any() else round_metric(compute_mi_upper_bound(true_labels, labels)),
        "mean_mi_untouched": round_metric(mi[~is_changed].mean()),
        "untouched_dropped": round_metric(pd.Series(is_dropped[~is_changed]).mean()),
        "estimated_noise": estimate_noise_rate(table),
        "accuracy": {name.replace(" ", "_"): float(accuracy[name].iloc[0]) for name in BASELINES},
    }
    if is_changed.any() and not is_changed.all():
        metrics |= {
            "mean_mi_changed": round_metric(mi[is_changed].mean()),
            "auroc": round_metric(roc_auc_score(is_changed, -mi.fillna(0))),
            "average_precision": round_metric(average_precision_score(is_changed, -mi.fillna(0))),
            "negative_score": _compute_detection_metrics((mi < 0).to_numpy(), is_changed),
            "verdict": _compute_detection_metrics(is_dropped, is_changed),
        }
    return {name: value for name, value in metrics.items() if value is not None}
