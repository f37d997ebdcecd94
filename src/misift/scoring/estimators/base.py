"""The interface of a base estimator, and the linear algebra that several share."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg

from misift.scoring.candidates import Candidates
from misift.scoring.reference_set import NeighborGraph, ReferenceSet
from misift.system.parallel import map_in_threads, split_range


@dataclass(frozen=True)
class EstimatorInputs:
    reference_set: ReferenceSet
    graph: NeighborGraph
    candidates: Candidates
    points: np.ndarray  # float32 (rows, dimensions), centered, with a mean squared norm of 1
    whitened: np.ndarray  # the same, whitened by the within-class covariance
    sample_indices: np.ndarray  # a random sample of the reference rows
    k: int


class Predictor(Protocol):
    def __call__(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill the float32 array `out` (outputs, rows, slots) with the leave-one-out logits of `rows`."""


class Estimator(Protocol):
    @property
    def prior_weights(self) -> tuple[float, ...]:
        """The prior mean of the ensemble weight of each of its outputs."""

    def fit(self, soft_labels: np.ndarray) -> Predictor:
        """`soft_labels` is (reference rows, slots)."""


def whiten_rows(rows: np.ndarray, covariance: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Map `rows` into `out`, which may be the same array, so that `covariance` becomes the identity."""
    cholesky_factor = linalg.cholesky(covariance)
    inverse = linalg.lapack.dtrtri(cholesky_factor)[0].astype(np.float32)

    def transform_block(block: slice) -> None:
        for columns in reversed(split_range(len(inverse), 192)):  # the inverse is triangular, which halves the work
            out[block, columns] = rows[block, : columns.stop] @ inverse[: columns.stop, columns]

    map_in_threads(transform_block, split_range(len(rows), 1024))
    return out
