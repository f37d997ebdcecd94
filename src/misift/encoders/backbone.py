"""A timm model as a torch module from images to embeddings."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from torch.nn import functional


class Backbone(torch.nn.Module):
    """`settings` is the content of encoder.json."""

    def __init__(self, settings: dict[str, Any], weights_path: Path) -> None:
        super().__init__()
        self.settings = settings
        arguments = dict(settings["arguments"])
        if settings["resized"]:
            arguments["img_size"] = settings["side"]
        self.model = timm.create_model(settings["architecture"], **arguments)
        state = load_file(weights_path)
        if settings["resized"] and isinstance(self.model, timm.models.VisionTransformer):
            state = timm.models.vision_transformer.checkpoint_filter_fn(state, self.model)  # resamples positions
        self.model.load_state_dict(state)
        self.model.reset_classifier(0)
        self.eval().to(torch.float32)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if not self.settings.get("pool_patches"):
            return self.model(images)
        tokens = self.model.forward_features(images)
        pooled = tokens[:, 0], tokens[:, self.model.num_prefix_tokens :].mean(dim=1)
        return torch.cat([functional.normalize(part) for part in pooled], dim=1)

    def normalize_pixels(self, pixels: np.ndarray) -> torch.Tensor:
        """From uint8 (count, side, side, 3) to the model's input, on its device."""
        device = next(self.parameters()).device
        mean = 255 * torch.tensor(self.settings["mean"], device=device)
        std = 255 * torch.tensor(self.settings["std"], device=device)
        return ((torch.from_numpy(pixels).to(device) - mean) / std).permute(0, 3, 1, 2)

    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        images = self.normalize_pixels(pixels)
        use_float16 = self.settings["precision"] == "float16" and images.is_cuda
        with torch.inference_mode():
            with torch.autocast("cuda", torch.float16, enabled=use_float16):
                embeddings = self(images).float()
            if not embeddings.isfinite().all():  # float16 can overflow
                embeddings = self(images)
            return embeddings.cpu().numpy()
