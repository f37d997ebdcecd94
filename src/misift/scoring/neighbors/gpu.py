"""Searches on a GPU: an exact one in float64, and one in half precision for large datasets."""

import numpy as np
import torch
from torch.nn import functional

from misift.scoring.reference_set import NeighborGraph, ReferenceSet
from misift.system.parallel import split_range

MAX_BLOCK_ELEMENTS = 2**26
MAX_HALF_BLOCK_ELEMENTS = 2**30
GROUP_SIZE = 64
EXTRA_CANDIDATES = 16


def find_nearest(
    queries: np.ndarray, self_indices: np.ndarray, targets: np.ndarray, count: int, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` nearest `targets` of each query except `self_indices`, as distances and indices.

    Distances are squared, less the query's squared norm. Selecting among all products would take longer than computing
    them, so the best groups of columns are selected first. The best candidates in those are ranked again in float32.
    """
    points = torch.from_numpy(np.ascontiguousarray(targets)).to(device)
    norms = points.square().sum(dim=1)
    scale = norms.max().sqrt().clamp(min=1e-30)
    padding = -len(points) % GROUP_SIZE
    columns = functional.pad((points / scale).half(), (0, 0, 0, padding)).T
    offsets = functional.pad((-norms / scale**2 / 2).half(), (0, padding), value=-torch.inf)
    candidate_count = min(count + EXTRA_CANDIDATES, len(points))
    distances = np.empty((len(queries), count), np.float32)
    indices = np.empty((len(queries), count), np.int32)
    block_size = min(4096, MAX_HALF_BLOCK_ELEMENTS // len(points))
    for block in split_range(len(queries), block_size):
        rows = torch.from_numpy(queries[block]).to(device)
        excluded = torch.from_numpy(self_indices[block]).to(device)
        grouped_products = torch.addmm(offsets, (rows / scale).half(), columns).view(len(rows), -1, GROUP_SIZE)
        groups = grouped_products.amax(dim=2).topk(min(candidate_count, grouped_products.shape[1])).indices
        top_positions = grouped_products.take_along_dim(groups[..., None], 1).flatten(1).topk(candidate_count).indices
        candidates = groups.gather(1, top_positions // GROUP_SIZE) * GROUP_SIZE + top_positions % GROUP_SIZE
        exact_distances = norms[candidates] - 2 * (points[candidates] * rows[:, None]).sum(dim=2)
        nearest = exact_distances.masked_fill(candidates == excluded[:, None], torch.inf).topk(count, largest=False)
        distances[block] = nearest.values.cpu()
        indices[block] = candidates.gather(1, nearest.indices).cpu()
    return distances, indices


def search_neighbors(reference_set: ReferenceSet, *, k: int, neighbor_count: int, device: str) -> NeighborGraph:
    reference_count = reference_set.reference_count
    center, scale = reference_set.compute_standardization()
    points = torch.from_numpy((reference_set.points - center) / scale).to(device)
    classes = torch.from_numpy(reference_set.classes).to(device)
    ranks = torch.from_numpy(reference_set.clip_k(k)).to(device)
    squared_norms = points.square().sum(dim=1)
    distances = np.full((len(points), neighbor_count), np.inf, np.float32)
    indices = np.full(distances.shape, -1, np.int32)
    closer_counts = np.zeros(len(points), np.int64)
    for block_slice in split_range(len(points), max(1, MAX_BLOCK_ELEMENTS // reference_count)):
        # One matrix gives the radii and the counts, so the two cannot round differently.
        block = torch.addmm(squared_norms[:reference_count], points[block_slice], points[:reference_count].T, alpha=-2)
        block.add_(squared_norms[block_slice, None])
        block[:, block_slice.start :].diagonal().fill_(torch.inf)
        is_same_class = classes[:reference_count] == classes[block_slice, None]
        same_class = block.where(is_same_class, torch.inf).topk(min(k, reference_count), largest=False)
        del is_same_class  # it has as many elements as the block
        radii = same_class.values.gather(1, (ranks[block_slice, None] - 1).clamp(min=0))
        closer_counts[block_slice] = (block < radii).sum(dim=1).cpu().numpy()
        nearest_distances, nearest_indices = block.topk(min(neighbor_count, reference_count), largest=False)
        nearest_indices = nearest_indices.where(nearest_distances.isfinite(), -1)
        found_count = nearest_distances.shape[1]
        distances[block_slice, :found_count] = nearest_distances.clamp(min=0).cpu().numpy()
        indices[block_slice, :found_count] = nearest_indices.cpu().numpy()
    return NeighborGraph(indices, distances, closer_counts)
