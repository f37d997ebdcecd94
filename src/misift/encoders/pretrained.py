"""Pretrained encoders from timm, run by ONNX Runtime on the CPU and by torch on a GPU."""

import logging
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from misift.encoders.factory import SMALL_MODEL, PretrainedSpec
from misift.errors import DownloadError, InputError
from misift.system.device import get_device
from misift.system.files import read_json, write_json
from misift.system.hashing import hash_file
from misift.system.parallel import map_in_threads

if TYPE_CHECKING:
    from misift.encoders.backbone import Backbone

MAX_TIMEOUT_SECONDS = 24 * 3600
FLOAT32_LAYERS = ("blocks.0/", "blocks.2/mlp/fc2")  # of SMALL_MODEL: they cause 40% of the 8-bit error


@dataclass(frozen=True)
class ModelFiles:
    config: Path
    weights: Path

    @property
    def cache_key(self) -> list[str]:
        return [hash_file(self.config), hash_file(self.weights)]


def _format_load_error(name: str, cause: object) -> str:
    return (
        f"cannot load the pretrained model {name!r} ({str(cause).splitlines()[0]}); name a timm model or a directory "
        "with one in --encoder, or use --encoder vae, which needs no download"
    )


def download_files(repository: str, file_names: Sequence[str]) -> list[Path]:
    """Files of a Hugging Face model. Those that were downloaded before cause no request."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    # The client prefers these variables to its arguments, and fails on a timeout that the system cannot represent.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        cached = {file_name: try_to_load_from_cache(repository, file_name) for file_name in file_names}
        paths = [path if isinstance(path, str) else hf_hub_download(repository, name) for name, path in cached.items()]
    except Exception as error:  # the hub client raises a different type for each failure mode
        raise DownloadError(f"{type(error).__name__}: {error}".splitlines()[0]) from error
    return list(map(Path, paths))


def fetch_model_files(name: str) -> ModelFiles:
    """The files in the directory `name`, or those of the Hugging Face model `name`."""
    file_names = ("config.json", "model.safetensors")
    if Path(name).is_dir():
        if not all(Path(name, file_name).is_file() for file_name in file_names):
            raise InputError(_format_load_error(name, "the directory must hold config.json and model.safetensors"))
        return ModelFiles(*(Path(name, file_name) for file_name in file_names))
    repository = name.removeprefix("hf-hub:") if "/" in name else f"timm/{name}"
    if "/" not in name and "." not in name:
        import timm

        repository = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", "").rstrip("/") or repository
    try:
        return ModelFiles(*download_files(repository, file_names))
    except DownloadError as error:
        raise DownloadError(_format_load_error(name, error)) from error


def build_backbone(spec: PretrainedSpec, files: ModelFiles, device: str) -> Backbone:
    from misift.encoders.backbone import Backbone

    try:
        hub_config = read_json(files.config)
        pretraining = hub_config["pretrained_cfg"]
        arguments = {"num_classes": hub_config["num_classes"], **hub_config.get("model_args", {})}
        trained_size = np.ravel(arguments.get("img_size") or pretraining["input_size"][-2:])
        has_fixed_size = "img_size" in arguments or bool(pretraining.get("fixed_input_size"))
        side = spec.side or int(trained_size[-1])
        # Quantization breaks some models (DINOv2-base falls to 80% accuracy on CIFAR-10), so only one is quantized.
        is_quantizable = f"{hub_config['architecture']}.{pretraining.get('tag')}" == SMALL_MODEL and device == "cpu"
        float_precision = "float16" if device.startswith("cuda") else "float32"
        reduced_precision = "int8" if is_quantizable else float_precision
        settings = {
            "kind": "pretrained",
            "name": Path(spec.name).name if Path(spec.name).is_dir() else spec.name,
            "architecture": hub_config["architecture"],
            "arguments": arguments,
            "side": side,
            "resized": has_fixed_size and bool((trained_size != side).any()),
            "pool_patches": spec.pool_patches,
            "mean": pretraining["mean"],
            "std": pretraining["std"],
            "runtime": "onnx" if device == "cpu" else "torch",
            "precision": reduced_precision if spec.precision == "auto" else "float32",
        }
        return Backbone(settings, files.weights)
    except (KeyError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(_format_load_error(spec.name, f"timm cannot build it: {error}")) from error


def export_encoder(directory: Path, spec: PretrainedSpec, files: ModelFiles, device: str) -> None:
    """Write a self-contained encoder into `directory`: encoder.json, and an ONNX graph or torch weights."""
    import torch

    backbone = build_backbone(spec, files, device)
    settings = backbone.settings
    side = backbone.settings["side"]
    write_json(directory / "encoder.json", settings)
    if settings["runtime"] == "torch":
        shutil.copyfile(files.weights, directory / "model.safetensors")
        return
    graph_path = directory / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(backbone, (torch.zeros(1, 3, side, side),), graph_path, dynamo=False, input_names=["image"])
    if settings["precision"] == "int8":
        _quantize_graph(graph_path)


def _quantize_graph(path: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    excluded = [node.name for node in model.graph.node if any(layer in node.name for layer in FLOAT32_LAYERS)]
    logging.disable(logging.WARNING)  # the quantizer recommends, on the root logger, a step that has no effect here
    try:
        # reduce_range prevents accumulator overflow on processors without VNNI instructions.
        quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_exclude=excluded)
    finally:
        logging.disable(logging.NOTSET)


def resize_image(image: Image.Image, side: int) -> np.ndarray:
    """The whole image, uncropped, as uint8 (side, side, 3)."""
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC).convert("RGB"))


class PretrainedEncoder:
    """An encoder that `export_encoder` wrote. Its embeddings have unit length."""

    def __init__(self, directory: Path) -> None:
        self.settings: dict[str, Any] = read_json(directory / "encoder.json")
        self.side: int = self.settings["side"]
        if self.settings["runtime"] == "torch":
            from misift.encoders.backbone import Backbone

            self.backbone = Backbone(self.settings, directory / "model.safetensors").to(get_device())
            return
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(directory / "model.onnx", options, ["CPUExecutionProvider"])

    def preprocess(self, image: Image.Image) -> np.ndarray:
        return resize_image(image, self.side)

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        if self.settings["runtime"] == "torch":
            embeddings = self.backbone.embed_pixels(pixels)
        else:
            mean = np.asarray(self.settings["mean"], np.float32) * 255
            std = np.asarray(self.settings["std"], np.float32) * 255
            batch = np.ascontiguousarray(((pixels - mean) / std).transpose(0, 3, 1, 2))
            # One image per call: quantization scales are computed per call, and must not depend on the batch.
            outputs = map_in_threads(lambda image: self.session.run(None, {"image": image[None]})[0][0], batch)
            embeddings = np.stack(outputs)
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12)


load_encoder = PretrainedEncoder
