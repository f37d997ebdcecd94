"""The benchmark grid's datasets have the errors that their names say."""

import numpy as np
import pytest
from helpers import make_blobs

from benchmarks import grid, scenarios

POINTS, LABELS = make_blobs(2000, 10, spread=3)


def inject_noise(kind, labels=LABELS, points=POINTS):
    noisy = scenarios.inject_noise(points, labels, kind, 0.2, np.random.default_rng(0))
    is_wrong = noisy != labels
    return is_wrong, set(zip(labels[is_wrong], noisy[is_wrong], strict=True))


@pytest.mark.parametrize(("kind", "rate", "pair_count"), [("none", 0, 0), ("nearest", 0.2, 10), ("one-way", 0.04, 2)])
def test_noise_has_its_rate_and_its_pairs_of_classes(kind, rate, pair_count):
    is_wrong, pairs = inject_noise(kind)
    assert is_wrong.mean() == pytest.approx(rate, abs=0.01)
    assert len(pairs) == pair_count


def test_ambiguous_rows_are_flipped_first():
    means = np.stack([POINTS[label == LABELS].mean(axis=0) for label in range(10)])
    is_ambiguous = np.linalg.norm(POINTS[:, None] - means, axis=2).argmin(axis=1) != LABELS
    is_wrong, _ = inject_noise("ambiguous-first")
    assert is_wrong.mean() == pytest.approx(0.2)
    assert is_wrong[is_ambiguous].mean() > 3 * is_wrong[~is_ambiguous].mean()


def test_the_largest_of_unequal_classes_lose_rows_to_the_smallest():
    rows = scenarios.select_rows(LABELS, None, 10, np.random.default_rng(0))
    sizes = np.bincount(LABELS[rows])
    assert sizes.max() / sizes.min() == pytest.approx(10, rel=0.1)
    by_size = np.argsort(sizes)
    _, pairs = inject_noise("large-into-small", LABELS[rows], POINTS[rows])
    assert pairs == {(by_size[-1], by_size[0]), (by_size[-2], by_size[1])}


def test_each_kind_of_noise_meets_every_rate_and_every_size():
    cells = grid.list_cells()
    for kind in scenarios.NOISE_KINDS[1:]:
        assert {cell.rate for cell in cells if cell.noise == kind} == set(grid.RATES)
        assert {(cell.row_count, cell.imbalance) for cell in cells if cell.noise == kind} == set(grid.SIZES)
