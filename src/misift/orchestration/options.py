"""Keyword arguments that several of Prefect's `task` and `flow` decorators share."""

from pathlib import Path
from typing import Any

from prefect.cache_policies import NO_CACHE

from misift.errors import DownloadError
from misift.orchestration.cache import ContentPolicy

REJECTED_STATE = "Rejected"  # the name of the failed state of a flow whose version the gate rejected
# Cache keys are absolute paths, so that the cache's location is read at each call and not at import.
LOCAL_STORAGE: dict[str, Any] = {"result_storage": Path("/"), "result_serializer": "json"}
UNCACHED: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False, **LOCAL_STORAGE}
RETRY_DOWNLOADS: dict[str, Any] = {
    "retries": 2,
    "retry_delay_seconds": [1, 4],
    "retry_condition_fn": lambda task, task_run, state: isinstance(state.data, DownloadError),
}


def cache_by_content(*, exclude: tuple[str, ...] = (), group_by: tuple[str, ...] = ()) -> dict[str, Any]:
    """For a task that returns the `CachedResult` of `write_result`."""
    return {"cache_policy": ContentPolicy(exclude=exclude, group_by=group_by), "persist_result": True, **LOCAL_STORAGE}
