"""Whether a version's new images differ from the earlier ones in quality or appearance, class by class."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from misift.data.stages import Embeddings
from misift.schema.labels import format_labels

MIN_SAMPLES = 10
MAX_TWO_SAMPLE_SIZE = 300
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


def _rank_within_classes(table: pd.DataFrame) -> pd.DataFrame:
    """Each readable row's label and index, and its rank by content id within its class."""
    rows = table[table["verdict"] != "unreadable"].sort_values("content_id")
    labels = format_labels(rows["label"])
    return pd.DataFrame({"label": labels, "rank": labels.groupby(labels).cumcount(), "row": rows.index})


def list_shifts(
    table: pd.DataFrame, embeddings: Embeddings, old_table: pd.DataFrame, old_embeddings: Embeddings
) -> list[str]:
    """How the added rows of `table` differ from as many rows of the same classes in `old_table`."""
    new_ranks = _rank_within_classes(table[table["change"] == "added"])
    old_ranks = _rank_within_classes(old_table)
    matched = new_ranks.merge(old_ranks, on=["label", "rank"]).head(MAX_TWO_SAMPLE_SIZE)
    count = len(matched)
    if count < MIN_SAMPLES:
        return []
    new_rows = matched["row_x"].to_numpy()
    old_rows = matched["row_y"].to_numpy()
    shifts = []
    min_effect = max(MIN_EFFECT, MIN_STANDARD_ERRORS / np.sqrt(6 * count))
    if embeddings.measurements is not None and old_embeddings.measurements is not None:
        for name, (decrease_word, increase_word) in DIRECTIONS.items():
            values = np.append(embeddings.measurements[name][new_rows], old_embeddings.measurements[name][old_rows])
            effect = (rankdata(values)[:count].mean() - (2 * count + 1) / 2) / count
            if abs(effect) > min_effect:
                shifts.append(increase_word if effect > 0 else decrease_word)
    accuracy = compute_two_sample_accuracy(embeddings.values[new_rows], old_embeddings.values[old_rows])
    if accuracy - 0.5 > min_effect:
        shifts.append("different in appearance")
    return shifts
