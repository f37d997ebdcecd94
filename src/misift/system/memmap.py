"""Arrays that may not fit in memory."""

import math
import tempfile

import numpy as np
from numpy.typing import DTypeLike

from misift.system.parallel import split_range

MAX_IN_MEMORY_BYTES = 2**30


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros. Above `MAX_IN_MEMORY_BYTES` the array is memory-mapped from an anonymous temporary file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MAX_IN_MEMORY_BYTES:
        return np.zeros(shape, dtype)
    try:
        with tempfile.TemporaryFile() as file:
            # A sparse file would raise SIGBUS later if the disk is full, so every block is written now.
            file.writelines(bytes(block.stop - block.start) for block in split_range(size, 2**24))
            file.flush()
            return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
    except OSError as error:
        raise OSError(
            f"cannot allocate {size / 1e9:.1f} GB in {tempfile.gettempdir()} ({error.strerror}); "
            "set TMPDIR to a disk with free space"
        ) from error


def gather_rows(*selections: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The concatenation of `array[indices]` for each (array, indices), in an array from `allocate_array`."""
    row_count = sum(len(indices) for _, indices in selections)
    arrays = [array for array, _ in selections]
    result = allocate_array((row_count, *arrays[0].shape[1:]), np.result_type(*arrays))
    remainder = result
    for array, indices in selections:
        for block in split_range(len(indices)):
            remainder[block] = array[indices[block]]
        remainder = remainder[len(indices) :]
    return result
