"""Python objects as sources. Each is saved into the cache as a file, so that flows and exports can read it."""

import copy
import os
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from misift.config import Source
from misift.data.content import ArrayContent, FileContent
from misift.errors import InputError
from misift.formats.directories import LISTING_FILE, list_samples
from misift.formats.location import Location
from misift.formats.parquet import IMAGE_TYPE, ROW_GROUP_SIZE, open_writer, write_records
from misift.formats.registry import read_source
from misift.imaging.decoding import encode_losslessly
from misift.schema.labels import UNLABELED_INDEX, disambiguate_class_names, format_labels, parse_labels
from misift.system.environment import get_cache_directory
from misift.system.files import create_staging_directory, write_atomically
from misift.system.hashing import hash_file


def save_to_cache(write: Callable[[Path], Path]) -> Path:
    """Call `write(directory)`, and move the file that it returns to a content-addressed path in the cache."""
    with create_staging_directory(get_cache_directory() / "sources") as directory:
        file = write(directory)
        with write_atomically(target := directory.parent / hash_file(file)[:32] / file.name) as staging_path:
            file.rename(staging_path)
        return target


def save_object(source: Any) -> Path:
    """The path of a snapshot of a DataFrame, a torchvision or Hugging Face dataset, or (samples, labels)."""
    if isinstance(source, pd.DataFrame):
        return save_to_cache(lambda directory: _save_frame(source, directory / "data.parquet"))
    if type(source).__module__.startswith("datasets."):
        return save_to_cache(lambda directory: _save_hugging_face(source, directory / "data.parquet"))
    if isinstance(source, Mapping):
        return _save_splits(source)
    if isinstance(source, tuple) and len(source) == 2:
        return save_to_cache(lambda directory: _save_arrays(*source, directory / "data.npz"))
    if not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        raise InputError(
            "a source is a path, a DataFrame, a torchvision or Hugging Face dataset or two arrays, not "
            f"{type(source).__name__}"
        )
    if not len(source):
        raise InputError(f"the {type(source).__name__} holds no samples")
    is_image_folder = type(source).__getitem__.__qualname__ == "DatasetFolder.__getitem__"
    if is_image_folder and getattr(source.loader, "__name__", "") in ("default_loader", "pil_loader"):
        return _save_image_folder(source)
    return save_to_cache(lambda directory: _save_samples(_remove_transforms(source), directory))


def _save_splits(parts: Mapping[Any, Any]) -> Path:
    """One snapshot of several objects, whose keys become the splits."""
    if not parts or any(isinstance(part, str | os.PathLike | Mapping) for part in parts.values()):
        raise InputError("a dict source maps split names to DataFrames, datasets or (samples, labels) pairs")
    if all(isinstance(part, pd.DataFrame) for part in parts.values()):
        return save_object(pd.concat([part.assign(split=str(name)) for name, part in parts.items()]))
    if all(type(part).__module__.startswith("datasets.") for part in parts.values()):
        import datasets

        return save_object(datasets.DatasetDict(parts))
    splits = {
        str(name): read_source(Source(path=save_object(part), root=Path.cwd(), single_label=True))
        for name, part in parts.items()
    }
    frames = [
        part.annotations.assign(id=f"{name}/" + part.annotations["id"], split=name) for name, part in splits.items()
    ]
    table = pd.concat(frames, ignore_index=True)
    contents = [part.files for part in splits.values()]
    if all(isinstance(content, FileContent) for content in contents):
        table["path"] = [str(path) for content in contents for path in cast(FileContent, content).paths]
        return save_to_cache(lambda directory: _save_frame(table, directory / LISTING_FILE))
    items = chain.from_iterable(content.iter_items() for content in contents)
    if all(isinstance(content, ArrayContent) for content in contents):
        arrays = list(items)
        if len({np.shape(item) for item in arrays}) > 1:  # type: ignore[arg-type]
            raise InputError(f"the samples of the splits {', '.join(splits)} must have one shape")
        split_names = table["split"].to_numpy(str)
        return save_to_cache(
            lambda directory: _save_arrays(arrays, table["label"], directory / "data.npz", split=split_names)
        )
    table["image"] = [{"bytes": item if isinstance(item, bytes) else _encode_cell(item), "path": ""} for item in items]
    return save_object(table)


def _save_hugging_face(source: Any, path: Path) -> Path:
    """A Dataset, or a DatasetDict whose keys become the column split. The class names stay in the file's metadata."""
    import datasets

    if isinstance(source, datasets.DatasetDict):
        parts = [
            part if "split" in part.column_names else part.add_column("split", [str(name)] * len(part))
            for name, part in source.items()
        ]
        source = datasets.concatenate_datasets(parts)
    if not isinstance(source, datasets.Dataset):
        raise InputError(f"a streaming {type(source).__name__} cannot be audited; load it without streaming=True")
    with open_writer(path, source.features.arrow_schema) as writer:
        for table in source.with_format("arrow").iter(ROW_GROUP_SIZE):
            writer.write_table(table.cast(source.features.arrow_schema))
    return path


def _save_arrays(values: Any, labels: Any, path: Path, **others: Any) -> Path:
    labels = parse_labels(labels)
    is_text = labels.hasnans or labels.dtype == "str"
    label_array = format_labels(labels).to_numpy(str) if is_text else np.asarray(list(labels))
    np.savez(path, x=np.asarray(values), labels=label_array, **others)
    return path


def _save_frame(frame: pd.DataFrame, path: Path) -> Path:
    frame = frame.rename(columns=str)
    for name in frame.columns[frame.dtypes == "object"]:
        first = next(iter(frame[name].dropna()), None)
        if isinstance(first, os.PathLike):
            frame[name] = frame[name].map(os.fspath, na_action="ignore")
        elif isinstance(first, Image.Image) or getattr(first, "ndim", 0) > 1:
            frame[name] = frame[name].map(lambda image: {"bytes": _encode_cell(image), "path": ""}, na_action="ignore")
    try:
        frame.to_parquet(path, index=False, row_group_size=1024)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"the DataFrame's columns need distinct names and one type each ({error})") from error
    return path


def _encode_cell(image: Any) -> bytes:
    if not isinstance(image, Image.Image) and np.asarray(image).dtype != np.uint8:
        raise InputError("images in a table must be Pillow images or uint8 arrays; pass others as (images, labels)")
    return encode_losslessly(image if isinstance(image, Image.Image) else Image.fromarray(np.asarray(image)))


def _get_class_names(dataset: Any) -> list[str] | None:
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # torch's Subset
        return _get_class_names(dataset.dataset)
    if getattr(dataset, "target_transform", None) or getattr(dataset, "classes", None) is None:
        return None
    # ImageNet and Imagenette give a tuple of synonyms per class.
    return disambiguate_class_names([str(name[0] if isinstance(name, tuple) else name) for name in dataset.classes])


def _resolve_label(target: Any, class_names: list[str] | None) -> Any:
    label = np.asarray(target).item()
    if label == UNLABELED_INDEX:
        return None
    if not class_names or not isinstance(label, int):
        return label
    if label >= len(class_names):
        raise InputError(f"the dataset names {len(class_names)} classes, but holds the class index {label}")
    return class_names[label]


def _save_image_folder(dataset: Any) -> Path:
    """List the object's own samples, which may differ from its directory. If they do not, return that directory."""
    paths = [Path(os.path.abspath(path)) for path, _ in dataset.samples]  # noqa: PTH100 (normalizes without resolving links)
    root = Path(os.path.commonpath([path.parent.parent for path in paths]))
    class_names = _get_class_names(dataset)
    transform = dataset.target_transform or (lambda target: target)
    listing = pd.DataFrame({"id": [path.relative_to(root).as_posix() for path in paths], "path": list(map(str, paths))})
    listing["label"] = [_resolve_label(transform(target), class_names) for _, target in dataset.samples]
    if root.is_relative_to(os.path.abspath(dataset.root)):  # noqa: PTH100
        location = Location.open(Source(path=root))
        if location.images == location.files and list_samples(location)[["id", "label"]].equals(
            listing[["id", "label"]]
        ):
            return root
    return save_to_cache(lambda directory: _save_frame(listing, directory / LISTING_FILE))


def _remove_transforms(dataset: Any) -> Any:
    """A shallow copy without the image transforms, which are usually random."""
    dataset = copy.copy(dataset)
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        dataset.dataset = _remove_transforms(dataset.dataset)
    for name in ("transform", "transforms"):
        if getattr(dataset, name, None) is not None:
            setattr(dataset, name, None)
    return dataset


def _save_samples(dataset: Any, directory: Path) -> Path:
    if not isinstance(first := dataset[0], tuple | list) or len(first) != 2:
        raise InputError("a dataset must hold (image, label) pairs")
    samples = chain([first], (dataset[index] for index in range(1, len(dataset))))
    if not isinstance(first[0], Image.Image):
        images, targets = zip(*samples, strict=True)
        return _save_arrays(
            np.stack(images), [_resolve_label(target, None) for target in targets], directory / "data.npz"
        )
    class_names = _get_class_names(dataset)
    label_type = pa.string() if class_names else pa.scalar(np.asarray(first[1]).item()).type
    records = (
        {"image": {"bytes": encode_losslessly(image)}, "label": _resolve_label(target, class_names)}
        for image, target in samples
    )
    write_records(directory / "data.parquet", pa.schema({"image": IMAGE_TYPE, "label": label_type}), records)
    return directory / "data.parquet"
