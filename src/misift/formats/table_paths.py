"""The paths in a manifest: where they lead, and where an export puts their files."""

import posixpath
import unicodedata
from collections import Counter
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

from misift.config import is_url
from misift.data.content import FileContent
from misift.errors import InputError, redact_credentials
from misift.formats.base import WriteRequest
from misift.formats.location import walk_files
from misift.formats.output_files import assign_paths, list_file_addresses, make_usable_name, write_image_files
from misift.storage.archives import is_archive
from misift.storage.file_types import IMAGE_SUFFIXES
from misift.storage.remote import get_address, open_path


def parse_paths(column: pa.ChunkedArray) -> list[str]:
    return [(path or "").strip().replace("\\", "/") for path in column.cast(pa.string()).to_pylist()]


def are_stems(paths: list[str], root: Path) -> bool:
    """Whether a manifest gives names without suffixes, as ISIC's does."""
    has_suffix = any(posixpath.splitext(path)[1] or is_url(path) for path in paths[:100])
    return bool(paths) and not has_suffix and not (root / paths[0]).exists()


def complete_stems(stems: list[str], root: Path) -> list[str]:
    """Replace each stem by the one image below `root` that has it, with or without directories."""
    matches: dict[str, set[str]] = {}
    for file in walk_files(root, Counter()):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            name = file.relative_to(root).as_posix()
            for key in posixpath.splitext(name)[0], file.stem:
                matches.setdefault(key, set()).add(name)
    return [min(matches[stem]) if len(matches.get(stem, ())) == 1 else stem for stem in stems]


def _locate_file(path: str, root: Path) -> Path | str:
    """macOS decomposes the accents in file names, and people type them composed."""
    if is_url(path):
        return path
    if path.isascii():
        return root / path
    spellings = (root / name for name in (path, *(unicodedata.normalize(form, path) for form in ("NFD", "NFC"))))
    return next((file for file in spellings if file.is_file()), root / path)


def open_files(paths: list[str], root: Path) -> FileContent:
    return FileContent(np.array([_locate_file(path, root) for path in paths], object))


def require_unpacked(files: FileContent, root: Path, manifest_name: str) -> None:
    """Refuse a manifest whose images are in an archive beside it."""
    if any(isinstance(path, str) or path.is_file() for path in files.paths):
        return
    directory = open_path(get_address(root))
    if archives := sorted(filter(is_archive, directory.iterdir())):
        raise InputError(
            f"the images that {manifest_name} lists are not beside it; unpack {archives[0]}, or pack the manifest into "
            "it and name that archive as the source"
        )


def _confine_path(path: str) -> tuple[str, ...]:
    """The components of a manifest's path. One that leaves the manifest's directory moves into `images`."""
    parts = PurePosixPath(urlsplit(path).path if is_url(path) else path).parts or ("/",)
    if parts[0].startswith("/") or ".." in parts or ":" in parts[0]:
        return "images", make_usable_name(parts[-1])
    return parts


def write_listed_files(request: WriteRequest, paths: list[str], manifests: np.ndarray) -> tuple[list[str], list[str]]:
    """Write the images that the files `manifests` list under `paths`. Returns their new cells, and their new ids."""
    dataset = request.dataset
    layout = dataset.layout
    if request.transfer == "none":
        addresses = list(map(str, np.array(list_file_addresses(dataset.files), object)[request.indices]))
        return addresses, list(map(redact_credentials, addresses))
    if layout.get("stems"):  # the ids are the completed paths, unless --id-column names others
        suffixes = (posixpath.splitext(name)[1] or ".jpg" for name in dataset.annotations["id"].iloc[request.indices])
        paths = [stem + suffix for stem, suffix in zip(paths, suffixes, strict=True)]
    bases = [PurePosixPath(name if layout.get("nested") else "").parent.parts for name in manifests]
    requested = [(*base, *_confine_path(path)) for base, path in zip(bases, paths, strict=True)]
    ids = assign_paths(requested, set(manifests))
    write_image_files(request, request.indices, ids)
    cells = ["/".join(name.split("/")[len(base) :]) for base, name in zip(bases, ids, strict=True)]
    if layout.get("stems"):
        cells = [posixpath.splitext(cell)[0] for cell in cells]
    return cells, ids
