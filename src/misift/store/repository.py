"""A store on disk. Replacing store.json is the only commit point: a version that it does not list does not exist."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from filelock import FileLock

from misift.data.dataset import Dataset
from misift.encoders.shards import SHARD_FILE
from misift.errors import InputError
from misift.kinds.registry import find_kind
from misift.results.decision_file import DecisionFile, read_typed_decisions
from misift.results.decisions import apply_decisions, build_decision_table, read_decisions
from misift.store.blob_store import BLOB_FILE, index_blobs, open_stored_files
from misift.store.migrations import migrate_table
from misift.system.files import read_json, replace_json, require_empty_directory, write_atomically
from misift.system.hashing import read_fingerprint

STORE_FORMAT = 3
INDEX_FILE = "store.json"
PAIRS_FILE = "pairs.parquet"
HISTORY_KEYS = ("name", "accepted", "withdrawn", "samples", "noise_rate", "new_noise_rate")
ANNOTATION_COLUMNS = ["id", "content_id", "label", "split", "group"]


def validate_version_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w .+=@,:-]{0,99}", name):
        raise InputError(f"a version's name starts with a letter or digit and may hold ' .+=@,:-_' (found: {name!r})")


def describe_history(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: entry[key] for key in HISTORY_KEYS if key in entry} for entry in entries]


def validate_store_path(path: Path) -> None:
    """Require an existing store, or a new or empty directory."""
    if not (path / INDEX_FILE).is_file():
        require_empty_directory(path)


@dataclass
class Store:
    path: Path
    index: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Store:
        if not (path / INDEX_FILE).is_file():
            raise InputError(f"{path} is not a store: it has no {INDEX_FILE}; misift ingest creates one")
        index = read_json(path / INDEX_FILE)
        version = index.get("misift_store")
        if version not in range(1, STORE_FORMAT + 1):
            raise InputError(
                f"{path} has store format {version}, and this misift reads up to {STORE_FORMAT}; upgrade misift"
            )
        return cls(path, index)

    @classmethod
    @contextmanager
    def lock(cls, path: Path, *, create: bool = False) -> Iterator[Store]:
        """Open for writing, after any other writer has finished. The lock ends with its process."""
        if create:
            validate_store_path(path)
            path.mkdir(parents=True, exist_ok=True)
        else:
            cls.open(path)
        lock_path = path / ".lock"
        if lock_path.is_symlink() or (lock_path.exists() and not os.access(lock_path, os.W_OK)):
            lock_path.unlink(missing_ok=True)  # DVC has replaced it with a read-only link into its cache
        with FileLock(lock_path):
            if not (path / INDEX_FILE).exists():
                cls(path, {"encoder": None, "versions": []}).commit()
            yield cls.open(path)

    def commit(self) -> None:
        replace_json(self.path / INDEX_FILE, self.index | {"misift_store": STORE_FORMAT})

    @property
    def versions(self) -> list[dict[str, Any]]:
        return self.index["versions"]

    @property
    def head(self) -> str | None:
        """The name of the last accepted version."""
        return self.index.get("head")

    @property
    def encoder_directory(self) -> Path | None:
        return self.index["encoder"] and self.path / "encoders" / self.index["encoder"]

    def set_head(self, entry: dict[str, Any]) -> None:
        entry["accepted"] = True
        entry.pop("withdrawn", None)
        self.index |= {"head": entry["name"], "encoder": entry["encoder"]}

    def find_version(self, name: str) -> dict[str, Any] | None:
        """The entry for `name`, ignoring case, as some file systems do."""
        return next((entry for entry in self.versions if entry["name"].casefold() == name.casefold()), None)

    def get_version(self, name: str | None) -> dict[str, Any]:
        """The entry for `name`, or for the last accepted version."""
        entry = self.find_version(name or self.head or "")
        if entry is None:
            names = ", ".join(entry["name"] for entry in self.versions) or "none"
            description = f"version {name}" if name else "accepted version"
            raise InputError(f"{self.path} has no {description} (versions: {names})")
        return entry

    def get_pending_version(self) -> str | None:
        """The name of the newest version if the gate rejected it and nothing has been accepted since."""
        newest: dict[str, Any] = self.versions[-1] if self.versions else {"accepted": True}
        is_pending = not newest["accepted"] and "withdrawn" not in newest and newest["previous"] == self.head
        return newest["name"] if is_pending else None

    def get_directory(self, name: str) -> Path:
        return self.path / "versions" / name

    def read_summary(self, name: str) -> dict[str, Any]:
        entry = self.get_version(name)
        summary = read_json(self.get_directory(entry["name"]) / "summary.json")
        if "withdrawn" in entry:
            summary["gate"] |= {"accepted": False, "reasons": [entry["withdrawn"]]}
        return summary

    def read_state(self, name: str) -> pd.DataFrame:
        """The whole dataset at a version, with the model's evidence and verdicts before any decisions."""
        return migrate_table(pd.read_parquet(self.get_directory(name) / "state.parquet"))

    def read_reviewed_state(self, name: str) -> pd.DataFrame:
        return apply_decisions(self.read_state(name), self.read_decisions())

    def index_blobs(self) -> pd.Series:
        return index_blobs([self.get_directory(entry["name"]) / BLOB_FILE for entry in self.versions])

    def read_dataset(self, name: str, blob_index: pd.Series | None = None) -> Dataset:
        directory = self.get_directory(name)
        layout = read_json(directory / "form.json")
        stored_names = pq.read_schema(directory / "state.parquet").names
        kind = find_kind(stored_names)
        names = [name for name in (*ANNOTATION_COLUMNS, *kind.stored_columns) if name in stored_names]
        annotations = pd.read_parquet(directory / "state.parquet", columns=names)
        columns_path = directory / "columns.parquet"
        columns = pq.ParquetFile(columns_path).read() if columns_path.exists() else None
        if blob_index is None:
            blob_index = self.index_blobs()
        files = open_stored_files(annotations, blob_index, has_images=not layout.get("embeddings"))
        return Dataset(kind, annotations, files, layout, columns)

    def list_shards(self) -> list[Path]:
        """The stored embeddings of the pinned encoder. Those written by `reembed` come first and take precedence."""
        directories = [
            self.get_directory(entry["name"]) for entry in self.versions if entry["encoder"] == self.index["encoder"]
        ]
        paths = [directory / SHARD_FILE for directory in (self.encoder_directory, *directories) if directory]
        return [path for path in paths if path.exists()]

    def list_scored_pairs(self) -> list[Path]:
        paths = [self.get_directory(entry["name"]) / PAIRS_FILE for entry in self.versions]
        return [path for path in paths if path.exists()]

    def add_encoder(self, directory: Path) -> str:
        """Copy an encoder into the store unless it is there, and return its id."""
        encoder_id = read_fingerprint(directory)[:16]
        target = self.path / "encoders" / encoder_id
        if not target.exists():
            with write_atomically(target) as staging_path:
                shutil.copytree(directory, staging_path, ignore=shutil.ignore_patterns("prefect-*"))
        return encoder_id

    def read_decisions(self) -> pd.DataFrame:
        return DecisionFile(self.path).read()

    def read_typed_decisions(self) -> pd.DataFrame:
        """The decisions that were typed into any version's issues.csv."""
        names = [entry["name"] for entry in self.versions]
        parts = [read_typed_decisions(self.get_directory(name), partial(self.read_state, name)) for name in names]
        return pd.concat([build_decision_table().assign(path=""), *parts])

    def import_typed_decisions(self) -> None:
        DecisionFile(self.path).import_typed(self.read_typed_decisions())

    def record_decisions(self, path: Path, *, is_tracked: bool = False, version: str | None = None) -> pd.DataFrame:
        """Merge a file's decisions over the stored ones, and return them. A tracked file replaces its earlier rows.

        An id refers to the sample in `version`, by default the head, or else in the newest version with it.
        """
        preferred_name = version or self.head
        names = [entry["name"] for entry in reversed(self.versions)]
        names.sort(key=lambda name: name != preferred_name)
        decisions = read_decisions(path, list(map(self.read_state, names)), is_tracked=is_tracked)
        DecisionFile(self.path).merge(decisions, is_tracked=is_tracked)
        return decisions
