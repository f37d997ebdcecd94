"""Directories of IDX files, the format of MNIST."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from misift.data.content import ArrayContent
from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.formats.arrays import concatenate_splits, describe_images, encode_labels, iter_splits, stack_items
from misift.formats.base import WriteRequest, WriteResult
from misift.formats.location import Location
from misift.formats.output_files import escape_file_name
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.schema.samples import build_sample_table

FILE_NAME_PATTERN = re.compile(r"(.*?)[-_.]?(images|labels)[-_.]idx\d[-_.]?ubyte(\.gz)?", re.IGNORECASE)
DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_decompressed(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}); download it again") from error


def parse_array(data: bytes, path: Path) -> np.ndarray:
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in DTYPES or len(data) < 4 + 4 * data[3]:
        raise InputError(f"{path} has no IDX header: it is truncated, or in another format")
    shape = struct.unpack_from(f">{data[3]}I", data, 4)
    dtype = np.dtype(DTYPES[data[2]])
    offset = 4 + 4 * data[3]
    if len(data) != (expected := offset + math.prod(shape) * dtype.itemsize):
        defect = "truncated" if len(data) < expected else "too long"
        raise InputError(f"{path} is {defect}: its header declares {expected:,} bytes and it holds {len(data):,}")
    return np.frombuffer(data, dtype, offset=offset).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def write_array(path: Path, values: np.ndarray) -> None:
    big_endian = values.astype(values.dtype.newbyteorder(">"))
    type_code = next(code for code, name in DTYPES.items() if np.dtype(name) == big_endian.dtype)
    data = struct.pack(f">4B{values.ndim}I", 0, 0, type_code, values.ndim, *values.shape) + big_endian.tobytes()
    path.write_bytes(gzip.compress(data, 3, mtime=0) if path.suffix.lower() == ".gz" else data)


def read_dataset(location: Location) -> Dataset | None:
    """Pair each images file with its labels file. The name before `images` is the split; t10k is `test`."""
    pairs: dict[str, dict[str, Path]] = {}
    matches = [(file, match) for file in location.files if (match := FILE_NAME_PATTERN.fullmatch(file.name))]
    for file, match in reversed(matches):  # train precedes t10k, and a decompressed file replaces its archive
        split = re.sub(r".*\b(train|test)$", r"\1", match[1].lower().replace("t10k", "test"))
        role = match[2].lower()
        pair = pairs.setdefault(split, {})
        if (other := pair.get(role)) and other.name.lower() != f"{file.name.lower()}.gz":
            raise InputError(f"both {other} and {file} hold the {split} {role}; keep one dataset per directory")
        pair[role] = file
    parts = {}
    for split, pair in pairs.items():
        if len(pair) < 2:
            raise InputError(
                f"{next(iter(pair.values()))} is one array; name a directory with an images and a labels file"
            )
        parts[split] = {role: (file.name, parse_array(read_decompressed(file), file)) for role, file in pair.items()}
    if not parts:
        return None
    stacked, splits, names = concatenate_splits(parts)
    layout = {"format": "idx", "parts": names, **describe_images(stacked["images"])}
    layout["label_type"] = stacked["labels"].dtype.str
    return Dataset(
        CLASS_LABELS, build_sample_table(stacked["labels"], splits=splits), ArrayContent(stacked["images"]), layout
    )


def write_dataset(request: WriteRequest) -> WriteResult:
    dataset = request.dataset
    for names, split_indices in iter_splits(dataset, request.indices):
        write_array(request.directory / escape_file_name(names["images"]), stack_items(dataset, split_indices))
        encoded = encode_labels(request.labels.iloc[split_indices], dataset.layout["label_type"])
        write_array(request.directory / escape_file_name(names["labels"]), encoded)
    return WriteResult()
