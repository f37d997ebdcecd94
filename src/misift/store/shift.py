"""Whether a version's new images differ from the earlier ones in quality or appearance, class by class."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from misift.data.stages import Embeddings
from misift.schema.labels import format_labels

MIN_SAMPLES, MAX_TWO_SAMPLE_SIZE = 10, 300
MIN_EFFECT = 0.25  # the deviation from 0.5 of the probability that a new image measures higher than an old one
MIN_STANDARD_ERRORS = 3.5
# By measurement: the words for a decrease and for an increase.
DIRECTIONS = {
    "sharpness": ("blurrier", "sharper"),
    "highlights": ("darker", "brighter"),
    "shadows": ("of deeper shadows", "hazier"),
    "saturation": ("less saturated", "more saturated"),
    "warmth": ("bluer", "redder"),
    "width": ("smaller", "larger"),
}


def compute_two_sample_accuracy(first: np.ndarray, second: np.ndarray) -> float:
    """How often a row's nearest neighbor is in its own sample: about 0.5 for equal samples of one distribution."""
    points = np.concatenate([first, second])
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    is_first = np.arange(len(points)) < len(first)
    return float((is_first[distances.argmin(axis=1)] == is_first).mean())


def list_shifts(table: pd.DataFrame, embeddings: Embeddings, old_table: pd.DataFrame, old: Embeddings) -> list[str]:
    """How the added rows of `table` differ from as many rows of the same classes in `old_table`."""
    sides = []
    for rows in table[table["change"] == "added"], old_table:
        rows = rows[rows["verdict"] != "unreadable"].sort_values("content_id")
        labels = format_labels(rows["label"])
        sides.append(pd.DataFrame({"label": labels, "rank": labels.groupby(labels).cumcount(), "row": rows.index}))
    matched = sides[0].merge(sides[1], on=["label", "rank"]).head(MAX_TWO_SAMPLE_SIZE)
    if (count := len(matched)) < MIN_SAMPLES:
        return []
    new_rows, old_rows, shifts = matched["row_x"].to_numpy(), matched["row_y"].to_numpy(), []
    min_effect = max(MIN_EFFECT, MIN_STANDARD_ERRORS / np.sqrt(6 * count))
    if embeddings.measurements is not None and old.measurements is not None:
        for name, words in DIRECTIONS.items():
            values = np.append(embeddings.measurements[name][new_rows], old.measurements[name][old_rows])
            effect = (rankdata(values)[:count].mean() - (2 * count + 1) / 2) / count
            shifts += [words[int(effect > 0)]] * bool(abs(effect) > min_effect)
    accuracy = compute_two_sample_accuracy(embeddings.values[new_rows], old.values[old_rows])
    return shifts + ["different in appearance"] * bool(accuracy - 0.5 > min_effect)
