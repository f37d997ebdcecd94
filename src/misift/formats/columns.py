"""Which column of a table holds the labels, the images or embeddings, the ids and the splits."""

import re

import pyarrow as pa

from misift.config import ColumnConfig
from misift.errors import InputError
from misift.formats.text import normalize_column_name

COLUMN_NAMES = {
    "label": "label labels class classname category target labelname finelabel y",
    "image": "image images img path file filename filepath imagepath imgpath imagefile imagename fname",
    "embedding": "embedding embeddings features vector",
    "id": "id ids sampleid imageid uid",
    "split": "split subset set partition",
}


class MissingColumnError(InputError):
    """A table has no label or content column, so it may not be a dataset at all."""


def list_columns(names: list[str]) -> str:
    return f"(found: {', '.join(names[:30])}{', ...' * (len(names) > 30)})"


def find_column(names: list[str], role: str, requested: str | None, file_name: str) -> str | None:
    """The one column for `role`: the `requested` one, or else one with a standard name, ignoring case."""
    keys = [normalize_column_name(requested)] if requested else COLUMN_NAMES[role].split()
    matches = [requested] if requested in names else [name for name in names if normalize_column_name(name) in keys]
    if requested and not matches:
        raise MissingColumnError(f"{file_name} has no column {requested!r} {list_columns(names)}")
    if len(matches) > 1:
        remedy = (
            "rename all but one" if role == "split" else f"name one with --{role.replace('embedding', 'image')}-column"
        )
        raise InputError(f"{file_name} has several possible {role} columns: {', '.join(map(str, matches))}; {remedy}")
    return matches[0] if matches else None


def are_identifiers(names: list[str], content_column: str, config: ColumnConfig) -> bool:
    """Whether all columns but `content_column` name, split or group the samples, so that none can hold labels."""
    keys = {key for role in ("image", "id", "split") for key in COLUMN_NAMES[role].split()}
    keys |= {normalize_column_name(name) for name in (content_column, config.id_column, config.group_column) if name}
    return keys.issuperset(map(normalize_column_name, names))


def holds_bytes(field: pa.Field) -> bool:
    is_image_struct = pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
    return is_image_struct or field.type in (pa.binary(), pa.large_binary())


def holds_vectors(field: pa.Field) -> bool:
    return pa.types.is_list(field.type) or pa.types.is_large_list(field.type) or pa.types.is_fixed_size_list(field.type)


def find_content_columns(schema: pa.Schema, label_column: str, config: ColumnConfig, file_name: str) -> list[str]:
    """The column of images, paths or vectors, or the numbered columns of an embedding."""
    names = [name for name in schema.names if name != label_column]
    if config.image_column:
        return [str(find_column(names, "image", config.image_column, file_name))]
    by_prefix: dict[str, list[str]] = {}
    for name in names:
        if match := re.fullmatch(r"(\D*)\d+", name):
            by_prefix.setdefault(match[1], []).append(name)
    numbered = [group for group in by_prefix.values() if len(group) > 1]  # x1, y1, x2, y2 are two groups: no embedding
    vector_columns = [name for name in names if holds_vectors(schema.field(name))]
    binary_columns = [name for name in names if holds_bytes(schema.field(name))]
    named = find_column(vector_columns, "embedding", None, file_name) or find_column(
        binary_columns or names, "image", None, file_name
    )
    named_is_id = named and normalize_column_name(named) == normalize_column_name(config.id_column or "")
    if len(numbered) == 1 and not binary_columns and (not named or named_is_id):
        return numbered[0]
    if named or len(binary_columns) == 1:
        return [named or binary_columns[0]]
    raise MissingColumnError(
        f"{file_name} has no column of images or embeddings {list_columns(schema.names)}; name it with --image-column"
    )


def is_split_column(name: str) -> bool:
    return normalize_column_name(name) in COLUMN_NAMES["split"].split()
