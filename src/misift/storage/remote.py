"""Object storage through fsspec. Credentials and endpoints come from each provider's usual settings."""

import errno
import io
import posixpath
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from misift.errors import DownloadError, InputError
from misift.storage.mounts import Entry, Mount, MountedPath
from misift.system.environment import get_cache_directory
from misift.system.files import require_empty_directory, write_new_directory
from misift.system.parallel import map_ahead

CONCURRENT_REQUESTS = 32
ATTEMPTS = 4
BLOCK_BYTES = 4 * 2**20
MAX_CACHED_BYTES = 2**26  # of a manifest or annotation file
LOCK_NAME = ".misift-export.lock"
VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash")
TIME_KEYS = ("LastModified", "last_modified", "mtime")
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}


def get_object_cache() -> Any:
    """Content ids, small files and archive listings by object version: at most 1 GiB, oldest evicted first."""
    return _open_object_cache(get_cache_directory() / "objects")


def fetch_once[Result](key: str, fetch: Callable[[], Result]) -> Result:
    """The result of `fetch`, from the object cache if it holds `key`, which must include an object's version."""
    if (result := get_object_cache().get(key)) is None:
        get_object_cache()[key] = result = fetch()
    return result


def read_entry(entry: Entry, read: Callable[[], bytes]) -> bytes:
    """The result of `read`, which is cached if `entry` is remote and small."""
    if entry.version is None or entry.size > MAX_CACHED_BYTES:
        return read()
    return fetch_once(f"content of {entry.version}", read)


@cache
def _open_object_cache(directory: Path) -> Any:
    from diskcache import Cache

    return Cache(directory)


@cache
def _get_filesystem(protocol: str) -> Any:
    import fsspec

    options = dict(fsspec.config.conf.get(protocol, {}))
    if EXTRAS.get(protocol) == "s3":
        options["config_kwargs"] = {"max_pool_connections": CONCURRENT_REQUESTS} | options.get("config_kwargs", {})
    try:
        return fsspec.filesystem(protocol, **(options | {"use_listings_cache": False}))
    except (ImportError, ValueError) as error:
        remedy = f"install misift with its `{EXTRAS[protocol]}` extra" if protocol in EXTRAS else error
        raise InputError(f"cannot open {protocol}:// URLs: {remedy}") from error


def _send_request[Result](send: Callable[[Any], Result], filesystem: Any) -> Result:
    """Give HTTP's permanent failures the exception types that object stores raise for them."""
    try:
        return send(filesystem)
    except Exception as error:
        status = getattr(error, "status", None)
        if status == HTTPStatus.GONE:
            raise FileNotFoundError(errno.ENOENT, "the server says that the file is gone") from None
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise PermissionError(f"HTTP status {status}") from None
        raise


def _request[Result](url: str, send: Callable[[Any], Result]) -> Result:
    """Call `send(filesystem)`. Only an object that the store reports as absent raises `FileNotFoundError`.

    The provider's exception is not chained, since a traceback would show the URL's signature.
    """
    from tenacity import Retrying, retry_if_not_exception_type, stop_after_attempt, wait_random_exponential

    filesystem = _get_filesystem(url.partition("://")[0])
    is_transient = retry_if_not_exception_type((FileNotFoundError, PermissionError))
    retrying = Retrying(
        retry=is_transient, stop=stop_after_attempt(ATTEMPTS), wait=wait_random_exponential(0.2), reraise=True
    )
    try:
        return retrying(_send_request, send, filesystem)
    except FileNotFoundError:
        raise
    except PermissionError as error:
        raise InputError(f"access to {url} is denied ({error}); check the credentials") from None
    except Exception as error:  # each provider raises its own exception types
        raise DownloadError(f"cannot access {url} ({type(error).__name__}: {error})") from None


def read_url(url: str) -> bytes:
    return _request(url, lambda filesystem: filesystem.cat_file(url))


def _describe_object(url: str, info: dict[str, Any]) -> Entry:
    tag, time = (next(filter(None, map(info.get, keys)), None) for keys in (VERSION_KEYS, TIME_KEYS))
    modified = time.timestamp() if time is not None and hasattr(time, "timestamp") else 0.0
    return Entry(info.get("size") or 0, tag and f"{url} {tag} {info.get('size')}", modified)


class _RangeReader(io.RawIOBase):
    """A seekable object, so that each range request is retried and a failure is never taken for a damaged file."""

    def __init__(self, url: str, size: int) -> None:
        self.url = url
        self.size = size
        self.position = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        start = self.position
        end = min(self.position + len(buffer), self.size)
        data = (
            _request(self.url, lambda filesystem: filesystem.cat_file(self.url, start=start, end=end))
            if start < end
            else b""
        )
        buffer[: len(data)] = data
        self.position = start + len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(0, self.size - self.position)) or b""


class RemoteMount(Mount):
    """The objects at or below the URL `root`."""

    is_remote = True

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self.written_urls: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteMount, (self.root,)  # without the listing

    def get_url(self, name: str) -> str:
        protocol, _, prefix = self.root.partition("://")
        return f"{protocol}://{posixpath.normpath(posixpath.join(prefix, name))}"

    def list_entries(self) -> dict[str, Entry]:
        def list_objects(filesystem: Any) -> dict[str, Any]:
            with suppress(FileNotFoundError):
                if (info := filesystem.info(self.root))["type"] == "file" and info["size"] != 0:
                    return {".": info}
                prefix = filesystem._strip_protocol(self.root).rstrip("/") + "/"
                found = filesystem.find(self.root, detail=True)
                return {name.removeprefix(prefix): info for name, info in found.items() if name.startswith(prefix)}
            return {}

        return {
            name: _describe_object(self.get_url(name), info)
            for name, info in _request(self.root, list_objects).items()
            if name and not name.endswith("/")  # consoles store a directory as an empty object
        }

    def _find_entry(self, name: str) -> Entry:
        url = self.get_url(name)
        return self.entries.get(name) or _describe_object(url, _request(url, lambda filesystem: filesystem.info(url)))

    def read(self, name: str) -> bytes:
        """For manifests and annotations, which are cached. Images are read with `read_url`."""
        return read_entry(self._find_entry(name), lambda: read_url(self.get_url(name)))

    def open(self, name: str, mode: str, buffering: int) -> Any:
        url = self.get_url(name)
        if mode == "rb":
            reader = _RangeReader(url, self._find_entry(name).size)
            return io.BufferedReader(reader, BLOCK_BYTES) if buffering else reader
        self.written_urls.append(url)
        return _request(url, lambda filesystem: filesystem.open(url, "wb"))

    def write(self, name: str, data: bytes) -> None:
        self.written_urls.append(url := self.get_url(name))
        _request(url, lambda filesystem: filesystem.pipe_file(url, data))

    def delete_written(self) -> None:
        list(map_ahead(_delete_object, self.written_urls, CONCURRENT_REQUESTS))

    @contextmanager
    def lock_prefix(self) -> Iterator[None]:
        """Create an object that only one writer can create, and delete it after the block."""
        url = self.get_url(LOCK_NAME)
        token = uuid.uuid4().hex.encode()

        def claim_lock(filesystem: Any) -> bytes:
            """Stores report a failed condition in different ways, and some have no conditional writes."""
            try:
                filesystem.pipe_file(url, token, mode="create")
            except OSError:
                if not filesystem.exists(url):
                    filesystem.pipe_file(url, token)
            return filesystem.cat_file(url)

        if _request(url, claim_lock) != token:
            raise InputError(f"another export is writing to {self.root}; if none is running, delete {url}")
        try:
            yield
        finally:
            _delete_object(url)


def _delete_object(url: str) -> None:
    with suppress(FileNotFoundError, InputError):  # the error that ended the export is the one to report
        _request(url, lambda filesystem: filesystem.rm_file(url))


def open_path(address: Path | str) -> Path:
    """A local path as it is, or the objects at a URL."""
    return RemoteMount(str(address).rstrip("/")).path if isinstance(address, str) else address


def get_address(path: Path | str) -> Path | str:
    """The inverse of `open_path`."""
    return (
        path.mount.get_url(path.member)
        if isinstance(path, MountedPath) and isinstance(path.mount, RemoteMount)
        else path
    )


def is_remote(path: Path | str) -> bool:
    """Whether each access to `path` is a request. A string is a URL."""
    return isinstance(path, str) or (isinstance(path, MountedPath) and path.mount.is_remote)


def find_version(path: Path | str) -> str | None:
    """A value that changes with a remote file's content; None for a local file."""
    if isinstance(path, MountedPath) and (entry := path.mount.entries.get(path.member)):
        return entry.version
    if isinstance(url := get_address(path), str):
        with suppress(FileNotFoundError):
            return _describe_object(url, _request(url, lambda filesystem: filesystem.info(url))).version
    return None


def join_address(parent: Path | str, name: str) -> Path | str:
    return f"{parent.rstrip('/')}/{name}" if isinstance(parent, str) else parent / name


@contextmanager
def write_directory(destination: Path) -> Iterator[Path]:
    """Yield a directory whose files appear in the empty `destination`: at once on disk, and one by one in a store.

    An object store has no renames, so a failed write deletes what it has uploaded.
    """
    if not (isinstance(destination, MountedPath) and isinstance(destination.mount, RemoteMount)):
        with write_new_directory(destination) as staging_path:
            yield staging_path
        return
    with destination.mount.lock_prefix():
        require_empty_directory(destination)
        try:
            yield destination
        except BaseException:
            destination.mount.delete_written()
            raise
