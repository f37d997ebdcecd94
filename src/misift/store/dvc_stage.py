"""A store as the output of a DVC stage: restoring its history, naming versions, and the stage's metrics."""

from itertools import count
from pathlib import Path
from typing import Any

from misift.data.dataset import Dataset
from misift.errors import DownloadError, InputError
from misift.results.export import ExportCounts
from misift.storage.dvc import download_tree, find_repository
from misift.store.diff import hash_delivery
from misift.store.repository import INDEX_FILE, Store, validate_store_path
from misift.system.files import write_atomically

EMPTY_STORE_FILE_COUNT = 2  # store.json and .lock


def restore_history(path: Path) -> None:
    """Fetch the store that dvc.lock records if it is absent: `dvc repro --pull` does not pull a stage's outputs."""
    root = find_repository(path)
    if root is None:
        return
    from dvc.api import DVCFileSystem
    from dvc.repo import Repo

    with Repo(str(root)) as repository:
        outputs = [output for output in repository.index.outs if Path(output.fspath) == path]
    recorded_count = (outputs[0].meta.nfiles or 0) if outputs else 0
    present_count = sum(file.is_file() for file in path.rglob("*"))
    if recorded_count <= max(EMPTY_STORE_FILE_COUNT, present_count):
        return
    remedy = "run dvc pull, or delete the stage from dvc.lock to go on without that history"
    if (path / INDEX_FILE).exists():
        raise InputError(f"{path} lacks files of the history that dvc.lock records; {remedy}")
    validate_store_path(path)
    try:
        if path.exists():
            path.rmdir()  # so that the store appears in one rename
        with write_atomically(path) as staging_path:
            download_tree(DVCFileSystem(str(root)), path.relative_to(root).as_posix(), staging_path)
            Store.open(staging_path)
    except Exception as error:  # each kind of DVC remote raises its own exception types
        raise DownloadError(
            f"cannot fetch {path}, which dvc.lock records ({type(error).__name__}: {error}); {remedy}"
        ) from error


def select_version_name(store: Store, delivery: Dataset, append: bool) -> str:
    """The current version with this content, or a new name. A return to an earlier snapshot is a new version."""
    digest = hash_delivery(delivery.annotations, append)
    for entry in store.versions:
        is_current = append or store.head in (entry["name"], None if entry["accepted"] else entry["previous"])
        if (is_current or "withdrawn" in entry) and entry["digest"] == digest:
            return entry["name"]
    names = (f"v{number}" for number in count(len(store.versions) + 1))
    return next(name for name in names if not store.find_version(name))


def build_metrics(store: Store, summary: dict[str, Any] | None, counts: ExportCounts | None) -> dict[str, Any]:
    metrics: dict[str, Any] = {"status": "empty", "cleaned_version": store.head or "none"}
    if summary:
        metrics |= {
            "status": "accepted" if summary["gate"]["accepted"] else "rejected",
            **{key: summary[key] for key in ("version", "samples", "flagged", "noise_rate", "new_noise_rate")},
            "reasons": "; ".join(summary["gate"]["reasons"]),
            **{key: value for key, value in summary["diff"].items() if isinstance(value, int)},
        }
    if counts:
        metrics["cleaned"] = {"kept": counts.kept, "relabelled": counts.relabelled, "left_out": counts.left_out}
    return metrics
