"""The geometry of the predicted classes in the embedding space, regardless of the given labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from misift.scoring.candidates import normalize_rows
from misift.scoring.constants import CONSTANTS
from misift.scoring.ensemble import RIDGE_OUTPUT, Ensemble
from misift.system.parallel import map_in_threads, split_range

ASSIGNMENT_EXPONENT = 4  # a nearly hard assignment to classes, which a tie cannot make jump


@dataclass(frozen=True)
class Geometry:
    ridge: np.ndarray  # (rows, slots) the ridge regression's prediction of the predicted classes
    separation: float  # 0 for overlapping classes, 1 if low-density gaps lie between them


def measure_geometry(ensemble: Ensemble, probabilities: np.ndarray, rows: np.ndarray) -> Geometry:
    """Refit the base estimators to the predicted classes, and measure on `rows` how cleanly these separate."""
    reference_count = ensemble.reference_set.reference_count
    powers = probabilities[:reference_count].clip(1e-4) ** ASSIGNMENT_EXPONENT
    compute_logits = ensemble.fit(normalize_rows(powers))
    ridge = np.empty_like(probabilities)

    def predict_block(block: slice) -> None:
        ridge[block] = compute_logits(np.arange(block.start, block.stop))[RIDGE_OUTPUT]

    map_in_threads(predict_block, split_range(len(ridge)))
    # A class is separated if even its small margins are a substantial fraction of its median margin.
    top_two = np.sort(ridge[rows], axis=1)[:, -2:]
    margins = pd.Series(top_two[:, 1] - top_two[:, 0])
    by_class = margins.groupby(ensemble.candidates.get_top_classes(probabilities)[rows])
    margin_ratios = by_class.quantile(0.1) / by_class.median().clip(1e-9)
    quartile_ratio = margin_ratios.quantile(0.25, "lower")
    separation = float(np.interp(quartile_ratio, (CONSTANTS.min_separation, CONSTANTS.full_separation), (0, 1)))
    return Geometry(ridge, separation)
