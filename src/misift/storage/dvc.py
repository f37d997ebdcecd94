"""Files in a DVC repository."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from misift.system.environment import get_cache_directory
from misift.system.files import create_staging_directory


def create_checkout_directory() -> AbstractContextManager[Path]:
    return create_staging_directory(get_cache_directory() / "sources")


def find_repository(path: Path) -> Path | None:
    return next((parent for parent in path.parents if (parent / ".dvc").is_dir()), None)


def download_tree(filesystem: Any, remote_path: str, target: Path) -> None:
    """Copy a file or directory from a DVC file system. Its `get` method would expand `remote_path` as a glob."""
    remote_path = f"/{remote_path}"
    is_directory = filesystem.info(remote_path)["type"] == "directory"
    for name in filesystem.find(remote_path) if is_directory else [remote_path]:
        file = target / Path("/", name).relative_to(remote_path)
        file.parent.mkdir(parents=True, exist_ok=True)
        filesystem.get_file(name, str(file))
