"""Wrong decisions on small images and synthetic embeddings, beside the peers' on the same embeddings."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import misift
from benchmarks import peers
from benchmarks.data import CIFAR_LABEL_SETS, load_cifar_labels, load_embeddings, make_clusters
from misift.results.summary import estimate_noise_rate
from misift.synthetic.noise import flip_labels

SEEDS = (11, 12, 13)
type Data = tuple[np.ndarray, np.ndarray]  # embeddings and true labels
type Case = tuple[str, np.ndarray, np.ndarray, list[np.ndarray]]  # name, embeddings, true labels, noisy label sets


def _build_case(name: str, data: Data, rate: float, *, pairs: bool = False) -> Case:
    label_sets = [flip_labels(data[1], rate, np.random.default_rng(seed), pairs=pairs) for seed in SEEDS]
    return f"{name}, {rate:.0%} {'pair ' * pairs}flips", *data, label_sets


def _limit_class_sizes(data: Data, sizes: np.ndarray) -> Data:
    mask = pd.Series(data[1]).groupby(data[1]).cumcount().to_numpy() < sizes[data[1]]
    return data[0][mask], np.unique(data[1][mask], return_inverse=True)[1]


def _iter_cases() -> Iterator[Case]:
    mnist = load_embeddings("mnist", "vae")
    cifar100 = load_embeddings("cifar100")
    yield from (_build_case("MNIST", mnist, rate) for rate in (0.05, 0.2, 0.5, 0.8))
    yield _build_case("MNIST", mnist, 0.3, pairs=True)
    yield _build_case("Fashion-MNIST", load_embeddings("fashion", "vae"), 0.2)
    yield _build_case("CIFAR-100", cifar100, 0.2)
    yield _build_case("2 classes (MNIST 4 and 9)", _limit_class_sizes(mnist, np.isin(range(10), (4, 9)) * 9999), 0.2)
    yield _build_case("1,000 classes (Gaussian)", make_clusters(20_000, 32, 1000), 0.2)
    yield _build_case("100:1 imbalance (MNIST)", _limit_class_sizes(mnist, np.geomspace(5000, 50, 10)), 0.1)
    yield _build_case("20 a class (CIFAR-100)", _limit_class_sizes(cifar100, np.full(100, 20)), 0.2)


def _iter_cifar_cases() -> Iterator[Case]:
    names = {"default": "default effort", "fast": "fast effort", "112": "112 px", "resnet18": "ResNet-18"}
    for encoder, name in names.items():
        for column in CIFAR_LABEL_SETS:
            yield f"{name}, `{column}`", *load_embeddings("cifar10n", encoder), [load_cifar_labels(column)]


def _evaluate(
    embeddings: np.ndarray, true_labels: np.ndarray, labels: np.ndarray, classifiers: tuple[float | None, ...]
) -> dict[str, float]:
    table = misift.audit(embeddings, labels)
    is_wrong = labels != true_labels
    is_dropped = ~table["keep"].to_numpy()
    bins = table.assign(is_wrong=is_wrong).groupby((table["p_mislabeled"] * 10).clip(upper=9) // 1)
    return {
        "misift": (is_dropped != is_wrong).sum(),
        "cleanlab": min((flags != is_wrong).sum() for flags in peers.run_cleanlab(embeddings, labels, classifiers)[0]),
        "negative": ((table["mi"] < 0) != is_wrong).sum(),
        "f1": f1_score(is_wrong, is_dropped),
        "noise_error": (estimate_noise_rate(table) or 0) - is_wrong.mean(),
        "calibration": (bins["p_mislabeled"].mean() - bins["is_wrong"].mean()).abs()[bins.size() >= 200].max(),
        "suggestions": (table["suggested_label"] == true_labels)[is_wrong].mean(),
        "smallest_class": is_dropped[~is_wrong & (true_labels == np.bincount(true_labels).argmin())].mean(),
    }


def _tabulate_cases(cases: Iterator[Case], classifiers: tuple[float | None, ...]) -> list[dict[str, str]]:
    rows = []
    for name, embeddings, true_labels, label_sets in cases:
        mean = pd.DataFrame([_evaluate(embeddings, true_labels, labels, classifiers) for labels in label_sets]).mean()
        rows.append(
            {
                "Data": name,
                "misift": f"{mean['misift']:,.0f}",
                "cleanlab": f"{mean['cleanlab']:,.0f}",
                "Ratio": f"{mean['misift'] / mean['cleanlab']:.2f}",
                "`mi < 0`": f"{mean['negative']:,.0f}",
                "F1": f"{mean['f1']:.3f}",
                "Noise error": f"{100 * mean['noise_error']:+.1f}",
                "Calibration": f"{100 * mean['calibration']:.1f}",
                "Suggestions right": f"{mean['suggestions']:.1%}",
                "Smallest class lost": f"{mean['smallest_class']:.1%}",
            }
        )
    return rows


def measure_injected_noise() -> list[dict[str, str]]:
    return _tabulate_cases(_iter_cases(), (1,))


def measure_annotator_noise() -> list[dict[str, str]]:
    return _tabulate_cases(_iter_cifar_cases(), (1, 10, 100, None))


def measure_false_positives() -> list[dict[str, str]]:
    rng = np.random.default_rng(0)
    cases = {
        "MNIST": load_embeddings("mnist", "vae"),
        "Fashion-MNIST": load_embeddings("fashion", "vae"),
        "CIFAR-10": load_embeddings("cifar10n"),
        "CIFAR-100": load_embeddings("cifar100"),
        "CIFAR-10 through the VAE": load_embeddings("cifar10n", "vae"),
        "Random embeddings": (rng.normal(size=(10_000, 32)), rng.integers(0, 10, 10_000)),
    }
    tables = {name: misift.audit(*data) for name, data in cases.items()}
    return [
        {
            "Data, with its own labels": name,
            "Dropped": f"{1 - table['keep'].mean():.2%}",
            "Unscored": f"{(table['verdict'] == 'unscored').mean():.0%}",
            "Dropped by `mi < 0`": f"{(table['mi'] < 0).mean():.2%}",
        }
        for name, table in tables.items()
    ]
