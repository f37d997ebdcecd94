"""Files from a DVC repository at a past revision, fetched without changing the working tree."""

import os
from pathlib import Path

from misift.config import Source
from misift.data.content import FileContent
from misift.errors import DownloadError, InputError
from misift.formats.registry import read_source
from misift.formats.table_files import TABLE_FORMATS
from misift.storage.dvc import download_tree, find_repository


def fetch_revision(source: Source, directory: Path) -> Source:
    """Copy `source` at its `rev` into `directory`, and return the copy. Without a `rev`, return `source`."""
    if source.rev is None:
        return source
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException
    from scmrepo.exceptions import SCMError

    if isinstance(source.path, str):
        raise InputError(f"--rev needs a path inside a DVC repository (found: {source.path})")
    path = Path(os.path.normpath(source.path.absolute()))
    if (root := find_repository(path)) is None:
        raise InputError(f"{source.path} is not inside a DVC repository, so it has no revision {source.rev}")
    copy = source.model_copy(update={"path": (target := directory / path.relative_to(root)), "rev": None})
    try:
        filesystem = DVCFileSystem(str(root), rev=source.rev)
        download_tree(filesystem, path.relative_to(root).as_posix(), target)
        if target.suffix.lower() in TABLE_FORMATS and isinstance(content := read_source(copy).files, FileContent):
            for image in (Path(os.path.normpath(name)) for name in content.paths):
                if image.is_relative_to(directory) and filesystem.isfile(
                    name := image.relative_to(directory).as_posix()
                ):
                    download_tree(filesystem, name, image)
    except (DvcException, SCMError, OSError) as error:
        error_type = DownloadError if isinstance(error, ConnectionError | TimeoutError) else InputError
        raise error_type(
            f"cannot read {source.path} at revision {source.rev} ({type(error).__name__}: {error})"
        ) from error
    return copy
