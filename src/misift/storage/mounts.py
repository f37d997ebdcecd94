"""Files that are not on the local disk, as `Path` objects, so that readers and writers need not know where they are."""

import errno
import io
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, Self


@dataclass(frozen=True)
class Entry:
    size: int
    version: str | None = None  # changes whenever the content does; None if reading is as cheap as checking
    modified: float = 0.0


class Mount:
    """A tree of files under the name `root`, such as an archive or a prefix in an object store."""

    is_remote = False

    def __init__(self, root: str) -> None:
        self.root = root

    def list_entries(self) -> dict[str, Entry]:
        """By relative name. A mount of a single file has the name "."."""
        raise NotImplementedError

    def read(self, name: str) -> bytes:
        raise NotImplementedError

    def open(self, name: str, mode: str, buffering: int) -> IO[bytes]:
        return io.BytesIO(self.read(name))

    def write(self, name: str, data: bytes) -> None:
        raise NotImplementedError

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return self.list_entries()

    @cached_property
    def directories(self) -> dict[str, set[str]]:
        children = defaultdict(set)
        for name in self.entries:
            while name != ".":
                parent, _, child = name.rpartition("/")
                children[name := parent or "."].add(child)
        return dict(children)

    @cached_property
    def path(self) -> MountedPath:
        return MountedPath("/", self.root.replace("://", ":/"), mount=self)


class MountedPath(Path):
    """The part of `Path` that readers and writers use. Libraries must be given `open()`, and not the path."""

    def __init__(self, *segments: Any, mount: Mount) -> None:
        super().__init__(*segments)
        self.mount = mount

    def with_segments(self, *segments: Any) -> Self:
        return type(self)(*segments, mount=self.mount)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(MountedPath, mount=self.mount), (str(self),)

    def __format__(self, specification: str) -> str:
        return os.path.normpath(self).replace(":/", "://", 1).removeprefix("/") if self.mount.is_remote else str(self)

    @property
    def member(self) -> str:
        """The name relative to the mount."""
        name = os.path.normpath(self)
        prefix = f"{self.mount.path!s}/"
        return name.removeprefix(prefix) if name.startswith(prefix) else os.path.relpath(name, prefix)

    def open(self, mode: str = "rb", buffering: int = -1, *arguments: Any, **options: Any) -> Any:
        return self.mount.open(self.member, mode, buffering)

    def read_bytes(self) -> bytes:
        return self.mount.read(self.member)

    def write_bytes(self, data: Any) -> int:
        self.mount.write(self.member, data)
        return len(data)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if (entry := self.mount.entries.get(self.member)) is None:
            raise FileNotFoundError(errno.ENOENT, "file not found", f"{self}")
        return os.stat_result((stat.S_IFREG, 0, 0, 1, 0, 0, entry.size, *[entry.modified] * 3))

    lstat = stat

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self.member in self.mount.entries

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self.member in self.mount.directories

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator[Self]:  # type: ignore[override]
        return (self / name for name in self.mount.directories.get(self.member, ()))

    def resolve(self, strict: bool = False) -> Self:
        return self.with_segments(os.path.normpath(self))

    def mkdir(self, *arguments: Any, **options: Any) -> None:
        """Directories exist only through their files."""
