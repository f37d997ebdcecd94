"""Small datasets with known errors, and functions that run the CLI."""

import io
import json
import os
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from misift.config import ExportConfig, Source
from misift.demo import load_digits
from misift.formats.export import write_verified
from misift.formats.registry import open_source
from misift.synthetic.noise import flip_labels

ROOT = Path(__file__).parent.parent
CLASS_NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def make_blobs(count, classes=4, *, spread=1.0, dimensions=12, seed=0):
    """Embeddings around fixed centers, and their ground-truth labels."""
    centers = 3 * np.random.default_rng(99).normal(size=(classes, dimensions))
    labels = np.arange(count) % classes
    return (centers[labels] + spread * np.random.default_rng(seed).normal(size=(count, dimensions))).astype("f"), labels


def flip(labels, rate, seed=1, **options):
    return flip_labels(labels, rate, np.random.default_rng(seed), **options)


def load_small_digits():
    """600 images, their string labels with 10% noise, and the ground truth. Tests share one cached VAE for them."""
    images, true_labels = load_digits()
    return images[:600], CLASS_NAMES[flip(true_labels[:600], 0.1)], CLASS_NAMES[true_labels[:600]]


def draw_photo(seed, tint=0, size=(200, 150)):
    """A sharp, textured scene that is unique to `seed`, in one of three tints."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(60, 200, (6, 8), "u1")).resize(size, Image.Resampling.BICUBIC)
    for corner in rng.random((150, 2)) * size:
        ImageDraw.Draw(image).ellipse((*corner, *(corner + rng.uniform(3, 18, 2))), int(rng.integers(20, 235)))
    return Image.fromarray((np.asarray(image)[..., None] * np.roll([1, 0.45, 0.45], tint)).astype("u1"))


def save_photos(root, seeds, edit=lambda image: image):
    """Class directories `red` and `green`, by the parity of each seed. Returns the relative paths."""
    paths = [f"{('red', 'green')[seed % 2]}/{seed:03}.jpg" for seed in seeds]
    for seed, path in zip(seeds, paths, strict=True):
        save_image(root / path, edit(draw_photo(seed, seed % 2)))
    return paths


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)


def save_class_directories(root, images, labels, *, start=0):
    paths = [f"{label}/{start + row:04}.png" for row, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / path)
    return paths


def save_embeddings(path, embeddings, labels, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, embeddings=embeddings, labels=labels, **arrays)
    return path


def read_tree(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def build_environment(**variables):
    """This process's environment with the project's commands on PATH; None removes a variable."""
    merged = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | variables
    return {name: str(value) for name, value in merged.items() if value is not None}


def run_command(*command, cwd=None, status=0, **variables):
    process = subprocess.run(
        list(map(str, command)), cwd=cwd, env=build_environment(**variables), capture_output=True, text=True
    )
    assert process.returncode == status, process.stdout + process.stderr
    return process


def start_command(*command, **variables):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(list(map(str, command)), env=build_environment(**variables), **options)


def init_git_repository(directory):
    run_command("git", "init", "-q", cwd=directory)
    run_command("git", "config", "user.name", "misift tests", cwd=directory)
    run_command("git", "config", "user.email", "tests@misift.invalid", cwd=directory)


def commit_all(directory, tag):
    for command in (["add", "-A"], ["commit", "-qm", tag], ["tag", tag]):
        run_command("git", *command, cwd=directory)


def list_cache_entries(task):
    return set(Path(os.environ["MISIFT_CACHE_DIR"], "tasks", task).glob("*/[!.]*"))


def write_files(root, files):
    """`files` maps relative names to text, bytes, JSON values, Pillow images, or None for a distinct photo."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            content = draw_photo(zlib.crc32(name.encode()), size=(80, 40))
        if isinstance(content, Image.Image):
            content.save(path, exif=content.getexif())
        elif isinstance(content, dict):
            path.write_text(json.dumps(content))
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read_dataset(path, **options):
    return open_source(Source(path=path, **options))


def list_rows(path, **options):
    """Each annotation's id, label and split as text, sorted."""
    annotations = read_dataset(path, **options).annotations
    return sorted(map(tuple, annotations[["id", "label", "split"]].astype("str").fillna("").to_numpy()))


def rewrite_source(
    path, destination, *, keep=lambda annotations: np.ones(len(annotations), bool), config=None, **options
):
    """Export the rows that `keep` selects, without an audit."""
    dataset = read_dataset(path, **options)
    destination.mkdir()
    indices = np.flatnonzero(keep(dataset.annotations))
    write_verified(dataset, indices, dataset.annotations["label"], destination, ExportConfig(**(config or {})))
    return destination


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def encode_image(image, format_name="JPEG"):
    file = io.BytesIO()
    image.save(file, format_name)
    return file.getvalue()
