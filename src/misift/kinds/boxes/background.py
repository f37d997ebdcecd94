"""Random regions outside every box: examples of a dataset's background."""

import math

import numpy as np

from misift.data.dataset import Dataset
from misift.kinds.boxes.columns import DETAIL_COLUMNS, REGION_COLUMNS
from misift.kinds.boxes.geometry import compute_areas, compute_intersections

MAX_PROBED_IMAGES = 600
MIN_PROBE_COUNT = 600
MAX_PROBES_PER_IMAGE = 8
CANDIDATE_COUNT = 200  # per image
MAX_COVERED_FRACTION = 0.1  # of the probe, and of any box


def _draw_probes(regions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sizes = rng.choice(regions[:, 2:] - regions[:, :2], CANDIDATE_COUNT)
    corners = rng.random((CANDIDATE_COUNT, 2)) * (1 - sizes)
    candidates = np.hstack([corners, corners + sizes])
    limits = MAX_COVERED_FRACTION * np.minimum(compute_areas(candidates)[:, None], compute_areas(regions))
    return candidates[(compute_intersections(candidates, regions) <= limits).all(axis=1)]


def sample_background(dataset: Dataset) -> Dataset:
    """Regions as large as their image's boxes. They are seeded by its content, so that embeddings are reused."""
    boxes = dataset.annotations[dataset.annotations["box_index"].notna()]
    groups = sorted(boxes.groupby("image_content_id").groups.items())[:MAX_PROBED_IMAGES]
    probe_count = min(MAX_PROBES_PER_IMAGE, math.ceil(MIN_PROBE_COUNT / max(1, len(groups))))
    rows = []
    probes = [np.zeros((0, 4))]
    for content_id, indices in sorted(groups, key=lambda group: group[1][0]):
        regions = boxes.loc[indices, REGION_COLUMNS].to_numpy().clip(0, 1)
        regions = regions[compute_areas(regions) > 0]
        if len(regions):
            rng = np.random.default_rng(int(content_id[:16], 16))
            probes.append(_draw_probes(regions, rng)[:probe_count])
            rows += [indices[0]] * len(probes[-1])
    table = boxes.loc[rows].drop(columns=DETAIL_COLUMNS, errors="ignore").reset_index(drop=True)
    table[REGION_COLUMNS] = np.concatenate(probes)
    table = dataset.kind.assign_content_ids(table, table["image_content_id"].to_numpy())
    return Dataset(dataset.kind, table, dataset.files.select(np.array(rows, int)), dataset.layout)
