"""Validation of embedding matrices."""

from typing import Any

import numpy as np

from misift.errors import InputError


def parse_embeddings(values: Any, sample_count: int | None = None) -> np.ndarray:
    """A finite float32 or float64 matrix (samples, dimensions). A vector is taken as one dimension."""
    try:
        embeddings = np.asarray(values)
        if embeddings.dtype.kind in "cSU":
            raise TypeError(f"found {embeddings.dtype}")
        dtype = np.float32 if embeddings.dtype in (np.float16, np.float32) else np.float64
        embeddings = embeddings.astype(dtype, copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"embeddings must be real numbers, equally many for each sample ({error})") from error
    embeddings = embeddings[:, None] if embeddings.ndim == 1 else embeddings
    if embeddings.ndim != 2 or not embeddings.size:
        raise InputError(f"embeddings must be a non-empty (samples, dimensions) matrix (found: {embeddings.shape})")
    invalid_rows = np.flatnonzero(~(np.isfinite(embeddings.min(axis=1)) & np.isfinite(embeddings.max(axis=1))))
    if len(invalid_rows):
        raise InputError(
            f"embeddings hold NaN or infinite values in {len(invalid_rows):,} rows, first in row {invalid_rows[0]}"
        )
    if sample_count not in (None, len(embeddings)):
        raise InputError(f"lengths differ: {len(embeddings):,} embeddings and {sample_count:,} labels")
    return embeddings
