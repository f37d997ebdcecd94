"""Atomic writes, and validation of output paths."""

import fcntl
import json
import os
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from misift.errors import InputError
from misift.system.hashing import hash_values

STAGING_PREFIX = ".misift-partial-"
STAGING_EXPIRY_SECONDS = 7 * 24 * 3600
SYSTEM_FILE_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n", "utf-8", newline="\n")


def fsync_tree(root: Path, *, recursive: bool = True) -> None:
    descendants = list(root.rglob("*")) if recursive else []
    for path in (*descendants, root):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def lock_directory(directory: Path, operation: int = fcntl.LOCK_EX) -> Iterator[None]:
    """An advisory lock that needs no file, and ends with its process."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """A hidden directory in `parent` that exists during the block. Those of killed processes are removed first."""
    parent.mkdir(parents=True, exist_ok=True)
    host_prefix = f"{STAGING_PREFIX}{hash_values(socket.gethostname())[:8]}-"
    for lock_path in parent.glob(f"{STAGING_PREFIX}*.lock"):
        with suppress(Timeout, OSError):  # its process is alive, has just finished, or belongs to another user
            # File locks can be node-local, so a free lock proves nothing about another host's process.
            is_from_this_host = lock_path.name.startswith(host_prefix)
            if is_from_this_host or time.time() - lock_path.stat().st_mtime > STAGING_EXPIRY_SECONDS:
                with FileLock(lock_path, timeout=0):
                    shutil.rmtree(lock_path.with_suffix(""), ignore_errors=True)
                lock_path.unlink(missing_ok=True)
    directory = parent / f"{host_prefix}{uuid.uuid4().hex}"
    try:
        with FileLock(directory.with_suffix(".lock")):
            directory.mkdir()
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        directory.with_suffix(".lock").unlink(missing_ok=True)


@contextmanager
def report_write_errors(target: Path) -> Iterator[None]:
    """Name `target` in an error that names no file, or only a staging path, as the errors of a full disk do."""
    try:
        yield
    except OSError as error:
        is_named = error.filename is not None and STAGING_PREFIX not in str(error.filename)
        if is_named or str(error).startswith("cannot "):
            raise
        raise OSError(f"cannot write {target}: {error.strerror or error}") from error


@contextmanager
def write_atomically(target: Path, before_commit: Callable[[], object] = lambda: None) -> Iterator[Path]:
    """Yield a staging path for a file or directory, which is flushed to disk and then renamed to `target`.

    An existing directory may be a mount point or a shell's working directory, so its entries are renamed instead.
    """
    target_is_directory = target.is_dir()
    parent = target if target_is_directory else target.parent
    with report_write_errors(target), create_staging_directory(parent) as directory:
        staging_path = directory / (target.name or "new")
        yield staging_path
        fsync_tree(staging_path)
        before_commit()
        entries = sorted(staging_path.iterdir()) if target_is_directory else [staging_path]
        for entry in entries:
            entry.replace(parent / entry.name)
        fsync_tree(parent, recursive=False)


@contextmanager
def write_new_directory(target: Path) -> Iterator[Path]:
    """Yield a staging directory whose files appear in `target`. Of two concurrent writers, the later is refused."""
    require_empty_directory(target)
    with ExitStack() as locks:

        def claim_target() -> None:
            locks.enter_context(lock_directory(target.resolve().parent))
            require_empty_directory(target)

        with write_atomically(target, claim_target) as staging_path:
            staging_path.mkdir()
            yield staging_path


def replace_json(path: Path, value: Any) -> None:
    with write_atomically(path) as staging_path:
        write_json(staging_path, value)


def is_system_file(name: str) -> bool:
    """Whether a file or directory is hidden or was created by an operating system."""
    return name.startswith(".") or name.lower() in SYSTEM_FILE_NAMES


def require_outside(destination: Path | str, source: Path | str) -> None:
    """A string is a URL."""
    destination_path = destination.resolve() if isinstance(destination, Path) else Path(destination)
    source_path = source.resolve() if isinstance(source, Path) else Path(source)
    if destination_path.is_relative_to(source_path):
        raise InputError(
            f"{destination} is inside the source {source}, which misift never changes; choose another path"
        )


def require_empty_directory(directory: Path, allowed_names: Collection[str] = ()) -> None:
    """Require that `directory` is new, or holds only system files and `allowed_names`."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file; name a new or empty directory")
    paths = directory.iterdir() if directory.is_dir() else ()
    names = sorted(path.name for path in paths if path.name not in allowed_names and not is_system_file(path.name))
    if names:
        raise InputError(f"{directory} holds other files ({', '.join(names[:3])}); name a new or empty directory")
