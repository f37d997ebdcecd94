"""Find copies among the images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from misift.data.dataset import Content
from misift.encoders.shards import Embeddings
from misift.orchestration.cache import CachedResult, ContentPolicy, write_result
from misift.orchestration.engine import task

GROUPS_FILE, PAIRS_FILE = "groups.parquet", "pairs.parquet"
POLICY = ContentPolicy(exclude=("shards", "content", "scored"))


@task(cache_policy=POLICY, retries=2)
def find_copies(
    embeddings: np.ndarray, metadata: pd.DataFrame, shards: Sequence[Path], content: Content, scored: Sequence[Path]
) -> CachedResult:
    from misift.duplicates.groups import group_copies

    def write_tables(directory: Path) -> None:
        groups, pairs = group_copies(Embeddings(embeddings, metadata, shards), content, scored)
        groups.to_parquet(directory / GROUPS_FILE)
        pairs.to_parquet(directory / PAIRS_FILE)

    return write_result(write_tables)


def list_scored_pairs() -> list[Path]:
    """The pair scores of earlier runs of this code."""
    return POLICY.list_files(find_copies.function, {}, PAIRS_FILE)
