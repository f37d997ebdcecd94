"""Encoder selection for a dataset, and loading of a saved encoder."""

from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from PIL import Image

from misift.config import EncoderConfig
from misift.data.content import Item, Items
from misift.data.dataset import Dataset
from misift.data.kind import AnnotationKind
from misift.errors import InputError
from misift.imaging.decoding import DecodeError, count_channels, decode_image
from misift.schema.splits import is_training
from misift.system.files import read_json
from misift.system.hashing import read_fingerprint
from misift.system.parallel import split_range

# By the `kind` in encoder.json: the module whose `load_encoder(directory)` returns an `Encoder`. Imported on use.
ENCODER_MODULES = {
    "vae": "misift.encoders.vae",
    "pretrained": "misift.encoders.pretrained",
    "vision-language": "misift.encoders.vision_language",
}
SMALL_MODEL = "vit_small_patch14_dinov2.lvd142m"
LARGE_MODEL = "vit_base_patch14_dinov2.lvd142m"
NAME_MODEL = "timm/ViT-B-16-SigLIP2"
NAME_MODEL_FILES = ("open_clip_model.safetensors", "tokenizer.json")
NAME_MODEL_SIDE = 224
MAX_VAE_IMAGE_SIDE = 64
MAX_VAE_TRAINING_IMAGES = 100_000
PROFILE_SAMPLE_SIZE = 32


class Encoder(Protocol):
    side: int  # the input size in pixels

    def preprocess(self, image: Image.Image) -> np.ndarray:
        """One image as the uint8 array that `encode` takes."""

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """Embeddings (count, dimensions) of a stack of preprocessed images."""


@dataclass(frozen=True)
class ImageProfile:
    side: int  # the median of the longer side
    channels: int


@dataclass(frozen=True)
class VaeSpec:
    side: int
    channels: int
    latent: int
    seed: int


@dataclass(frozen=True)
class PretrainedSpec:
    name: str
    side: int | None  # None for the model's own input size
    pool_patches: bool  # append the mean patch token to the class token
    precision: str


def sort_content_ids(dataset: Dataset) -> pd.Series:
    return dataset.annotations["content_id"].drop_duplicates().sort_values()


def _measure_shape(item: Item, value_range: tuple[float, float]) -> tuple[int, int]:
    """The longer side, and the number of channels."""
    decoded = decode_image(item, side=MAX_VAE_IMAGE_SIDE, value_range=value_range)
    tile_count = count_channels(item.shape) if isinstance(item, np.ndarray) else 1
    tile_count = 1 if tile_count in (3, 4) else tile_count
    return max(decoded.size[0] // tile_count, decoded.size[1]), tile_count * len(decoded.image.mode)


def measure_shapes(dataset: Dataset, known: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
    """The shapes of a few images, selected by content id and not by row order. `known` ones are not read."""
    content_ids = sort_content_ids(dataset)
    shapes: dict[str, tuple[int, int]] = {}
    last_error = ""
    for block in split_range(len(content_ids), PROFILE_SAMPLE_SIZE):
        selected = content_ids.iloc[block].sort_index()
        shapes |= {content_id: known[content_id] for content_id in selected if content_id in known}
        pending = selected[~selected.isin(list(shapes))]
        content = dataset.content.select(pending.index.to_numpy())
        for content_id, item in zip(pending, content.iter_items(), strict=True):
            try:
                shapes[content_id] = _measure_shape(item, dataset.value_range)
            except DecodeError as error:
                last_error = str(error)
        if len(shapes) >= PROFILE_SAMPLE_SIZE // 2:
            break
    if not shapes:
        raise InputError(f"none of the {len(dataset.annotations):,} images can be read (such as: {last_error})")
    return shapes


def build_profile(shapes: dict[str, tuple[int, int]]) -> ImageProfile:
    sides, channels = np.array(list(shapes.values())).T
    return ImageProfile(int(np.median(sides)), int(np.quantile(channels, 0.7, method="lower")))


def round_vae_side(side: int) -> int:
    """The VAE halves its input twice, so its input size is a multiple of 4."""
    return -(-side // 4) * 4


def select_pretrained(config: EncoderConfig) -> PretrainedSpec:
    name = config.encoder
    if name == "auto":
        name = LARGE_MODEL if config.effort == "thorough" else SMALL_MODEL
    is_preset = name in (SMALL_MODEL, LARGE_MODEL)
    is_fast = config.effort == "fast"
    preset_side = 168 if is_fast else 224
    side = config.image_size or (preset_side if is_preset else None)
    return PretrainedSpec(name, side, is_preset and not is_fast, config.precision)


def select_encoder(profile: ImageProfile, kind: AnnotationKind, config: EncoderConfig) -> VaeSpec | PretrainedSpec:
    is_small_gray = profile.channels == 1 and profile.side <= MAX_VAE_IMAGE_SIDE
    suits_vae = (is_small_gray or profile.channels not in (1, 3)) and not kind.has_regions
    if config.encoder == "vae" or (config.encoder == "auto" and suits_vae):
        side = round_vae_side(config.image_size or int(np.clip(profile.side, 8, 32)))
        return VaeSpec(side, profile.channels, config.latent, config.seed)
    if config.encoder == "auto" and config.effort == "default":
        config = config.model_copy(update={"image_size": config.image_size or kind.select_input_side(profile.side)})
    return select_pretrained(config)


def select_vae_training_items(dataset: Dataset) -> Items:
    content_ids = dataset.annotations["content_id"][is_training(dataset.annotations)].drop_duplicates()
    return dataset.select_items(np.sort(content_ids.sort_values().index[:MAX_VAE_TRAINING_IMAGES]))


def load_encoder(directory: Path) -> Encoder:
    return _load_once(directory, read_fingerprint(directory))


@lru_cache(maxsize=1)
def _load_once(directory: Path, fingerprint: str) -> Encoder:
    module_name = ENCODER_MODULES[describe_encoder(directory)["kind"]]
    return import_module(module_name).load_encoder(directory)


def describe_encoder(directory: Path | None) -> dict[str, Any]:
    if directory is None:
        return {"kind": "given", "name": "given embeddings"}
    settings = read_json(directory / "encoder.json")
    return {key: settings[key] for key in ("kind", "name", "side", "precision")}
