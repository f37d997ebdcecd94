"""Delimited text and JSON Lines, read with the spelling of every value preserved."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from misift.errors import InputError
from misift.formats.excel import EXCEL_SUFFIXES, read_sheets
from misift.storage.remote import CONCURRENT_REQUESTS, is_remote
from misift.system.parallel import map_ahead

MAX_TEXT_BYTES = 2 * 2**30
MAX_NESTING_DEPTH = 40
PARSE_ERRORS: tuple[type[Exception], ...] = (KeyError, IndexError, TypeError, ValueError, AttributeError)
ENCODINGS = ["utf-8", "windows-1252"]  # in order, for a file without a byte order mark


def read_text(path: Path) -> str:
    from bs4 import UnicodeDammit

    size = path.stat().st_size
    if size > MAX_TEXT_BYTES:
        raise InputError(f"the limit for a text table is 2 GiB and {path} has {size / 2**30:.1f}; save it as Parquet")
    text = UnicodeDammit(path.read_bytes(), user_encodings=ENCODINGS).unicode_markup if size else ""
    if text is None or "\0" in text:
        raise InputError(
            f"{path} holds NUL characters, or is not UTF-8, UTF-16 or Windows-1252; save it as 'CSV UTF-8'"
        )
    return io.StringIO(text, newline=None).read()


def map_files[Result](read: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    """Apply `read` to each of `paths`; concurrently if they are remote."""
    return map_ahead(read, paths, CONCURRENT_REQUESTS) if any(map(is_remote, paths)) else map(read, paths)


def matches_content(path: Path, *patterns: bytes) -> bool:
    """Whether the file holds each of the ASCII `patterns`, in UTF-16 too."""
    data = path.read_bytes().replace(b"\0", b"") if path.is_file() else b""
    return all(re.search(pattern, data) for pattern in patterns)


@contextmanager
def report_malformed(path: Path | str, format_name: str, *error_types: type[Exception]) -> Iterator[None]:
    """Refuse `path` by name if parsing it, or using its fields, fails during the block."""
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be {format_name}") from None
    except PARSE_ERRORS + error_types as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{path} is truncated or is not valid {format_name} ({cause})") from error


def normalize_column_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _select_sheet(path: Path, keys: set[str]) -> str:
    """The only sheet of a workbook, or the only one that names one of the columns `keys`."""
    sheets = read_sheets(path)
    heads = {name: ",".join(text.split("\n", 20)[:20]).split(",") for name, text in sheets.items()}
    cells = {name: set(map(normalize_column_name, head)) for name, head in heads.items()}
    if len(names := [name for name in sheets if cells[name] & keys] or list(sheets)) != 1:
        found = ", ".join(names) or "none"
        raise InputError(f"{path} must have one sheet with the table (found: {found}); save that sheet alone")
    return sheets[names[0]]


def read_delimited(path: Path, expected_columns: Collection[str]) -> tuple[pd.DataFrame, str]:
    """A CSV file or a workbook as a table of text, and its delimiter. The header has one of `expected_columns`."""
    import clevercsv

    keys = set(map(normalize_column_name, expected_columns))
    is_workbook = path.suffix.lower() in EXCEL_SUFFIXES
    text = _select_sheet(path, keys) if is_workbook else read_text(path)
    head = "".join(islice(io.StringIO(text[:50_000]), 200))
    dialect = clevercsv.Detector().detect(
        head, delimiters=[","] if is_workbook else [",", ";", "\t", "|"], method="consistency"
    )
    delimiter = (dialect and dialect.delimiter) or ("\t" if path.suffix.lower() == ".tsv" else ",")
    try:
        rows = [[cell for cell in row if cell.strip()] for row in csv.reader(io.StringIO(head), delimiter=delimiter)]
        candidates = [index for index, row in enumerate(rows) if len(row) > 1]
        matches = (index for index in candidates if keys & set(map(normalize_column_name, rows[index])))
        header_index = next(matches, candidates[0] if candidates else 0)
        is_padded = bool(candidates) and all(name.startswith(" ") for name in rows[header_index][1:])  # `path, label`
        options = {"header": None, "dtype": "str", "na_filter": False, "skipinitialspace": is_padded}
        table = pd.read_csv(io.StringIO(text), sep=delimiter, skiprows=header_index, **options).fillna("")
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"{path} is not a well-formed table: {str(error).strip()}") from error
    names = table.iloc[0].str.strip()
    table = table.iloc[1:]
    is_filled = table.apply(lambda column: column.str.strip() != "").astype(bool)
    is_used = (names != "") | is_filled.any()
    table = table.loc[is_filled.any(axis=1), is_used].set_axis(names[is_used].tolist(), axis=1)
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise InputError(f"{path} has two columns named {repeated[0]!r}; rename one")
    return table.reset_index(drop=True), delimiter


def read_json_records(path: Path) -> list[dict[str, Any]]:
    records = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            with report_malformed(f"{path}, line {line_number}", "JSON with one object per line"):
                records.append(dict(json.loads(line).items()))
    return records


def read_json_lines(path: Path) -> pa.Table:
    records = read_json_records(path)
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        if _measure_depth(values) > MAX_NESTING_DEPTH:  # Arrow's conversion would overflow the stack
            raise InputError(f"{path}: the values of {name!r} are nested more than {MAX_NESTING_DEPTH} deep")
        try:
            columns[name] = pa.array(values)
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"{path}: the values of {name!r} must have one type ({error})") from error
    return pa.table(columns)


def _measure_depth(values: list[Any]) -> int:
    depth = 0
    while containers := [value for value in values if isinstance(value, list | dict)]:
        values = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
        depth += 1
    return depth
