"""Safe file names in an export, and the writing of image files."""

import posixpath
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import numpy as np

from misift.data.content import Content, FileContent
from misift.errors import InputError
from misift.formats.base import WriteRequest
from misift.formats.location import LEFT_OUT_FILE
from misift.storage.mounts import MountedPath
from misift.storage.remote import CONCURRENT_REQUESTS, get_address, is_remote
from misift.system.files import is_system_file
from misift.system.parallel import map_ahead
from misift.system.progress import track_progress

MAX_NAME_BYTES = 255


def escape_file_name(name: str) -> str:
    """One path component that cannot refer to another directory."""
    name = "".join(quote(character, safe="") if character in "/\\\0" else character for character in name)
    return name.replace(".", "%2E") if name in (".", "..") else name


def create_output_path(directory: Path, name: str) -> Path:
    """The path of the relative `name`, which cannot leave `directory`. Its parents are created."""
    (path := directory.joinpath(*map(escape_file_name, name.split("/")))).parent.mkdir(parents=True, exist_ok=True)
    return path


def write_text(directory: Path, name: str, text: str) -> None:
    create_output_path(directory, name).write_bytes(text.encode())


def is_usable_name(name: str) -> bool:
    """Whether a file or directory of this name can be written, and is read again."""
    is_reserved = is_system_file(name) or name.casefold() == LEFT_OUT_FILE
    return name == escape_file_name(name) and len(name.encode()) <= MAX_NAME_BYTES and not is_reserved


def make_usable_name(name: str) -> str:
    """`name`, changed as far as `is_usable_name` needs. There is room for a number to be appended."""
    name = escape_file_name(name)
    stem, suffix = posixpath.splitext(name)
    if len(name.encode()) > MAX_NAME_BYTES - 15:
        name = stem.encode()[:200].decode(errors="ignore") + suffix[:8]
    return name if is_usable_name(name) else f"_{name}"


def list_file_addresses(files: Content) -> list[Path | str] | None:
    """Each sample's path or URL; None unless all are files of their own."""
    if not isinstance(files, FileContent):
        return None
    addresses = list(map(get_address, files.paths))
    return None if any(isinstance(address, MountedPath) for address in addresses) else addresses


def assign_paths(
    requested: Iterable[Sequence[str]], reserved: Collection[str] = (), *, match_stems: bool = False
) -> list[str]:
    """Paths from the `requested` components, numbered if taken. With `match_stems`, a.jpg and a.png collide."""
    paths = []
    used_names = {name.casefold() for name in (*reserved, LEFT_OUT_FILE)}
    numbers = Counter[PurePosixPath]()
    for parts in requested:
        original = PurePosixPath(*map(escape_file_name, parts))
        path = original
        while (name := str(path.with_suffix("") if match_stems else path).casefold()) in used_names:
            numbers[original] += 1
            path = original.with_stem(f"{original.stem}_{numbers[original] + 1}")
        used_names.add(name)
        paths.append(str(path))
    return paths


def write_image_files(request: WriteRequest, rows: np.ndarray, paths: Sequence[str]) -> None:
    """Copy or link the images of the annotations `rows` to `paths`, as `request.transfer` says."""

    def write_file(job: tuple[str, object]) -> None:
        name, source = job
        target = request.directory / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, Path):
            target.symlink_to(source.resolve())
        elif isinstance(source, bytes):
            target.write_bytes(source)
        else:
            raise InputError(f"the image for {name} can no longer be read; run misift clean again")

    if request.transfer == "none":
        return
    files = request.dataset.files.select(rows)
    sources = files.paths if request.transfer == "link" and isinstance(files, FileContent) else files.iter_items()
    jobs = zip(track_progress(paths, "Writing images"), sources, strict=True)
    if is_remote(request.directory):
        deque(map_ahead(write_file, jobs, CONCURRENT_REQUESTS), maxlen=0)
    else:
        for job in jobs:
            write_file(job)
