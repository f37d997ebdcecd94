"""zip and tar archives, read in place. No member is ever written to disk under its own name."""

import bz2
import gzip
import lzma
import posixpath
import re
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock
from typing import IO, Any

from misift.errors import InputError
from misift.schema.splits import is_split_name
from misift.storage.file_types import IMAGE_SUFFIXES
from misift.storage.mounts import Entry, Mount
from misift.storage.remote import fetch_once, find_version, read_entry
from misift.system.files import is_system_file

ARCHIVE_PATTERN = re.compile(r".*\.(zip|tar|tgz|tar\.(gz|bz2|xz))", re.IGNORECASE)
DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".tgz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MAX_ARCHIVE_BYTES = 2**40  # after expansion
MAX_MEMBER_BYTES = 2**32  # after expansion
MAX_EXPANSION_RATIO = 100
MIN_CHECKED_BYTES = 2**26
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD)
type Listing = list[tuple[str, int, Any]]  # name, size, and a ZipInfo or an offset; None for a link or special file


def is_archive(path: Path) -> bool:
    return ARCHIVE_PATTERN.fullmatch(path.name) is not None


@lru_cache(maxsize=64)  # a dataset may have more shards than a process may have open files
def _open_shared(path: Path, identity: object) -> IO[bytes]:
    return path.open("rb")


class ArchiveMount(Mount):
    def __init__(self, archive: Path, skipped: Counter[str], name_encoding: str | None = None) -> None:
        super().__init__(str(archive))
        self.name_encoding = name_encoding
        self.replaced_names: list[str] = []
        self.archive = archive
        self.lock = Lock()
        self.size = archive.stat().st_size
        self.version = find_version(archive)
        self.is_zip = archive.suffix.lower() == ".zip"
        self.members: dict[str, Any] = {}
        list_members = self._list_zip if self.is_zip else self._list_tar
        with self._report_errors():
            listing = (
                fetch_once(f"members of {self.version} in {name_encoding}", list_members)
                if self.version
                else list_members()
            )
        for name, size, member in listing:
            self._add_member(name, size, member, skipped)

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except (
            zipfile.BadZipFile,
            tarfile.TarError,
            EOFError,
            zlib.error,
            gzip.BadGzipFile,
            lzma.LZMAError,
            RuntimeError,
        ) as error:
            raise InputError(f"{self.archive} is truncated, damaged or encrypted ({error})") from error
        except OSError as error:  # says nothing about the member that was being read
            raise InputError(f"cannot read {self.archive} ({error})") from error

    def _require_within_limits(self, expanded_size: int, compressed_size: int) -> None:
        if expanded_size > MAX_ARCHIVE_BYTES:
            raise InputError(f"{self.archive} expands beyond the limit of 1 TiB; split it into shards")
        if expanded_size > max(MIN_CHECKED_BYTES, MAX_EXPANSION_RATIO * compressed_size):
            raise InputError(
                f"{self.archive} expands beyond the limit of {MAX_EXPANSION_RATIO} times its size; if you trust it, "
                "unpack it"
            )

    @cached_property
    def _zip_file(self) -> zipfile.ZipFile:
        """macOS writes UTF-8 names without the flag that says so. Windows writes its locale's encoding, unnamed."""
        try:
            return zipfile.ZipFile(self.archive.open("rb"), metadata_encoding=self.name_encoding or "utf-8")
        except (UnicodeDecodeError, LookupError) as error:
            raise InputError(
                f"{self.archive} has member names that are not {self.name_encoding or 'UTF-8'}; name their encoding "
                "with --archive-encoding, such as gbk, shift_jis, cp866 or cp437"
            ) from error

    @cached_property
    def _expanded_file(self) -> IO[bytes]:
        """A compressed stream has no random access, so it is expanded into one anonymous temporary file."""
        expanded = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the mount)
        with self.archive.open("rb") as file, DECOMPRESSORS[self.archive.suffix.lower()](file) as stream:
            while block := stream.read(2**22):
                expanded.write(block)
                self._require_within_limits(expanded.tell(), self.size)
        expanded.seek(0)
        return expanded

    def _list_zip(self) -> Listing:
        members = [member for member in self._zip_file.infolist() if not member.is_dir()]
        for member in members:
            if member.compress_type not in ZIP_METHODS:
                method = zipfile.compressor_names.get(member.compress_type, member.compress_type)  # type: ignore[attr-defined]
                raise InputError(
                    f"{self.archive} is compressed with the method {method}, which misift cannot read; unpack it"
                )
        self._require_within_limits(sum(member.file_size for member in members), self.size)
        return [
            (member.filename, member.file_size, None if stat.S_ISLNK(member.external_attr >> 16) else member)
            for member in members
        ]

    def _list_tar(self) -> Listing:
        self._require_within_limits(self.size, self.size)
        with tarfile.open(fileobj=self._get_file(), mode="r:") as archive:
            members = [member for member in archive if not member.isdir()]
            if members and self._read_range(archive.offset, 1) != b"\0":  # tarfile ends in silence at a cut header
                raise EOFError("the end-of-archive marker is missing")
        return [
            (member.name, member.size, member.offset_data if member.isreg() and not member.issparse() else None)
            for member in members
        ]

    def _add_member(self, name: str, size: int, member: Any, skipped: Counter[str]) -> None:
        normalized = posixpath.normpath(name.replace("\\", "/"))
        if normalized.startswith("/") or normalized.split("/")[0] in (".", ".."):
            raise InputError(
                f"{self.archive} has a member outside its own tree ({name!r}); pack it with relative names"
            )
        if size > MAX_MEMBER_BYTES:
            raise InputError(f"{self.archive}: the member {name!r} is beyond the limit of 4 GiB; unpack the archive")
        if member is None:
            skipped["links and special files in the archive"] += 1
        else:
            if normalized in self.members:
                self.replaced_names.append(normalized)
                skipped["replaced members of the archive"] += 1
            self.members[normalized] = member, size

    def _get_file(self) -> IO[bytes]:
        is_compressed = self.archive.suffix.lower() in DECOMPRESSORS
        return self._expanded_file if is_compressed else _open_shared(self.archive, self.lock)

    def _read_range(self, start: int, size: int) -> bytes:
        with self.lock:
            (file := self._get_file()).seek(start)
            return file.read(size)

    def list_entries(self) -> dict[str, Entry]:
        return {
            name: Entry(size, self.version and f"{self.version} {name}") for name, (_, size) in self.members.items()
        }

    def read(self, name: str) -> bytes:
        if name not in self.members:
            raise FileNotFoundError(f"{self.archive} has no member {name}")
        if posixpath.splitext(name)[1].lower() in IMAGE_SUFFIXES:
            return self._read_member(name)
        return read_entry(self.entries[name], lambda: self._read_member(name))

    def _read_member(self, name: str) -> bytes:
        member, size = self.members[name]
        with self._report_errors():
            return self._zip_file.read(member) if self.is_zip else self._read_range(member, size)


def open_archive(archive: Path, skipped: Counter[str], name_encoding: str | None = None) -> Path:
    """The archive's top directory, or the directory inside it that holds everything."""
    path: Path = ArchiveMount(archive, skipped, name_encoding).path
    while len(entries := [entry for entry in path.iterdir() if not is_system_file(entry.name)]) == 1:
        if not entries[0].is_dir() or is_split_name(entries[0].name):
            break
        path = entries[0]
    return path
