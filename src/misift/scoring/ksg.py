"""The paper's score: each sample's term of the Kraskov-Stoegbauer-Grassberger estimate of mutual information."""

from typing import Any

import numpy as np
from scipy.special import digamma

from misift.errors import InputError
from misift.schema.embeddings import parse_embeddings
from misift.schema.labels import parse_labels
from misift.scoring.neighbors import approximate, exact
from misift.scoring.reference_set import NeighborGraph, ReferenceSet, build_reference_set
from misift.system.device import get_device

MIN_GPU_ROWS = 20_000  # below this, importing torch takes longer than the search


def compute_pointwise_mi(embeddings: Any, labels: Any, k: int) -> np.ndarray:
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be an integer of at least 1 (found: {k!r})")
    labels = parse_labels(labels)
    embeddings = parse_embeddings(embeddings, len(labels))
    reference_set, _, inverse_indices = build_reference_set(embeddings, labels)
    del embeddings  # possibly a converted copy, as large as the input
    if reference_set.reference_count < 2:
        return np.full(len(labels), np.nan)
    graph = search_neighbors(reference_set, k=k, neighbor_count=0, is_approximate=False)
    return compute_ksg_scores(reference_set, graph, k)[inverse_indices]


def search_neighbors(
    reference_set: ReferenceSet, *, k: int, neighbor_count: int, is_approximate: bool
) -> NeighborGraph:
    if is_approximate:
        return approximate.search_neighbors(reference_set, k=k, neighbor_count=neighbor_count)
    if reference_set.reference_count >= MIN_GPU_ROWS and get_device().startswith("cuda"):
        from misift.scoring.neighbors import gpu

        return gpu.search_neighbors(reference_set, k=k, neighbor_count=neighbor_count, device=get_device())
    return exact.search_neighbors(reference_set, k=k, neighbor_count=neighbor_count)


def compute_ksg_scores(reference_set: ReferenceSet, graph: NeighborGraph, k: int) -> np.ndarray:
    """digamma(k) + digamma(N) - digamma(n_x + 1) - digamma(N_y). A query counts as if it alone joined the reference."""
    ranks = reference_set.clip_k(k)
    reference_count = reference_set.reference_count
    is_query = np.arange(len(ranks)) >= reference_count
    closer_counts = np.maximum(graph.closer_counts, ranks - 1)  # ties can leave fewer
    class_sizes = reference_set.class_sizes[reference_set.classes]
    max_scores = digamma(reference_count + is_query) - digamma(class_sizes + is_query)
    neighbor_terms = digamma(ranks.clip(1)) - digamma(closer_counts + 1)
    return np.where(ranks > 0, max_scores + neighbor_terms, np.nan)
