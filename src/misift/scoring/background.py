"""Boxes on background: those that look more like random unannotated regions than like the annotated boxes."""

import numpy as np
import pandas as pd

from misift.system.parallel import map_in_threads, split_range

MIN_PROBES = 20
NEIGHBOR_COUNT = 10
MAX_REFERENCE_BOXES = 5000
MAX_BACKGROUND_SCORE = 0.55  # tuned on BCCD


def compute_background_scores(
    boxes: np.ndarray, labels: np.ndarray, probes: np.ndarray, images: np.ndarray
) -> np.ndarray:
    """Per box, the fraction of `probes` among its nearest regions in other images, less its class's median.

    `images` numbers the image of each box and then of each probe, in an order that depends on content alone.
    """
    if len(probes) < MIN_PROBES:
        return np.full(len(boxes), np.nan)
    # Each class keeps its share of a large dataset, but no class fewer than a neighborhood.
    order = np.argsort(images[: len(boxes)], kind="stable")
    by_class = pd.Series(order).groupby(labels[order])
    quotas = np.maximum(5 * NEIGHBOR_COUNT, by_class.transform("size") * MAX_REFERENCE_BOXES / len(boxes))
    sample = order[by_class.cumcount() < quotas]
    points = np.concatenate([boxes[sample], probes])
    point_images = np.append(images[sample], images[len(boxes) :])

    def vote_block(block: slice) -> np.ndarray:
        is_same_image = images[block, None] == point_images
        similarities = np.where(is_same_image, -1, boxes[block] @ points.T)
        neighbors = np.argpartition(-similarities, NEIGHBOR_COUNT, axis=1)[:, :NEIGHBOR_COUNT]
        is_probe = neighbors >= len(sample)
        return is_probe.mean(axis=1)

    block_votes = map_in_threads(vote_block, split_range(len(boxes), 512))
    votes = pd.Series(np.concatenate(block_votes))
    class_medians = votes.groupby(labels).transform("median")
    return (votes - class_medians).clip(lower=0).to_numpy()
