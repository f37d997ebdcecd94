"""Obtain the vision-language model, and embed class names with it."""

from pathlib import Path

import numpy as np
from prefect import task

from misift.encoders.factory import NAME_MODEL, NAME_MODEL_FILES, NAME_MODEL_SIDE
from misift.encoders.pretrained import download_files
from misift.orchestration.cache import CachedResult, write_result
from misift.orchestration.options import RETRY_DOWNLOADS, UNCACHED, cache_by_content
from misift.system.files import read_json, write_json

NAMES_FILE = "names.npy"


@task(**UNCACHED, **RETRY_DOWNLOADS)
def fetch_name_model() -> list[str]:
    """The paths of its weights and its tokenizer. They hold the model's revision, and so identify its content."""
    return list(map(str, download_files(NAME_MODEL, NAME_MODEL_FILES)))


@task(**cache_by_content())
def export_name_encoder(weights: str, tokenizer: str) -> CachedResult:
    settings = {"kind": "vision-language", "name": NAME_MODEL, "side": NAME_MODEL_SIDE, "precision": "float32"}
    settings |= {"weights": weights, "tokenizer": tokenizer}
    return write_result(lambda directory: write_json(directory / "encoder.json", settings))


@task(**cache_by_content())
def embed_names(names: list[str], encoder_directory: Path) -> CachedResult:
    from misift.encoders import vision_language

    settings = read_json(encoder_directory / "encoder.json")
    weights = vision_language.build_classifier(names, Path(settings["weights"]), Path(settings["tokenizer"]))
    return write_result(lambda directory: np.save(directory / NAMES_FILE, weights))
