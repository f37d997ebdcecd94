"""Wrong decisions over datasets, encoders, kinds and rates of noise, sizes and imbalances, beside the baselines'."""

import zlib
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import misift
from benchmarks import peers
from benchmarks.data import CIFAR_LABEL_SETS, PHOTO_SETS, load_cifar_labels, load_embeddings, make_clusters
from benchmarks.scenarios import NOISE_KINDS, Scenario, hold_out_subgroups, inject_noise, select_rows
from misift.results.summary import estimate_noise_bounds
from misift.system.environment import get_cache_directory
from misift.training.fitting import INTERVAL_TOLERANCE

PHOTO_ENCODERS = ("default", "112", "resnet18")
CIFAR_ENCODERS = ("default", "resnet18")
# By name: the deviation within a class, the dimensions and the number of classes.
GAUSSIAN_SETS = {"separated": (0.8, 64, 10), "touching": (1.3, 32, 25), "overlapping": (2.2, 16, 4)}
UNSEEN_SETS = ("cifar100", "bccd", "voc100")  # no design choice was made with their results in view
VIEWS = [
    *product(PHOTO_SETS, PHOTO_ENCODERS),
    *product(["cifar10n"], CIFAR_ENCODERS),
    ("mnist", "vae"),
    *(("gaussian", name) for name in GAUSSIAN_SETS),
    *product(UNSEEN_SETS, ["default"]),
]
# The lengths have no common factor, so that cycling through each pairs every value with every other.
RATES = (0.01, 0.05, 0.1, 0.2, 0.4)
SIZES = ((200, 1), (1000, 1), (None, 1), (1000, 10), (None, 100), (2500, 1), (2500, 10))  # rows and imbalance
MAX_ROWS = 10_000
FLAGGED_VERDICTS = ("mislabeled", "corrupted")
MAX_RATIO = 1.1  # to the best baseline's wrong decisions in a cell
ROW_ALLOWANCE = 0.003  # of a cell's rows, on top of that
MAX_CLASS_LOSS = 0.02  # or one row
WORST_CELL_COUNT = 8
CLEANLAB_CLASSIFIERS = (10, None)  # see `peers.cross_validate`
BASELINES = ("nothing", "negative", "cleanlab")


@dataclass(frozen=True)
class Cell:
    dataset: str
    encoder: str
    noise: str  # one of NOISE_KINDS, `subgroup`, or one of CIFAR_LABEL_SETS
    rate: float
    row_count: int | None
    imbalance: float


def list_cells() -> list[Cell]:
    cells = []
    kinds = (*NOISE_KINDS, "subgroup", "none")
    for index, ((dataset, encoder), kind) in enumerate(product(VIEWS, kinds)):
        rate = 0 if kind in ("none", "subgroup") else RATES[index % len(RATES)]
        row_count, imbalance = SIZES[index % len(SIZES)]
        if index % len(kinds) == 0:  # each view also has its own labels in full
            row_count, imbalance = None, 1
        cells.append(Cell(dataset, encoder, kind, rate, row_count, imbalance))
    for encoder, label_set in product(CIFAR_ENCODERS, CIFAR_LABEL_SETS):
        cells.append(Cell("cifar10n", encoder, label_set, 0, None, 1))
    return list(dict.fromkeys(cells))


@cache
def load_view(dataset: str, encoder: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The embeddings, the true labels, and the points from which noise derives: another encoder's, if any."""
    if dataset == "gaussian":
        deviation, dimensions, class_count = GAUSSIAN_SETS[encoder]
        embeddings, labels = make_clusters(4000, dimensions, class_count, deviation=deviation)
        return embeddings, labels, embeddings
    embeddings, labels = load_embeddings(dataset, encoder)
    other_encoder = {"default": "resnet18", "112": "resnet18", "resnet18": "default"}.get(encoder, encoder)
    other_encoder = encoder if dataset in UNSEEN_SETS else other_encoder
    return embeddings[:MAX_ROWS], labels[:MAX_ROWS], load_embeddings(dataset, other_encoder)[0][:MAX_ROWS]


def build_scenario(cell: Cell) -> Scenario:
    rng = np.random.default_rng(zlib.crc32(repr(cell).encode()))
    embeddings, true_labels, points = load_view(cell.dataset, cell.encoder)
    if cell.noise in CIFAR_LABEL_SETS:
        return Scenario(embeddings, true_labels, load_cifar_labels(cell.noise), np.full(len(true_labels), "train"))
    rows = select_rows(true_labels, cell.row_count, cell.imbalance, rng)
    true_labels = np.unique(true_labels[rows], return_inverse=True)[1]
    if cell.noise == "subgroup":
        return Scenario(embeddings[rows], true_labels, true_labels, hold_out_subgroups(points[rows], true_labels, rng))
    labels = inject_noise(points[rows], true_labels, cell.noise, cell.rate, rng)
    return Scenario(embeddings[rows], true_labels, labels, np.full(len(rows), "train"))


def _evaluate_cell(cell: Cell) -> dict[str, Any]:
    scenario = build_scenario(cell)
    is_wrong = scenario.is_wrong
    table = misift.audit(scenario.embeddings, scenario.labels, splits=scenario.splits)
    is_flagged = table["verdict"].isin(FLAGGED_VERDICTS).to_numpy()
    reseeded = misift.audit(scenario.embeddings[1:], scenario.labels[1:], splits=scenario.splits[1:], seed=1)
    probabilities = table["p_mislabeled"].to_numpy()
    is_training = scenario.splits == "train"
    interval = estimate_noise_bounds(table[is_training]) or (0, 1)
    false_drops = pd.Series(is_flagged & ~is_wrong).groupby(scenario.labels).agg(["sum", "mean"])
    cleanlab_flags, _ = peers.run_cleanlab(scenario.embeddings, scenario.labels, CLEANLAB_CLASSIFIERS)
    return asdict(cell) | {
        "rows": len(table),
        "misift": (is_flagged != is_wrong).sum(),
        "nothing": is_wrong.sum(),
        "negative": ((table["mi"] < 0) != is_wrong).sum(),
        "cleanlab": min((flags != is_wrong).sum() for flags in cleanlab_flags),
        "changed": (reseeded["verdict"].isin(FLAGGED_VERDICTS).to_numpy() != is_flagged[1:]).mean(),
        "class_loss": (false_drops["mean"] * (false_drops["sum"] > 1)).max(),
        "is_covered": interval[0] - INTERVAL_TOLERANCE
        <= is_wrong[is_training].mean()
        <= interval[1] + INTERVAL_TOLERANCE,
        "outcomes": pd.DataFrame({"probability": probabilities, "is_wrong": is_wrong}).dropna(),
    }


@cache
def evaluate_grid() -> pd.DataFrame:
    """One row per cell. It is also saved as grid.csv beside the cached embeddings."""
    for view in VIEWS:  # the workers then find all embeddings in the cache
        load_view(*view)
    results = pd.DataFrame(Parallel(n_jobs=-1)(map(delayed(_evaluate_cell), list_cells())))
    results["limit"] = MAX_RATIO * results[list(BASELINES)].min(axis=1) + ROW_ALLOWANCE * results["rows"]
    results.drop(columns="outcomes").to_csv(get_cache_directory() / "benchmarks/grid.csv", index=False)
    return results


def _format_counts(counts: pd.Series) -> dict[str, str]:
    titles = {"misift": "misift", "cleanlab": "cleanlab", "nothing": "Flag nothing", "negative": "`mi < 0`"}
    return {title: f"{counts[name]:,.0f}" for name, title in titles.items()}


def measure_grid() -> list[dict[str, str]]:
    results = evaluate_grid()
    kinds = results["noise"].mask(results["noise"].isin(CIFAR_LABEL_SETS), "annotators")
    unseen = results[results["dataset"].isin(UNSEEN_SETS)]
    rows = []
    for kind, cells in [*results.groupby(kinds, sort=False), ("unseen data", unseen), ("all", results)]:
        rows.append(
            {
                "Noise": str(kind),
                **_format_counts(cells.sum(numeric_only=True)),
                "Cells over the limit": f"{(cells['misift'] > cells['limit']).sum()} of {len(cells)}",
                "Unstable cells": f"{(cells['changed'] > ROW_ALLOWANCE).sum()}",
                "Most verdicts changed": f"{cells['changed'].max():.1%}",
            }
        )
    return rows


def measure_calibration() -> list[dict[str, str]]:
    results = evaluate_grid()
    rows = []
    for encoder, cells in results.groupby(
        results["encoder"].mask(results["dataset"] == "gaussian", "Gaussian"), sort=False
    ):
        outcomes = pd.concat(cells["outcomes"].tolist())
        bins = outcomes.groupby((outcomes["probability"] * 5).clip(upper=4) // 1).mean()
        class_losses = cells["class_loss"][cells["noise"] == "none"]
        rows.append(
            {
                "Embeddings": str(encoder),
                "Gap by fifth of `p_mislabeled`": ", ".join(
                    f"{100 * gap:+.0f}" for gap in bins["probability"] - bins["is_wrong"]
                ),
                "Interval holds the rate": f"{cells['is_covered'].sum()} of {len(cells)}",
                "Cells with a class loss": f"{(class_losses > MAX_CLASS_LOSS).sum()} of {len(class_losses)}",
                "Largest loss": f"{class_losses.max():.1%}",
            }
        )
    return rows


def measure_worst_cells() -> list[dict[str, str]]:
    results = evaluate_grid()
    excess = (results["misift"] - results["limit"]) / results["rows"]
    rows = []
    for _, cell in results.loc[excess.nlargest(WORST_CELL_COUNT).index].iterrows():
        rate = f", {cell['rate']:.0%}" if cell["rate"] else ""
        description = {"Data": f"{cell['dataset']}, {cell['encoder']}", "Noise": f"{cell['noise']}{rate}"}
        size = {"Rows": f"{cell['rows']:,}", "Imbalance": f"{cell['imbalance']:.0f}:1"}
        rows.append(description | size | _format_counts(cell))
    return rows
