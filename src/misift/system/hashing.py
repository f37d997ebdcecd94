"""Content digests."""

import hashlib
import json
from pathlib import Path
from typing import Any

FINGERPRINT_FILE = "fingerprint"  # in a result directory: the digest of its other files


def hash_values(*values: Any) -> str:
    """SHA-256 over a sequence of bytes-like objects and JSON values."""
    combined = hashlib.sha256()
    for value in values:
        is_binary = isinstance(value, bytes | memoryview)
        data = value if is_binary else json.dumps(value, sort_keys=True, default=str).encode()
        combined.update(hashlib.sha256(data).digest())
    return combined.hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_fingerprint(directory: Path) -> None:
    digest = hash_values(*((file.name, hash_file(file)) for file in sorted(directory.iterdir())))
    (directory / FINGERPRINT_FILE).write_text(digest, "ascii")


def read_fingerprint(directory: Path) -> str:
    return (directory / FINGERPRINT_FILE).read_text("ascii")
