"""SigLIP 2, which embeds images and descriptions in one space."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors import safe_open
from timm.layers import GELUTanh, LayerNorm
from timm.models.vision_transformer import Block
from tokenizers import Tokenizer
from torch.nn import functional

from misift.encoders.pretrained import resize_image
from misift.system.device import get_device
from misift.system.files import read_json
from misift.system.parallel import split_range

IMAGE_ARCHITECTURE = "vit_base_patch16_siglip_224"
PROMPT = "a photo of a {}"
HEAD_COUNT = 12
LAYER_COUNT = 12
END_TOKEN = 1
PADDING_TOKEN = 0
BATCH_SIZE = 8
# From the checkpoint's names of a text layer's parameters to those of timm's `Block`.
LAYER_NAMES = {
    "ln_1.": "norm1.",
    "attn.in_proj_": "attn.qkv.",
    "attn.out_proj.": "attn.proj.",
    "ln_2.": "norm2.",
    "mlp.c_fc.": "mlp.fc1.",
    "mlp.c_proj.": "mlp.fc2.",
}


def _load_parameters(weights_path: Path, prefix: str) -> dict[str, torch.Tensor]:
    with safe_open(weights_path, "pt", get_device()) as file:
        names = [name for name in file.offset_keys() if name.startswith(prefix)]
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}


def _tokenize(texts: Sequence[str], tokenizer_path: Path, length: int) -> np.ndarray:
    tokenizer = Tokenizer.from_file(str(tokenizer_path)).compile()
    tokens = np.full((len(texts), length), PADDING_TOKEN)
    for row, text in zip(tokens, texts, strict=True):
        ids = [*tokenizer.encode(text, add_special_tokens=False).ids[: length - 1], END_TOKEN]
        row[: len(ids)] = ids
    return tokens


@torch.inference_mode()
def _embed_texts(texts: Sequence[str], weights_path: Path, tokenizer_path: Path) -> np.ndarray:
    """Embeddings of unit length. The model was trained on lowercase text without punctuation."""
    positions = _load_parameters(weights_path, "text.positional_embedding")[""]
    length, width = positions.shape
    tokens = _tokenize(texts, tokenizer_path, length)
    with safe_open(weights_path, "pt") as file:  # the whole table has 0.8 GB
        table = file.get_slice("text.token_embedding.weight")
        hidden = torch.stack([table[token] for token in tokens.ravel().tolist()])
    hidden = hidden.to(get_device()).reshape(len(texts), length, width) + positions
    with torch.device("meta"):
        layer = Block(width, HEAD_COUNT, qkv_bias=True, act_layer=GELUTanh, norm_layer=LayerNorm)
    for index in range(LAYER_COUNT):
        stored = _load_parameters(weights_path, f"text.transformer.resblocks.{index}.")
        state = {new + kind: stored[old + kind] for old, new in LAYER_NAMES.items() for kind in ("weight", "bias")}
        layer.load_state_dict(state, assign=True)
        for block in split_range(len(hidden), BATCH_SIZE):
            hidden[block] = layer(hidden[block])
    pooled = functional.layer_norm(
        hidden[:, -1], (width,), eps=1e-6, **_load_parameters(weights_path, "text.ln_final.")
    )
    projected = functional.linear(pooled, **_load_parameters(weights_path, "text.text_projection."))
    return functional.normalize(projected).cpu().numpy()


def build_classifier(names: Sequence[str], weights_path: Path, tokenizer_path: Path) -> np.ndarray:
    """(names, dimensions + 1): the weights and the bias of the log odds that a name describes an image."""
    embeddings = _embed_texts([PROMPT.format(name) for name in names], weights_path, tokenizer_path)
    parameters = _load_parameters(weights_path, "logit_")
    biases = np.full(len(names), parameters["bias"].item())
    return np.column_stack([parameters["scale"].exp().item() * embeddings, biases])


class ImageEncoder:
    """The `Encoder` of a directory whose encoder.json names the checkpoint. Its embeddings have unit length."""

    def __init__(self, directory: Path) -> None:
        settings = read_json(directory / "encoder.json")
        self.side: int = settings["side"]
        with torch.device("meta"):
            self.model = timm.create_model(IMAGE_ARCHITECTURE, num_classes=0, act_layer="gelu_tanh").eval()
        self.model.load_state_dict(_load_parameters(Path(settings["weights"]), "visual.trunk."), assign=True)

    def preprocess(self, image: Image.Image) -> np.ndarray:
        return resize_image(image, self.side)

    @torch.inference_mode()
    def encode(self, pixels: np.ndarray) -> np.ndarray:
        images = torch.from_numpy(pixels).to(get_device()).permute(0, 3, 1, 2) / 127.5 - 1
        embeddings = torch.cat([self.model(batch) for batch in images.split(BATCH_SIZE)])
        return functional.normalize(embeddings).cpu().numpy()


load_encoder = ImageEncoder
