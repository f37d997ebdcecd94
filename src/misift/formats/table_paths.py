"""The paths in a manifest: where they lead, and where an export puts their files."""

import posixpath
from collections import Counter
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

from misift.config import is_url
from misift.data.dataset import Dataset, FileContent
from misift.formats.location import list_file_addresses, walk_files, write_image_files
from misift.storage.file_types import IMAGE_SUFFIXES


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


def open_files(paths: list[str], root: Path) -> FileContent:
    return FileContent(np.array([path if is_url(path) else root / path for path in paths], object))


def _confine_path(path: str) -> tuple[str, ...]:
    """The components of a manifest's path. One that leaves the manifest's directory moves into `images`."""
    parts = PurePosixPath(urlsplit(path).path if is_url(path) else path).parts
    return ("images", parts[-1]) if parts[0].startswith("/") or ".." in parts or ":" in parts[0] else parts


def write_listed_files(
    dataset: Dataset, indices: np.ndarray, paths: list[str], manifests: np.ndarray, directory: Path
) -> list[str]:
    """Write the samples at `indices`, which the files `manifests` list under `paths`. Returns their new paths."""
    layout = dataset.layout
    if layout.get("transfer") == "none":
        return list(map(str, np.array(list_file_addresses(dataset), object)[indices]))
    if layout.get("stems"):  # the ids are the completed paths, unless --id-column names others
        suffixes = (posixpath.splitext(name)[1] or ".jpg" for name in dataset.samples["id"].iloc[indices])
        paths = [stem + suffix for stem, suffix in zip(paths, suffixes, strict=True)]
    bases = [PurePosixPath(name if layout.get("nested") else "").parent.parts for name in manifests]
    requested = [(*base, *_confine_path(path)) for base, path in zip(bases, paths, strict=True)]
    written = write_image_files(dataset, indices, requested, directory, set(manifests))
    relative = ["/".join(path.parts[len(base) :]) for base, path in zip(bases, written, strict=True)]
    return [posixpath.splitext(name)[0] for name in relative] if layout.get("stems") else relative
