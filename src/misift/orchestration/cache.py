"""The cache of tasks whose result is a directory.

A result directory is renamed into place once it is complete, and no lock is held, so a killed run blocks nothing.
"""

import errno
import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate

from prefect import Task
from prefect.cache_policies import CachePolicy
from prefect.context import TaskRunContext
from prefect.settings import get_current_settings
from prefect.transactions import get_transaction

from misift.orchestration.fingerprints import fingerprint_value, hash_code
from misift.system.environment import get_cache_directory
from misift.system.files import create_staging_directory, fsync_tree, report_write_errors
from misift.system.hashing import hash_values, write_fingerprint

RECORD_FILE = "prefect-result.json"


def get_result_root() -> Path:
    return get_cache_directory() / "tasks"


@dataclass(frozen=True)
class CachedResult:
    key: str  # relative, so that the cache can be moved

    @property
    def directory(self) -> Path:
        return get_result_root() / self.key


def mark_used(directories: Iterable[Path]) -> None:
    """Postpone the eviction of those `directories` that are results in the cache."""
    for directory in directories:
        with suppress(OSError):  # it does not exist yet, or belongs to another user
            if directory.is_relative_to(get_result_root()):
                os.utime(directory)


@dataclass
class ContentPolicy(CachePolicy):
    """Keys a task by the content of its inputs and by all code that its module imports.

    Prefect's INPUTS policy hashes a path and not its content, and TASK_SOURCE omits the functions that a task calls.
    """

    exclude: tuple[str, ...] = ()  # inputs whose content another input already identifies
    group_by: tuple[str, ...] = ()  # inputs that select the results' parent directory

    def locate_group(self, task: Task, inputs: dict[str, Any]) -> Path:
        fingerprints = [fingerprint_value(inputs[name]) for name in self.group_by]
        digest = hash_values(hash_code(task.fn.__module__), fingerprints)
        return get_result_root() / task.fn.__name__ / digest[:24]

    def compute_key(
        self, task_ctx: TaskRunContext, inputs: dict[str, Any], flow_parameters: dict[str, Any], **kwargs: Any
    ) -> str | None:
        """The absolute path of Prefect's record. It is inside the result directory, so neither outlives the other."""
        if not is_caching_enabled():
            return None
        keyed_inputs = {name: value for name, value in sorted(inputs.items()) if name not in self.exclude}
        directory = self.locate_group(task_ctx.task, inputs) / hash_values(fingerprint_value(keyed_inputs))[:32]
        mark_used([directory])
        record_path = directory / RECORD_FILE
        if record_path.exists() and not record_path.read_bytes().endswith(b"}"):
            record_path.unlink(missing_ok=True)  # truncated by a crash or a full disk
        return str(record_path)


def is_caching_enabled() -> bool:
    settings = get_current_settings().tasks
    return not (settings.disable_caching or settings.refresh_cache)


def list_cached_files(task: Task, name: str, **inputs: Any) -> list[Path]:
    """The file `name` of each earlier result of `task` in the group of `inputs`."""
    if not isinstance(task.cache_policy, ContentPolicy) or not is_caching_enabled():
        return []
    return sorted(task.cache_policy.locate_group(task, inputs).glob(f"[!.]*/{name}"))


def _select_result() -> CachedResult:
    """The running task's result: at its cache key or, if caching is disabled, in a new directory."""
    transaction = get_transaction()
    if transaction and transaction.key and transaction.key.endswith(RECORD_FILE):
        return CachedResult(str(Path(transaction.key).parent.relative_to(get_result_root())))
    return CachedResult(f"uncached/results/{uuid.uuid4().hex}")


def write_result[**Arguments](
    write: Callable[Concatenate[Path, Arguments], object], /, *arguments: Arguments.args, **keywords: Arguments.kwargs
) -> CachedResult:
    """Inside a task with a `ContentPolicy`: fill its result directory by calling `write(directory, *arguments)`."""
    result = _select_result()
    if result.directory.exists():
        return result
    with report_write_errors(get_result_root()), create_staging_directory(result.directory.parent) as parent:
        staging_path = parent / "result"
        staging_path.mkdir()
        write(staging_path, *arguments, **keywords)
        write_fingerprint(staging_path)
        fsync_tree(staging_path)
        try:
            staging_path.rename(result.directory)
        except OSError as error:  # another process may have written the same result first
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
    return result
