"""Embedding on a Dask cluster. Workers need no shared disk: the encoder is sent to them, and shards come back."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from misift.data.content import Items
from misift.encoders.shards import SHARD_FILE, write_shard
from misift.errors import InputError
from misift.system.device import get_device
from misift.system.hashing import FINGERPRINT_FILE
from misift.system.parallel import limit_thread_count

DASK_TIMEOUT_SECONDS = 10
_encoder_lock = Lock()


@lru_cache(maxsize=4)
def _create_encoder_directory(fingerprint: bytes) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="misift-encoder-")


def _embed_on_worker(items: Items, encoder_files: dict[str, bytes]) -> bytes:
    with _encoder_lock:
        encoder_directory = Path(_create_encoder_directory(encoder_files[FINGERPRINT_FILE]).name)
        for name, data in encoder_files.items():
            if not (encoder_directory / name).exists():
                (encoder_directory / name).write_bytes(data)
    # A worker runs as many tasks at once as it has threads.
    with limit_thread_count(1), tempfile.TemporaryDirectory() as directory:
        write_shard(Path(directory), items, encoder_directory)
        return Path(directory, SHARD_FILE).read_bytes()


@dataclass(frozen=True)
class Cluster:
    client: Any

    def get_device(self) -> str:
        return self.client.submit(get_device, pure=False).result()

    def submit_shards(self, batches: Sequence[Items], encoder_directory: Path) -> Iterator[Any]:
        """Per batch, the future of its shard's bytes. Only a few batches are submitted ahead, which bounds memory."""
        import dask

        files = {path.name: path.read_bytes() for path in encoder_directory.iterdir() if path.name != SHARD_FILE}
        encoder = self.client.compute(dask.delayed(dict)(files))  # recomputed if its worker is lost
        pending = []
        for items in batches:
            pending.append(self.client.submit(_embed_on_worker, items.make_portable(), encoder, pure=False))
            if len(pending) > 2 * sum(self.client.nthreads().values()):
                yield pending.pop(0)
        yield from pending


@contextmanager
def connect_to_cluster(address: str | None) -> Iterator[Cluster | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--dask needs Dask; install misift with its `dask` extra") from error
    try:
        client = Client(address, timeout=DASK_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler responds at {address} ({error})") from error
    import dask

    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "10GB"}):
        yield Cluster(client)
