"""An inbox: a directory that receives one subdirectory per version."""

import re
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from natsort import natsort_keygen, ns

from misift.config import InboxConfig, StoreConfig
from misift.formats.location import READY_FILE, walk_files
from misift.storage.remote import open_path
from misift.store.repository import Store
from misift.system.files import is_system_file, read_json, replace_json
from misift.system.hashing import hash_values

FAILURES_FILE = "inbox.json"  # so that a bad version fails one run, and is tried again once it changes
# The keys of a failure in that file. Existing stores hold them under these names.
DIGEST_KEY = "seen"
ERROR_MESSAGE_KEY = "problem"

get_natural_key = natsort_keygen(alg=ns.IGNORECASE)


@dataclass(frozen=True)
class InboxEntry:
    name: str
    digest: str | None  # of its file listing, the settings and the decisions
    waiting_for: str | None  # None if it is ready to ingest


def _read_failures(store_path: Path) -> dict[str, dict[str, str | None]]:
    path = store_path / FAILURES_FILE
    return read_json(path) if path.exists() else {}


def record_failure(store_path: Path, entry: InboxEntry, error_message: str, *, is_permanent: bool) -> None:
    """A permanent failure is not retried until the entry's digest changes."""
    failure = {DIGEST_KEY: entry.digest if is_permanent else None, ERROR_MESSAGE_KEY: error_message}
    replace_json(store_path / FAILURES_FILE, _read_failures(store_path) | {entry.name: failure})


def scan_inbox(inbox: Path | str, store_path: Path, config: InboxConfig) -> list[InboxEntry]:
    """The versions that the store has not accepted, in natural order."""
    with Store.lock(store_path, create=True) as store:
        store.import_typed_decisions()
        failures = _read_failures(store_path)
        settings = [config.select(StoreConfig).model_dump(), store.read_decisions().to_csv()]
    entries = []
    for path in sorted(open_path(inbox).iterdir(), key=lambda path: get_natural_key(path.name)):
        stored = store.find_version(path.name)
        if is_system_file(path.name) or (stored and (stored["accepted"] or "withdrawn" in stored)):
            continue
        if stored and stored["previous"] != store.head and not config.append:  # a retry would move the head backwards
            entries.append(InboxEntry(path.name, None, f"nothing: it was rejected, and {store.head} supersedes it"))
            continue
        try:
            file_paths = walk_files(path, Counter()) if path.is_dir() else [path]
            # ctime is the time of arrival, since copying tools preserve mtime.
            files = [(str(file), file.lstat().st_size, file.lstat().st_ctime) for file in file_paths]
        except OSError as error:
            entries.append(InboxEntry(path.name, None, f"its files to be readable ({error})"))
            continue
        digest = hash_values(files, settings)
        failure = failures.get(path.name, {})
        waiting_for = None
        if not (path / READY_FILE).exists():
            idle_seconds = time.time() - max((ctime for *_, ctime in files), default=time.time())
            if config.quiet_minutes is None:
                waiting_for = (
                    f"a file named {READY_FILE} in it"
                    if path.is_dir()
                    else f"it to be moved into a directory with a {READY_FILE} file"
                )
            elif idle_seconds < 60 * config.quiet_minutes:
                waiting_for = f"{config.quiet_minutes:g} quiet minutes"
        if failure.get(DIGEST_KEY) == digest:
            waiting_for = f"it to be corrected ({failure[ERROR_MESSAGE_KEY]})"
        entries.append(InboxEntry(path.name, digest, waiting_for))
    return entries


def check_arrival_order(store: Store, name: str, append: bool) -> str | None:
    """A gate violation if the snapshot `name` precedes the head. Only names of one series are ordered."""
    head = store.head or ""
    is_same_series = re.split(r"\d+", name.casefold()) == re.split(r"\d+", head.casefold())
    is_late = is_same_series and not append and get_natural_key(name) < get_natural_key(head)
    return f"it arrived after the later snapshot {head}" if is_late else None
