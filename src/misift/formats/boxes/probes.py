"""Random regions outside every box: examples of a dataset's background."""

import numpy as np

from misift.data.dataset import Dataset, attach_boxes, compute_box_id
from misift.schema.boxes import compute_areas, compute_intersections
from misift.schema.samples import REGION_COLUMNS

MAX_PROBED_IMAGES, MIN_PROBE_COUNT, MAX_PROBES_PER_IMAGE, ATTEMPTS = 600, 600, 8, 200
MAX_COVERED_FRACTION = 0.1  # of the probe, and of any box


def sample_background(dataset: Dataset) -> Dataset:
    """Regions as large as their image's boxes. They are seeded by its content, so that embeddings are reused."""
    samples = dataset.samples[dataset.samples["box_index"].notna()]
    groups = sorted(samples.groupby("image_content_id").groups.items())[:MAX_PROBED_IMAGES]
    count = min(MAX_PROBES_PER_IMAGE, -(-MIN_PROBE_COUNT // max(1, len(groups))))
    rows, probes = [], [np.zeros((0, 4))]
    for content_id, indices in sorted(groups, key=lambda group: group[1][0]):
        rng, regions = (
            np.random.default_rng(int(content_id[:16], 16)),
            samples.loc[indices, REGION_COLUMNS].to_numpy().clip(0, 1),
        )
        if not len(regions := regions[compute_areas(regions) > 0]):
            continue
        sizes = rng.choice(regions[:, 2:] - regions[:, :2], ATTEMPTS)
        candidates = np.hstack([corners := rng.random((ATTEMPTS, 2)) * (1 - sizes), corners + sizes])
        limits = MAX_COVERED_FRACTION * np.minimum(compute_areas(candidates)[:, None], compute_areas(regions))
        probes.append(candidates[(compute_intersections(candidates, regions) <= limits).all(axis=1)][:count])
        rows += [indices[0]] * len(probes[-1])
    table = samples.loc[rows].reset_index(drop=True)
    table[REGION_COLUMNS] = regions = np.concatenate(probes)
    table["content_id"] = list(map(compute_box_id, table["image_content_id"], regions, strict=True))
    return Dataset(table, attach_boxes(table, dataset.get_stored().content.select(np.array(rows, int))), dataset.layout)
