"""Groups of exact and of near copies among a dataset's images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from misift.data.content import Content
from misift.data.stages import Copies, Embeddings
from misift.duplicates.candidates import list_candidate_pairs
from misift.duplicates.verification import ImageFeatures, score_pairs
from misift.encoders.shards import read_binary_column
from misift.imaging.decoding import DecodeError, decode_image
from misift.imaging.measurements import SIGNATURE_SIDE
from misift.system.memmap import gather_rows
from misift.system.parallel import map_in_threads, split_range

# The minimum score rises with the number of aligned look-alikes per image: solar cells, or bursts of one shelf.
LOOKALIKE_RATES = (0.01, 0.04, 0.2)
MIN_SCORES = (2.0, 2.75, 3.0)
LOOKALIKE_SCORES = (0.5, 2.0)
PRIOR_IMAGES = 100  # a few pairs say little about a small dataset
DISTINCTION_BONUS = 0.3  # for a pair that scores well above every rejected pair of its two images


class PairScores:
    """Scores pairs of images on demand. `known` and `new` hold scores by a digest of the two content ids."""

    def __init__(self, features: ImageFeatures, content_ids: pd.Series, known: pd.Series) -> None:
        self.features = features
        self.known = known
        self.new: dict[int, float] = {}
        self.digests = np.array([int(content_id[:16], 16) for content_id in content_ids], np.uint64)

    def compute(self, pairs: np.ndarray) -> np.ndarray:
        pairs = np.sort(pairs, axis=1)
        keys = self.digests[pairs[:, 0]] ^ (self.digests[pairs[:, 1]] * np.uint64(3))
        scores = self.known.reindex(keys).to_numpy(copy=True)
        pending = np.flatnonzero(np.isnan(scores))

        def score_block(block: slice) -> None:
            scores[pending[block]] = score_pairs(self.features, pairs[pending[block]])

        map_in_threads(score_block, split_range(len(pending), 512))
        self.new |= dict(zip(keys[pending].tolist(), scores[pending].tolist(), strict=True))
        return scores


def group_copies(embeddings: Embeddings, content: Content, score_paths: Sequence[Path]) -> tuple[Copies, pd.DataFrame]:
    """The copies among the rows of `embeddings`, and the pair scores that the files `score_paths` lack."""
    measurements = embeddings.measurements
    assert measurements is not None
    identities = measurements["pixel_id"].fillna(measurements["content_id"]).where(embeddings.is_readable)
    # One node per distinct image, in an order that does not depend on the rows'.
    nodes = identities.iloc[np.argsort(measurements["content_id"], kind="stable")].dropna().drop_duplicates()
    content_ids = measurements["content_id"][nodes.index]
    features = ImageFeatures(
        read_binary_column(embeddings.shards, content_ids, "signature").stack(SIGNATURE_SIDE**2),
        read_binary_column(embeddings.shards, content_ids, "keypoints"),
        read_binary_column(embeddings.shards, content_ids, "detail"),
    )
    known_scores = pd.concat([_build_pair_table({}), *map(pd.read_parquet, score_paths)]).drop_duplicates("key")
    scorer = PairScores(features, content_ids, known_scores.set_index("key")["score"])
    pairs = list_candidate_pairs(gather_rows((embeddings.values, nodes.index.to_numpy())), features)
    scores = scorer.compute(pairs)
    is_copy, min_score = _select_copies(pairs, scores, len(nodes))
    centers = _group_around_centers(pairs[is_copy], len(nodes), lambda pairs: scorer.compute(pairs) > min_score)
    links = centers[pairs[is_copy]]

    node_indices = pd.Index(nodes).get_indexer(identities)
    singleton_groups = -1 - np.arange(len(measurements))
    near_groups = pd.Series(np.where(node_indices >= 0, np.append(centers, 0)[node_indices], singleton_groups))
    exact_ids = _identify_reduced(identities, near_groups, measurements, content)
    exact_groups = pd.Series(np.where(exact_ids.notna(), pd.factorize(exact_ids)[0], singleton_groups))
    is_repeated = exact_ids.duplicated(keep=False) & exact_ids.notna()
    correlations = -np.expm1(-_find_best_scores(pairs, scores, len(nodes)))
    row_scores = pd.Series(np.where(is_repeated, 1, np.append(correlations, np.nan)[node_indices]))
    copies = Copies(exact_groups, near_groups, row_scores, links[links[:, 0] != links[:, 1]])
    return copies, _build_pair_table(scorer.new)


def _build_pair_table(scores: dict[int, float]) -> pd.DataFrame:
    return pd.DataFrame({"key": np.array(list(scores), np.uint64), "score": np.array(list(scores.values()), float)})


def _find_best_scores(pairs: np.ndarray, scores: np.ndarray, node_count: int) -> np.ndarray:
    best_scores = np.zeros(node_count)
    np.maximum.at(best_scores, pairs.ravel(), scores.repeat(2))
    return best_scores


def _select_copies(pairs: np.ndarray, scores: np.ndarray, node_count: int) -> tuple[np.ndarray, float]:
    """The mask of the pairs that are copies, and the minimum score fitted to this dataset."""
    lookalike_count = ((scores > LOOKALIKE_SCORES[0]) & (scores < LOOKALIKE_SCORES[1])).sum()
    lookalike_rate = lookalike_count / (node_count + PRIOR_IMAGES)
    min_score = float(np.interp(lookalike_rate, LOOKALIKE_RATES, MIN_SCORES))
    is_rejected = scores <= min_score - DISTINCTION_BONUS
    best_rejected_scores = _find_best_scores(pairs[is_rejected], scores[is_rejected], node_count)
    margins = (scores - best_rejected_scores[pairs].max(axis=1)).clip(0, 1)
    is_copy = scores + DISTINCTION_BONUS * margins > min_score
    return is_copy, min_score


def _group_around_centers(edges: np.ndarray, node_count: int, verify: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Each node's center. Every member is a verified copy of the center itself, so that links form no chains."""
    adjacent: defaultdict[int, set[int]] = defaultdict(set)
    for first, second in edges.tolist():
        adjacent[first].add(second)
        adjacent[second].add(first)
    centers = np.arange(node_count)
    assigned: set[int] = set()
    for center in sorted(adjacent, key=lambda node: (-len(adjacent[node]), node)):
        if center in assigned:
            continue
        members = adjacent[center] - assigned
        visited = {center}
        assigned.add(center)
        while members:
            centers[list(members)] = center
            assigned |= members
            frontier = sorted({other for member in members for other in adjacent[member]} - assigned - visited)
            visited.update(frontier)
            pairs = np.array([(center, node) for node in frontier], int).reshape(-1, 2)
            members = set(pairs[verify(pairs), 1].tolist()) if frontier else set()
    return centers


def _identify_reduced(
    identities: pd.Series, near_groups: pd.Series, measurements: pd.DataFrame, content: Content
) -> pd.Series:
    """Large JPEGs were decoded at a reduced size. Decode those in full that have a near copy of equal size."""
    group_keys = [near_groups, measurements["width"], measurements["height"]]
    has_near_copy = identities.groupby(group_keys).transform("nunique") > 1
    indices = np.flatnonzero(has_near_copy & measurements["pixel_id"].isna())
    identities = identities.copy()
    for index, item in zip(indices, content.select(indices).iter_items(), strict=True):
        with suppress(DecodeError):
            identities.iloc[index] = decode_image(item).pixel_id
    return identities
