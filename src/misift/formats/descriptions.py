"""The file of `--class-names`: a name or a description for each class."""

import csv
from collections.abc import Collection
from pathlib import Path

import yaml

from misift.errors import InputError
from misift.formats.excel import EXCEL_SUFFIXES, read_sheets
from misift.formats.text import read_text, report_malformed
from misift.schema.labels import normalize_spelling

DELIMITERS = "\t;,:| "


def _parse_document(path: Path) -> list[tuple[str, str]]:
    """A JSON or YAML mapping from labels to names, or a list of names for the labels from 0 on."""
    with report_malformed(path, "JSON or YAML", yaml.YAMLError):
        document = yaml.load(read_text(path).replace("\t", " "), yaml.BaseLoader)  # which keeps 007 and no as text
    pairs = list(document.items()) if isinstance(document, dict) else list(enumerate(document or ()))
    if isinstance(document, str) or not all(isinstance(name, str) for _, name in pairs):
        raise InputError(f"{path} must map each label to one text, or be a list of texts")
    return [(str(label), name) for label, name in pairs]


def _parse_lines(path: Path, keys: Collection[str]) -> list[tuple[str, str]]:
    """Lines that start with a label; or else names alone, for the labels from 0 on."""
    text = "\n".join(read_sheets(path).values()) if path.suffix.lower() in EXCEL_SUFFIXES else read_text(path)
    lines = [line.strip() for line in text.splitlines() if line.strip()]

    def split_lines(delimiter: str) -> list[tuple[str, str]]:
        with report_malformed(path, "delimited text", csv.Error):
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "))
        return [(label, " ".join(cells)) for label, *cells in rows if normalize_spelling(label) in keys and cells]

    if pairs := max(map(split_lines, DELIMITERS), key=len):
        return pairs
    expected_keys = set(map(str, range(len(lines))))
    if not {"0", str(len(lines) - 1)} <= set(keys) <= expected_keys:  # a header or a gap would shift all names
        raise InputError(
            f"each line of {path} must start with a label, unless its {len(lines):,} lines are the names of the labels "
            f"0 to {len(lines) - 1} (labels: {', '.join(sorted(keys)[:10])})"
        )
    return [(str(index), line) for index, line in enumerate(lines)]


def read_descriptions(path: Path, labels: Collection[str]) -> dict[str, str]:
    """The description of each of `labels` that the file has. Its other entries are ignored."""
    if not path.is_file():
        raise InputError(f"--class-names must be an existing file (found: {path})")
    labels_by_key = {normalize_spelling(label): label for label in labels}
    is_document = path.suffix.lower() in (".json", ".yaml", ".yml")
    descriptions: dict[str, str] = {}
    for key, text in _parse_document(path) if is_document else _parse_lines(path, labels_by_key):
        label = labels_by_key.get(normalize_spelling(key))
        if label and text.strip() and descriptions.setdefault(label, text.strip()) != text.strip():
            raise InputError(f"{path} describes the label {label!r} twice: as {descriptions[label]!r} and as {text!r}")
    if not descriptions:
        raise InputError(f"{path} describes none of the labels (labels: {', '.join(sorted(labels)[:10])})")
    return descriptions
