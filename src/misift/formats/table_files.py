"""Loading the files of a table, and finding its label and content columns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from misift.config import ColumnConfig
from misift.errors import InputError
from misift.formats import arrow, one_hot, parquet
from misift.formats.columns import (
    COLUMN_NAMES,
    MissingColumnError,
    are_identifiers,
    find_column,
    find_content_columns,
    holds_bytes,
    list_columns,
)
from misift.formats.excel import EXCEL_SUFFIXES
from misift.formats.text import read_delimited, read_json_lines
from misift.schema.samples import MAX_SAMPLES

TABLE_FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    **dict.fromkeys(EXCEL_SUFFIXES, "xlsx"),
}


@dataclass(frozen=True)
class LoadedTables:
    tables: list[pa.Table]  # one per file, without image bytes
    schema: pa.Schema  # of the files
    content_columns: list[str]
    layout: dict[str, Any]


def load_tables(files: list[Path], config: ColumnConfig) -> LoadedTables:
    formats = {TABLE_FORMATS.get(file.suffix.lower(), "arrow") for file in files}
    if len(formats) > 1:
        raise InputError(f"{files[0]} and {files[-1]} must have one format (found: {', '.join(sorted(formats))})")
    layout = {"format": formats.pop(), "name": files[0].name}
    if layout["format"] in ("parquet", "arrow"):
        loaded = _load_columnar_tables(files, config, layout)
    else:
        loaded = _load_text_tables(files, config, layout)
    if loaded.layout["label"] is None:
        return _decode_one_hot_labels(loaded, config)
    return loaded


def read_text_table(path: Path, expected_columns: list[str]) -> tuple[pa.Table, dict[str, str]]:
    """A CSV, TSV or JSON Lines file, and the layout entries needed to write it again."""
    if TABLE_FORMATS[path.suffix.lower()] == "jsonl":
        return read_json_lines(path), {}
    frame, delimiter = read_delimited(path, expected_columns)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return table.replace_schema_metadata(), {"delimiter": delimiter}


def _load_text_tables(files: list[Path], config: ColumnConfig, layout: dict[str, Any]) -> LoadedTables:
    expected_columns = [config.label_column] if config.label_column else COLUMN_NAMES["label"].split()
    tables, dialects = zip(*(read_text_table(file, expected_columns) for file in files), strict=True)
    try:
        schema = pa.unify_schemas([table.schema for table in tables], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"the columns of {files[0]} and {files[-1]} must have the same types ({error})") from error
    content_columns, column_layout = _find_columns(schema, config, layout["name"])
    return LoadedTables(list(tables), schema, content_columns, layout | dialects[0] | column_layout)


def _load_columnar_tables(files: list[Path], config: ColumnConfig, layout: dict[str, Any]) -> LoadedTables:
    schemas, row_counts = zip(*map(_read_schema, files), strict=True)
    if sum(row_counts) > MAX_SAMPLES:
        raise InputError(f"the limit is {MAX_SAMPLES:,} samples (found: {sum(row_counts):,})")
    schema = schemas[0]
    for file, file_schema in zip(files, schemas, strict=True):
        if not file_schema.equals(schema):
            raise InputError(
                f"{files[0]} and {file} have different columns; name one file, or a directory of one dataset"
            )
    content_columns, column_layout = _find_columns(schema, config, layout["name"])
    layout = layout | column_layout

    main = layout["main"]
    field = schema.field(main)
    loaded_columns = schema.names
    if holds_bytes(field):  # image bytes stay on disk; only siblings such as `path` are read
        layout["packed"] = "struct" if pa.types.is_struct(field.type) else "bytes"
        siblings = [child.name for child in field.flatten() if child.name not in (main, f"{main}.bytes")]
        loaded_columns = [column for column in schema.names if column != main] + siblings
    tables = [
        _read_columns(file, loaded_columns).replace_schema_metadata(file_schema.metadata)
        for file, file_schema in zip(files, schemas, strict=True)
    ]
    if layout["label"] is not None:
        tables, class_names = parquet.unify_class_names(tables, files, layout["label"])
        if class_names:
            layout["class_names"] = class_names
    return LoadedTables(tables, schema, content_columns, layout)


def _find_columns(schema: pa.Schema, config: ColumnConfig, file_name: str) -> tuple[list[str], dict[str, Any]]:
    """The content columns, and the layout entries that name each column's role. `label` may be None."""
    label_column = find_column(schema.names, "label", config.label_column, file_name)
    if label_column is None and "objects" in schema.names:
        raise InputError(
            f"{file_name} has boxes in the column objects, "
            "which misift reads only from a metadata.jsonl beside image files"
        )
    try:
        content_columns = find_content_columns(schema, label_column or "", config, file_name)
    except MissingColumnError:
        if label_column:
            raise
        raise _build_missing_label_error(schema, file_name) from None
    return content_columns, {"label": label_column, "main": content_columns[0], "order": schema.names}


def _decode_one_hot_labels(loaded: LoadedTables, config: ColumnConfig) -> LoadedTables:
    """Add a label column. Without indicator columns, only a table of image bytes and ids is valid: it is unlabeled."""
    layout = loaded.layout
    tables, indicator_columns = one_hot.add_label_column(loaded.tables, loaded.content_columns, layout["name"])
    is_valid = indicator_columns or (
        "packed" in layout and are_identifiers(loaded.schema.names, layout["main"], config)
    )
    if not is_valid:
        raise _build_missing_label_error(loaded.schema, layout["name"])
    layout = layout | {"one_hot": indicator_columns, "label": one_hot.LABEL_COLUMN}
    return LoadedTables(tables, loaded.schema, loaded.content_columns, layout)


def _build_missing_label_error(schema: pa.Schema, file_name: str) -> MissingColumnError:
    return MissingColumnError(
        f"{file_name} has no label column {list_columns(schema.names)}; name it with --label-column"
    )


def _read_schema(path: Path) -> tuple[pa.Schema, int]:
    """The schema and the row count of a Parquet or Arrow file."""
    if path.suffix == ".arrow":
        table = arrow.read_table(path)
        return table.schema, len(table)
    return parquet.read_metadata(path)


def _read_columns(path: Path, names: list[str]) -> pa.Table:
    if path.suffix == ".arrow":
        return arrow.select_columns(arrow.read_table(path), names)
    with parquet.open_file(path) as file:
        return file.read(names)
