"""Pairs of images that are worth verifying, in O(n log n) time."""

import numpy as np
import pandas as pd

from misift.duplicates.kernels import build_sort_keys, update_nearest
from misift.duplicates.verification import ImageFeatures
from misift.scoring.neighbors.approximate import find_nearest
from misift.system.memmap import allocate_array
from misift.system.parallel import map_in_threads

EMBEDDING_NEIGHBORS = 3
KEYPOINT_NEIGHBORS = 3
INDEXED_KEYPOINTS = 96
MIN_VOTES = 3
MAX_VOTE_DISTANCE = 24
SORT_COUNT = 12
KEY_BITS = 32
WINDOW_SIZE = 16


def list_candidate_pairs(embeddings: np.ndarray, features: ImageFeatures) -> np.ndarray:
    """Distinct index pairs (pairs, 2), the smaller index first.

    Embeddings find copies with few keypoints. Keypoints find cropped and rotated copies among similar images.
    """
    neighbors = find_nearest(embeddings, EMBEDDING_NEIGHBORS)
    rows, ranks = np.nonzero(neighbors >= 0)
    pairs = np.column_stack([rows, neighbors[rows, ranks]])
    pairs = np.concatenate([pairs, _vote_by_keypoints(features)])
    return np.unique(np.sort(pairs, axis=1), axis=0)


def _vote_by_keypoints(features: ImageFeatures) -> np.ndarray:
    """Each descriptor votes for the image with its nearest descriptor, found by sorting on random subsets of bits."""
    counts = features.count_keypoints().clip(max=INDEXED_KEYPOINTS)
    descriptors = allocate_array((int(counts.sum()), 2), np.uint64)
    starts = counts.cumsum() - counts
    for index in np.flatnonzero(counts).tolist():
        start = starts[index]
        count = counts[index]
        descriptors[start : start + count] = features.get_keypoints(index)["descriptor"][:count]
    image_indices = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    rng = np.random.default_rng(0)
    bit_sets = np.array([rng.permutation(128)[:KEY_BITS] for _ in range(SORT_COUNT)], np.uint64)

    def find_matches(bit_sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        min_distances = np.full(len(image_indices), MAX_VOTE_DISTANCE, np.uint8)
        nearest_images = np.full(len(image_indices), -1, np.int32)
        for bits in bit_sets:
            # The cast keeps the lower half of each key, which is the descriptor's index.
            order = np.sort(build_sort_keys(descriptors, bits)).astype(np.uint32)
            update_nearest(descriptors, image_indices, order, WINDOW_SIZE, min_distances, nearest_images)
            del order  # before the next sort allocates its keys
        return min_distances, nearest_images

    # Two threads, since each holds a sorted copy of the descriptors.
    first_matches, second_matches = map_in_threads(find_matches, np.split(bit_sets, 2))
    first_distances, first_images = first_matches
    second_distances, second_images = second_matches
    nearest_images = np.where(second_distances < first_distances, second_images, first_images)
    sources = image_indices[nearest_images >= 0]
    targets = nearest_images[nearest_images >= 0]
    votes = pd.DataFrame({"image": np.append(sources, targets), "other": np.append(targets, sources)}).value_counts()
    pairs = votes[votes >= MIN_VOTES].index.to_frame(index=False)
    return pairs.groupby("image").head(KEYPOINT_NEIGHBORS).to_numpy()
