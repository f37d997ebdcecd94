"""A source's files, listed once for all readers, and safe file names for writers."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import numpy as np

from misift.config import Source
from misift.data.dataset import Dataset, FileContent
from misift.errors import InputError
from misift.imaging.decoding import is_image_file
from misift.storage.archives import is_archive, open_archive
from misift.storage.mounts import MountedPath
from misift.storage.remote import CONCURRENT_REQUESTS, get_address, is_remote, open_path
from misift.system.files import is_system_file
from misift.system.parallel import map_ahead
from misift.system.progress import track_progress

LEFT_OUT_FILE = "left_out.csv"  # written beside an export
READY_FILE = "_READY"  # marks a version in an inbox as complete


def walk_files(directory: Path, skipped: Counter[str], ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below `directory`, following symbolic links. System files are counted in `skipped`."""
    if (resolved := directory.resolve()) in ancestors:
        skipped["circular links"] += 1
        return
    for entry in sorted(directory.iterdir()):
        if is_system_file(entry.name):
            skipped["hidden or system files and folders"] += 1
        elif entry.is_dir():
            yield from walk_files(entry, skipped, (*ancestors, resolved))
        else:
            yield entry


@dataclass(frozen=True)
class Location:
    source: Source
    path: Path  # absolute; it may lie in an archive or an object store
    skipped: Counter[str]

    @classmethod
    def open(cls, source: Source) -> Location:
        path, skipped = open_path(source.path).absolute(), Counter[str]()
        if not path.exists():
            raise InputError(f"{source.path} does not exist")
        return cls(source, open_archive(path, skipped) if path.is_file() and is_archive(path) else path, skipped)

    def open_directory(self, directory: Path) -> Location:
        """The directory around a source that is one file."""
        return replace(self, path=open_path(get_address(directory)))

    @cached_property
    def root(self) -> Path:
        """The source if it is a directory, else its parent."""
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        return [file for file in walk_files(self.root, self.skipped) if file.name not in (LEFT_OUT_FILE, READY_FILE)]

    @cached_property
    def images(self) -> list[Path]:
        return list(filter(is_image_file, self.files)) if self.path.is_dir() else []

    def list_top_level(self, suffixes: Collection[str]) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes and file.parent == self.root]


def escape_file_name(name: str) -> str:
    """One path component that cannot refer to another directory."""
    name = "".join(quote(character, safe="") if character in "/\\\0" else character for character in name)
    return name.replace(".", "%2E") if name in (".", "..") else name


def create_output_path(directory: Path, name: str) -> Path:
    """The path of the relative `name`, which cannot leave `directory`. Its parents are created."""
    (path := directory.joinpath(*map(escape_file_name, name.split("/")))).parent.mkdir(parents=True, exist_ok=True)
    return path


def list_file_addresses(dataset: Dataset) -> list[Path | str] | None:
    """Each sample's path or URL; None unless all are files of their own."""
    if not isinstance(dataset.content, FileContent):
        return None
    addresses = list(map(get_address, dataset.content.paths))
    return None if any(isinstance(address, MountedPath) for address in addresses) else addresses


def write_image_files(
    dataset: Dataset,
    indices: np.ndarray,
    requested: Sequence[Sequence[str]],
    directory: Path,
    reserved: Collection[str] = (),
    *,
    match_stems: bool = False,
) -> list[PurePosixPath]:
    """Write each sample under its `requested` path components, numbered if that name is taken. Returns the paths.

    `dataset.layout["transfer"]` may ask for links, or for no files. With `match_stems`, a.jpg and a.png collide.
    """
    paths, used_names, numbers = [], {name.casefold() for name in (*reserved, LEFT_OUT_FILE)}, Counter[PurePosixPath]()
    for parts in requested:
        path = original = PurePosixPath(*map(escape_file_name, parts))
        while (name := str(path.with_suffix("") if match_stems else path).casefold()) in used_names:
            numbers[original] += 1
            path = original.with_stem(f"{original.stem}_{numbers[original] + 1}")
        used_names.add(name)
        paths.append(path)
    if (transfer := dataset.layout.get("transfer")) == "none":
        return paths

    def write_file(job: tuple[PurePosixPath, object]) -> None:
        (target := directory / job[0]).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(job[1], Path):
            target.symlink_to(job[1].resolve())
        elif isinstance(job[1], bytes):
            target.write_bytes(job[1])
        else:
            raise InputError(f"the image for {job[0]} can no longer be read; run misift clean again")

    content = dataset.content.select(indices)
    sources = content.paths if transfer == "link" and isinstance(content, FileContent) else content.iter_items()
    jobs = zip(track_progress(paths, "Writing images"), sources, strict=True)
    deque(map_ahead(write_file, jobs, CONCURRENT_REQUESTS) if is_remote(directory) else map(write_file, jobs), 0)
    return paths
