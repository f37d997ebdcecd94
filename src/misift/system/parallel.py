"""Thread pools for work that releases the GIL: compiled kernels, BLAS, decoders and ONNX Runtime."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from functools import cache

from threadpoolctl import ThreadpoolController

BLOCK_SIZE = 8192  # rows per block of row-wise arithmetic, which bounds the size of temporary arrays


_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def get_core_count() -> int:
    return _thread_limit.get() or os.process_cpu_count() or 1


def limit_thread_count(count: int) -> AbstractContextManager[object]:
    """Make `get_core_count` return `count` in the calling thread during the block."""
    return _thread_limit.set(count)


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (numba uses SciPy's BLAS, which must be loaded before it can be limited)

    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[object]:
    """Run BLAS on the calling thread. Its own threads busy-wait after each call and compete with the thread pool."""
    return _get_blas_controller().limit(limits=1, user_api="blas")


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` on one thread per core, preserving order."""
    items = list(items)
    if len(items) == 1:
        return [function(items[0])]
    with limit_blas_threads(), ThreadPoolExecutor(get_core_count()) as pool:
        return list(pool.map(function, items))


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Apply `function` lazily and in order, with a bounded number of calls running ahead of the consumer."""
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=2 * thread_count)


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Produce the next item in another thread while the caller uses the current one. No item may be None."""
    context = copy_context()

    def produce_item() -> Item | None:
        return context.run(lambda: next(items, None))

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(produce_item)
        while (item := future.result()) is not None:
            future = pool.submit(produce_item)
            yield item


def split_range(count: int, size: int = BLOCK_SIZE) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(count)`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
