"""A source's files, listed once for all readers."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path

from misift.config import Source
from misift.errors import InputError
from misift.imaging.decoding import is_image_file
from misift.storage.archives import is_archive, open_archive
from misift.storage.remote import get_address, open_path
from misift.system.files import is_system_file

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
    subdirectories: tuple[Path, ...] = ()  # the only ones that belong to the dataset, if not all do

    @classmethod
    def open(cls, source: Source) -> Location:
        path = open_path(source.path).absolute()
        skipped = Counter[str]()
        if not path.exists():
            raise InputError(f"{source.path} does not exist")
        if path.is_file() and is_archive(path):
            path = open_archive(path, skipped, source.archive_encoding)
        return cls(source, path, skipped)

    def open_directory(self, directory: Path) -> Location:
        """The directory around a source that is one file."""
        return self if directory == self.path else replace(self, path=open_path(get_address(directory)))

    @cached_property
    def root(self) -> Path:
        """The source if it is a directory, else its parent."""
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        files = chain.from_iterable(walk_files(top, self.skipped) for top in self.subdirectories or [self.root])
        return [file for file in files if file.name not in (LEFT_OUT_FILE, READY_FILE)]

    @cached_property
    def images(self) -> list[Path]:
        return list(filter(is_image_file, self.files)) if self.path.is_dir() else []

    @cached_property
    def image_names(self) -> list[str]:
        return list(map(self.get_name, self.images))

    def get_name(self, path: Path) -> str:
        """The name of a `path` below the root, relative to it."""
        return "/".join(path.parts[len(self.root.parts) :])

    def list_files(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.name.lower().endswith(suffixes)]

    def list_top_level(self, suffixes: Collection[str]) -> list[Path]:
        return [file for file in self.list_files(*suffixes) if file.parent == self.root]

    def skip_unmatched(self, message: str, description: str, item_count: int = 1) -> None:
        """Refuse the source with `message`, or under --allow-unmatched count what is skipped as `description`."""
        if not self.source.allow_unmatched:
            raise InputError(f"{message}; correct that, or go on without it by --allow-unmatched")
        self.skipped[description] += item_count


def count_common_parts(paths: Iterable[Sequence[str]]) -> int:
    """The number of leading components that all `paths` share."""
    columns = zip(*paths, strict=False)
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, columns)))
