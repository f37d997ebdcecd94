"""The file of `--class-names`: a name or a description for each class."""

import csv
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import yaml

from misift.errors import InputError
from misift.formats.excel import EXCEL_SUFFIXES, read_sheets
from misift.formats.text import normalize_column_name, read_text, report_malformed
from misift.schema.labels import normalize_cell

DELIMITERS = "\t;,:|"
DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml")
NESTED_KEYS = ("names", "id2label")  # of YOLO's and Hugging Face's configurations
DESCRIPTION_COLUMNS = ("description", "name", "classname", "displayname")
type Rows = list[list[str]]


def _is_code(cell: str) -> bool:
    return re.fullmatch(r"[a-z]?-?[\d.]+|null|~|", cell.strip()) is not None


def _number_names(path: Path, names: list[str], keys: Collection[str]) -> Rows:
    """For the labels from 0 on. A header or a gap would shift all names, so the first and last label must occur."""
    indices = [normalize_cell(str(index)) for index in range(len(names))]
    if not names or not {indices[0], indices[-1]} <= set(keys) <= set(indices):
        raise InputError(
            f"{path} must pair each label with a name, unless it lists the names of the labels 0 to N in order "
            f"(found: {len(names):,} entries for {len(keys):,} labels)"
        )
    return [[str(index), name] for index, name in enumerate(names)]


def _parse_document(path: Path, keys: Collection[str]) -> Rows:
    with report_malformed(path, "JSON or YAML", yaml.YAMLError):
        document = yaml.load(read_text(path).replace("\t", " "), yaml.BaseLoader)  # which keeps 007 and no as text
    if isinstance(document, dict):
        document = next((document[key] for key in NESTED_KEYS if key in document), document)
    if isinstance(document, dict):
        rows = [[key, *value] if isinstance(value, list) else [key, value] for key, value in document.items()]
    else:
        rows = _number_names(path, document if isinstance(document, list) else [], keys)
    if not all(isinstance(cell, str) for row in rows for cell in row):
        raise InputError(f"{path} must map each label to text, or be a list of texts")
    return rows


def _count_labels(rows: Rows, keys: Collection[str]) -> list[int]:
    """Per column that all rows have, the number of distinct labels in it."""
    return [len(set(map(normalize_cell, column)) & set(keys)) for column in zip(*rows, strict=False)]


def _parse_lines(path: Path, keys: Collection[str]) -> Rows:
    text = "\n".join(read_sheets(path).values()) if path.suffix.lower() in EXCEL_SUFFIXES else read_text(path)
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    tables = []
    for delimiter in DELIMITERS:
        with suppress(csv.Error):  # the quotes do not fit this delimiter
            reader = csv.reader(
                (f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
            )
            tables.append(list(reader))
    spaced_rows = [re.split(r"[.)]?\s+", line, maxsplit=1) for line in lines]
    if all(_is_code(row[0]) or normalize_cell(row[0]) in keys for row in spaced_rows[1:]):
        tables.append(spaced_rows)
    tables = [rows for rows in tables if rows and min(map(len, rows)) > 1 and any(_count_labels(rows, keys))]
    return max(tables, key=lambda rows: max(_count_labels(rows, keys))) if tables else _number_names(path, lines, keys)


def read_descriptions(path: Path, labels: Collection[str]) -> dict[str, str]:
    """The description of each of `labels` that the file has. Its other entries are ignored."""
    if not path.is_file():
        raise InputError(f"--class-names must be an existing file (found: {path})")
    labels_by_key = {normalize_cell(label): label for label in labels}
    parse_rows = _parse_document if path.suffix.lower() in DOCUMENT_SUFFIXES else _parse_lines
    rows = parse_rows(path, labels_by_key)
    label_counts = _count_labels(rows, labels_by_key) or [0]
    label_column = label_counts.index(max(label_counts))
    header = [normalize_column_name(cell) for row in rows[:1] for cell in row]
    named_columns = [header.index(name) for name in DESCRIPTION_COLUMNS if name in header[: len(label_counts)]]
    named_columns = [column for column in named_columns if column != label_column]
    descriptions: dict[str, str] = {}
    for row in rows:
        label = labels_by_key.get(normalize_cell(row[label_column]))
        cells = [row[named_columns[0]]] if named_columns else row[:label_column] + row[label_column + 1 :]
        text = ", ".join(cell.strip() for cell in cells if not _is_code(cell))
        if label and text and descriptions.setdefault(label, text) != text:
            raise InputError(f"{path} describes the label {label!r} twice: as {descriptions[label]!r} and as {text!r}")
    if not descriptions:
        raise InputError(f"{path} describes none of the labels (labels: {', '.join(sorted(labels)[:10])})")
    return descriptions
