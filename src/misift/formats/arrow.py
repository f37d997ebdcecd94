"""The Arrow files that Hugging Face's `save_to_disk` writes, and the JSON files that describe them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from misift.data.content import Item
from misift.errors import InputError
from misift.formats.location import Location
from misift.formats.output_files import create_output_path
from misift.formats.parquet import ParquetContent, read_cell
from misift.storage.mounts import MountedPath
from misift.system.hashing import hash_values

STATE_FILE = "state.json"
SIDECAR_FILES = (STATE_FILE, "dataset_info.json", "dataset_dict.json")


def read_table(path: Path) -> pa.Table:
    """Memory-mapped, so that image bytes are read only when they are used."""
    try:
        source = _load_mounted(path, path.mount) if isinstance(path, MountedPath) else pa.memory_map(str(path))
        return pa.ipc.open_stream(source).read_all()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is missing, truncated or not an Arrow stream ({error})") from error


@lru_cache(maxsize=1)
def _load_mounted(path: Path, mount: object) -> bytes:
    return path.read_bytes()


def select_columns(table: pa.Table, names: list[str]) -> pa.Table:
    """As Parquet's reader does: a name such as image.path selects one field of a struct."""
    columns = {name: table[name] for name in names if name in table.column_names}
    if nested := [name for name in names if name not in columns]:
        flat = table.flatten()
        parent = nested[0].rpartition(".")[0]
        fields = [name.rpartition(".")[2] for name in nested]
        columns[parent] = pa.StructArray.from_arrays([flat[name].combine_chunks() for name in nested], fields)
    return pa.table(columns)


def find_shards(location: Location) -> tuple[list[Path], dict[str, Any]]:
    """The data files that state.json lists, without the caches beside them, and the JSON files by relative name."""
    if not any(file.suffix == ".arrow" for file in location.files):
        return [], {}
    shards = []
    sidecars = {}
    for file in (file for file in location.files if file.name in SIDECAR_FILES):
        try:
            content = json.loads(file.read_bytes())
            sidecars[file.relative_to(location.root).as_posix()] = content
            if file.name == STATE_FILE:
                shards += [file.parent / entry["filename"] for entry in content["_data_files"]]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{file} is not a file of Hugging Face's save_to_disk ({error!r})") from error
    return shards, sidecars


@dataclass(frozen=True)
class ArrowContent(ParquetContent):
    def read_rows(self, path: Path, row_indices: np.ndarray) -> Iterator[Item]:
        column = read_table(path)[self.column]
        return (read_cell(column[row].as_py(), path.parent) for row in row_indices)


def write_sidecars(directory: Path, sidecars: dict[str, Any], shard_names: list[str], identity: Any) -> None:
    """Each state.json lists the shards beside it, under a new fingerprint so that no cached result is reused."""
    for name, content in sidecars.items():
        if Path(name).name == STATE_FILE:
            files = [{"filename": Path(shard).name} for shard in shard_names if Path(shard).parent == Path(name).parent]
            content = content | {"_data_files": files, "_fingerprint": hash_values(content, identity)[:16]}
        create_output_path(directory, name).write_bytes(json.dumps(content, indent=2).encode())
