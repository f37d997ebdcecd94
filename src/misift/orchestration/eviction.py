"""The cache's size limit. A result's modification time is the time of its last use."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from misift.errors import InputError
from misift.orchestration.cache import get_result_root
from misift.system.files import create_staging_directory, lock_directory

DEFAULT_LIMIT_GIGABYTES = 20


def get_cache_limit() -> float:
    """In bytes."""
    text = os.environ.get("MISIFT_CACHE_LIMIT_GB") or str(DEFAULT_LIMIT_GIGABYTES)
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"MISIFT_CACHE_LIMIT_GB must be a number of gigabytes, such as 0.5 (found: {text!r})")
    return float(text) * 1e9


@contextmanager
def use_cache() -> Iterator[None]:
    """Protect all results during the block. The last process to leave evicts, so that none loses a result in use."""
    limit = get_cache_limit()
    root = get_result_root()
    root.mkdir(parents=True, exist_ok=True)
    with lock_directory(root, fcntl.LOCK_SH):
        yield
    with suppress(BlockingIOError, PermissionError), lock_directory(root, fcntl.LOCK_EX | fcntl.LOCK_NB):
        evict_results(root, limit)


def evict_results(root: Path, limit: float) -> None:
    """Delete the least recently used results beyond `limit` bytes. Saved sources are not results, and stay."""
    total_bytes = 0
    for directory in sorted(root.glob("[!.]*/*/[!.]*"), key=lambda path: -path.stat().st_mtime_ns):
        total_bytes += sum(entry.stat().st_size for entry in os.scandir(directory))
        if total_bytes > limit:
            with create_staging_directory(root) as trash:  # a partly deleted result must never be found
                shutil.move(directory, trash)
