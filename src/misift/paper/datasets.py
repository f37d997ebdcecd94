"""The experiments' datasets, each as uint8 images and labels in a training and a test split."""

import hashlib
import os
import socket
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import numpy as np

from misift.config import Source
from misift.demo import load_digits
from misift.encoders.factory import build_profile, measure_shapes
from misift.errors import DownloadError, InputError
from misift.formats import idx
from misift.formats.registry import open_source
from misift.imaging.decoding import map_images
from misift.schema.labels import format_labels, validate_classes
from misift.schema.splits import is_held_out
from misift.synthetic.noise import sample_row_mask

SOCKET_TIMEOUT_SECONDS = 30
IDX_FILES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}


@dataclass(frozen=True)
class PublishedDataset:
    torchvision_name: str
    directory_variable: str  # the environment variable that names a local copy
    checksums: Sequence[str]  # SHA-256 of the decompressed IDX_FILES


PUBLISHED = {
    "mnist": PublishedDataset(
        "MNIST",
        "MISIFT_MNIST_DIR",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion-mnist": PublishedDataset(
        "FashionMNIST",
        "MISIFT_FASHION_MNIST_DIR",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
}


def read_published(published: PublishedDataset, directory: Path) -> dict[str, np.ndarray]:
    arrays = {}
    for (key, name), checksum in zip(IDX_FILES.items(), published.checksums, strict=True):
        candidates = (directory / name, directory / f"{name}.gz")
        path = next(filter(Path.is_file, candidates), None)
        if path is None:
            raise InputError(f"{published.directory_variable} is {directory}, which holds neither {name} nor {name}.gz")
        data = idx.read_decompressed(path)
        if hashlib.sha256(data).hexdigest() != checksum:
            raise InputError(
                f"{path} is not {published.torchvision_name}'s: its checksum differs; "
                f"check {published.directory_variable}"
            )
        arrays[key] = idx.parse_array(data, path)
    return arrays


def fetch_published(published: PublishedDataset) -> dict[str, np.ndarray]:
    """Read the directory in `published.directory_variable`, or else download from torchvision's mirrors."""
    if local_directory := os.environ.get(published.directory_variable):
        return read_published(published, Path(local_directory))
    import torchvision

    socket.setdefaulttimeout(SOCKET_TIMEOUT_SECONDS)  # torchvision sets no timeout
    with tempfile.TemporaryDirectory() as directory:
        try:
            downloaded = getattr(torchvision.datasets, published.torchvision_name)(directory, download=True)
        except (RuntimeError, OSError, HTTPException) as error:
            raise DownloadError(
                f"cannot download {published.torchvision_name} ({' '.join(str(error).split())}); set "
                f"{published.directory_variable} to a directory that holds the four IDX files"
            ) from error
        finally:
            socket.setdefaulttimeout(None)
        return read_published(published, Path(downloaded.raw_folder))


def _load_user_dataset(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A user's readable, labeled images resized to at most 32 pixels per side, their labels, and the held-out mask."""
    if not path.exists():
        raise InputError(
            f"dataset must be digits, {', '.join(PUBLISHED)} or the path of a source (found: {str(path)!r})"
        )
    dataset = open_source(Source(path=path))
    if not dataset.has_images:
        raise InputError(f"{path} holds embeddings, and the experiments need images")
    validate_classes(dataset.annotations["label"], has_images=False)  # the experiment needs labels
    profile = build_profile(measure_shapes(dataset, {}))
    side = min(profile.side, 32)
    mode = "RGB" if profile.channels == 3 else "L"
    items = dataset.select_items(np.arange(len(dataset.annotations)))
    batches = map_images(lambda decoded: np.asarray(decoded.image.resize((side, side)).convert(mode)), items, side=side)
    images = [image for batch in batches for image in batch]
    is_readable = np.array([isinstance(image, np.ndarray) for image in images])
    rows = np.flatnonzero(dataset.annotations["label"].notna() & is_readable)
    if len(rows) < len(images):
        print(f"Skipped {len(images) - len(rows):,} unreadable or unlabeled samples; misift clean lists them.")
    samples = dataset.annotations.iloc[rows]
    return (
        np.array([images[row] for row in rows]),
        format_labels(samples["label"]).to_numpy(str),
        is_held_out(samples["split"]),
    )


def fetch_dataset(name: str) -> dict[str, np.ndarray]:
    """x_train, y_train, x_test and y_test. Without a test split, a random 20% of the rows are held out."""
    if name in PUBLISHED:
        return fetch_published(PUBLISHED[name])
    if name == "digits":
        images, labels = load_digits()
        is_test = np.zeros(len(labels), bool)
    else:
        images, labels, is_test = _load_user_dataset(Path(name))
    if is_test.all() or not is_test.any():
        is_test = sample_row_mask(len(labels), 0.2, np.random.default_rng(0))
    return {
        "x_train": images[~is_test],
        "y_train": labels[~is_test],
        "x_test": images[is_test],
        "y_test": labels[is_test],
    }
