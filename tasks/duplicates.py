"""Find copies among the images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from prefect import task

from misift.data.content import Content
from misift.data.stages import Copies, Embeddings
from misift.orchestration.cache import CachedResult, list_cached_files, write_result
from misift.orchestration.options import RETRY_DOWNLOADS, cache_by_content

GROUPS_FILE = "groups.parquet"
LINKS_FILE = "links.npy"
PAIRS_FILE = "pairs.parquet"


@task(**cache_by_content(exclude=("shards", "content", "stored_pairs")), **RETRY_DOWNLOADS)
def find_copies(
    values: np.ndarray,
    measurements: pd.DataFrame,
    shards: Sequence[Path],
    content: Content,
    stored_pairs: Sequence[Path],
) -> CachedResult:
    """Pairs that an earlier run scored, or that the files `stored_pairs` hold, are not compared again."""
    from misift.duplicates.groups import group_copies

    def write_copies(directory: Path) -> None:
        score_paths = [*stored_pairs, *list_cached_files(find_copies, PAIRS_FILE)]
        copies, pairs = group_copies(Embeddings(values, measurements, shards), content, score_paths)
        groups = pd.DataFrame({"exact": copies.exact_groups, "near": copies.near_groups, "score": copies.scores})
        groups.to_parquet(directory / GROUPS_FILE)
        np.save(directory / LINKS_FILE, copies.links)
        pairs.to_parquet(directory / PAIRS_FILE)

    return write_result(write_copies)


def read_copies(result: CachedResult) -> Copies:
    groups = pd.read_parquet(result.directory / GROUPS_FILE)
    return Copies(groups["exact"], groups["near"], groups["score"], np.load(result.directory / LINKS_FILE))
