"""SQLite files that hold the samples' original content by content id, so that any version can be exported."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from misift.data.content import ArrayContent, Content, Crop, Item, Items, Missing
from misift.system.memmap import allocate_array

BLOB_FILE = "content.sqlite"
MAX_OPEN_DATABASES = 64

_parse_array_header = lru_cache(json.loads)


@lru_cache
def _format_array_header(dtype: np.dtype, shape: tuple[int, ...]) -> str:
    return json.dumps([dtype.str, shape])


def _open_read_only(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True))


def index_blobs(paths: Sequence[Path]) -> pd.Series:
    """The file that holds each content id."""
    index: dict[str, Path] = {}
    for path in paths:
        with _open_read_only(path) as database:
            index |= {content_id: path for (content_id,) in database.execute("SELECT content_id FROM content")}
    return pd.Series(index, dtype=object)


def write_blobs(path: Path, items: Items) -> None:
    def build_record(content_id: str, item: Item) -> tuple[str, bytes | None, str | None]:
        assert not isinstance(item, Crop)
        if isinstance(item, np.ndarray):
            return content_id, item.tobytes(), _format_array_header(item.dtype, item.shape)
        return (content_id, None, item.reason) if isinstance(item, Missing) else (content_id, item, None)

    path.unlink(missing_ok=True)  # left by an attempt that a failed download ended
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = OFF")  # the file is in a staging directory
        database.execute("PRAGMA cache_size = -131072")  # KiB; ids are inserted in random index order
        database.execute("CREATE TABLE content (content_id TEXT PRIMARY KEY, data BLOB, note TEXT)")
        records = map(build_record, items.samples["content_id"], items.iter_items(), strict=True)
        database.executemany("INSERT INTO content VALUES (?, ?, ?)", records)


@dataclass(frozen=True)
class BlobContent:
    paths: pd.Series  # per sample, indexed by content id

    def iter_items(self) -> Iterator[Item]:
        with ExitStack() as stack:
            databases: dict[Path, sqlite3.Connection] = {}
            for content_id, path in self.paths.items():
                if path not in databases:
                    if len(databases) >= MAX_OPEN_DATABASES:
                        stack.close()
                        databases.clear()
                    databases[path] = stack.enter_context(_open_read_only(path))
                query = "SELECT data, note FROM content WHERE content_id = ?"
                data, note = databases[path].execute(query, [content_id]).fetchone()
                if data is None or note is None:
                    yield Missing(note) if data is None else data
                else:
                    dtype, shape = _parse_array_header(note)
                    yield np.frombuffer(data, dtype).reshape(shape)

    def select(self, indices: np.ndarray) -> BlobContent:
        return BlobContent(self.paths.iloc[indices])


def open_stored_files(annotations: pd.DataFrame, blob_index: pd.Series, *, has_images: bool) -> Content:
    """The stored image of each annotation. Embeddings are loaded as one array, in a dtype that holds every file's."""
    content = BlobContent(blob_index.loc[annotations.get("image_content_id", annotations["content_id"])])
    if has_images:
        return content
    examples = np.array(list(BlobContent(content.paths.drop_duplicates()).iter_items()))
    values = allocate_array((len(annotations), *examples.shape[1:]), examples.dtype)
    for index, item in enumerate(content.iter_items()):
        values[index] = item
    return ArrayContent(values)
