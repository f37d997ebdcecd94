"""A two-dimensional map of the embeddings: t-SNE of a sample, with the other rows placed by their neighbors in it."""

import numpy as np

from misift.system.parallel import map_in_threads, split_range

MAX_LANDMARKS = 2000
NEIGHBOR_COUNT = 4
MAP_SIZE = 1000
MARGIN = 15


def compute_map(embeddings: np.ndarray) -> np.ndarray:
    """Integer coordinates (rows, 2) between 0 and `MAP_SIZE`."""
    from sklearn.manifold import TSNE

    rng = np.random.default_rng(0)
    sample = rng.permutation(len(embeddings))[:MAX_LANDMARKS]
    if len(sample) <= NEIGHBOR_COUNT:
        return rng.integers(MARGIN, MAP_SIZE - MARGIN, (len(embeddings), 2))
    landmarks = embeddings[sample].astype(np.float32)
    tsne = TSNE(perplexity=min(30, len(sample) / 4), max_iter=400, init="random", random_state=0)
    positions = tsne.fit_transform(landmarks)
    norms = np.square(landmarks).sum(axis=1)

    def project_block(block: slice) -> np.ndarray:
        distances = norms - 2 * embeddings[block].astype(np.float32) @ landmarks.T
        nearest = np.argpartition(distances, NEIGHBOR_COUNT, axis=1)[:, :NEIGHBOR_COUNT]
        return np.median(positions[nearest], axis=1)  # a mean would fall between clusters

    coordinates = np.concatenate(map_in_threads(project_block, split_range(len(embeddings), 2048)))
    coordinates += rng.normal(0, positions.std() / 100, coordinates.shape)
    coordinates[sample] = positions
    coordinates = (coordinates - coordinates.min(axis=0)) / np.ptp(coordinates, axis=0).clip(1e-9)
    return (MARGIN + (MAP_SIZE - 2 * MARGIN) * coordinates).astype(int)
