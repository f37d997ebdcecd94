"""A small convolutional, denoising and contrastive variational autoencoder. Its posterior means are the embeddings."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

from misift.data.content import Items
from misift.encoders.factory import VaeSpec
from misift.imaging.decoding import map_images
from misift.system.device import get_device
from misift.system.files import read_json, write_json
from misift.system.progress import track_progress

BATCH_SIZE = 128
# Chosen on MNIST by nearest-neighbor accuracy: at a weight of 1, half of the latent dimensions go unused.
KL_WEIGHT = 0.2
# More contrast or warping helps digits and hurts clothes, whose classes differ in fine shape details.
CONTRAST_WEIGHT = 8.0
TEMPERATURE = 0.2
# Standard deviations of the warps, as fractions of side / 2.
AFFINE_SHIFT = 0.06
ELASTIC_SHIFT = 0.07

LEARNING_RATE = 4e-3
VIEWS_PER_IMAGE = 60
MIN_STEPS = 600
MAX_STEPS = 3000


def resize_image(image: Image.Image, side: int, channels: int) -> np.ndarray:
    """An image as uint8 (channels, side, side). Non-RGB channels arrive tiled in one grayscale image."""
    if channels == 3:
        resized = image.resize((side, side), Image.Resampling.BILINEAR).convert("RGB")
        return np.asarray(resized).transpose(2, 0, 1)
    tiled = np.asarray(image.resize((side * channels, side), Image.Resampling.BILINEAR).convert("L"))
    return tiled.reshape(side, channels, side).transpose(1, 0, 2)


def _build_network(side: int, channels: int, latent: int) -> nn.Module:
    stride = 2 if side > 12 else 1
    feature_side = side // (2 * stride)
    network = nn.Sequential(
        nn.Conv2d(channels, 16, 5, stride, 2),
        nn.SiLU(),
        nn.Conv2d(16, 32, 3, 2, 1),
        nn.SiLU(),
        nn.Flatten(),
        nn.Linear(32 * feature_side**2, 256),
        nn.SiLU(),
        nn.Linear(256, 2 * latent),
    )
    return network.to(memory_format=torch.channels_last)


def _augment_twice(images: torch.Tensor) -> torch.Tensor:
    """The images with noise of a random strength added, and then the same images slightly warped."""
    count = len(images)
    noise_strengths = torch.rand(count, 1, 1, 1)
    noised = (images + noise_strengths * torch.randn_like(images)).clamp(0, 1)
    transforms = torch.eye(2, 3) + AFFINE_SHIFT * torch.randn(count, 2, 3)
    grid = functional.affine_grid(transforms, list(images.shape), False)
    coarse_displacements = ELASTIC_SHIFT * torch.randn(count, 2, 4, 4)
    displacements = functional.interpolate(coarse_displacements, images.shape[2:], mode="bilinear")
    grid += displacements.permute(0, 2, 3, 1)
    warped = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return torch.cat([noised, warped])


def _compute_contrastive_loss(means: torch.Tensor) -> torch.Tensor:
    """The contrastive (InfoNCE) loss: each view must identify its image's other view in the batch."""
    directions = functional.normalize(means)
    similarity = (directions @ directions.T / TEMPERATURE).fill_diagonal_(-torch.inf)
    positive_indices = torch.arange(len(means), device=means.device).roll(len(means) // 2)
    return functional.cross_entropy(similarity, positive_indices, reduction="sum")


def train_vae(directory: Path, spec: VaeSpec, items: Items) -> None:
    batches = map_images(lambda decoded: resize_image(decoded.image, spec.side, spec.channels), items, side=spec.side)
    # Sorting by pixel values makes the weights independent of the row order and the file format.
    distinct_images = sorted(
        {pixels.tobytes() for batch in batches for pixels in batch if isinstance(pixels, np.ndarray)}
    )
    images = np.frombuffer(bytearray().join(distinct_images), np.uint8).reshape(-1, spec.channels, spec.side, spec.side)
    fit_vae(images, directory, latent=spec.latent, seed=spec.seed)


def fit_vae(pixels: np.ndarray, directory: Path, *, latent: int, seed: int) -> None:
    """Fit to uint8 images (count, channels, side, side), with side a multiple of 4, and save into `directory`."""
    count, channels, side, _ = pixels.shape
    max_value = max(1, int(pixels.max()))
    step_count = int(np.clip(VIEWS_PER_IMAGE * count // BATCH_SIZE, MIN_STEPS, MAX_STEPS))
    images = torch.from_numpy(pixels)
    device = get_device()
    with torch.random.fork_rng(devices=[]):  # every random number is drawn on the CPU, whatever the device
        torch.default_generator.manual_seed(seed)
        encoder = _build_network(side, channels, latent).to(device)
        decoder = nn.Sequential(
            nn.Linear(latent, 128), nn.SiLU(), nn.Linear(128, 256), nn.SiLU(), nn.Linear(256, channels * side**2)
        ).to(device)
        optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], LEARNING_RATE, fused=True)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=step_count, pct_start=0.1)
        for _ in track_progress(range(step_count), "Training the VAE"):
            batch = images[torch.randint(count, (BATCH_SIZE // 2,))] / max_value
            views = _augment_twice(batch).to(device)
            mean, log_variance = encoder(views - 0.3).chunk(2, dim=1)
            log_variance = log_variance.clamp(-12, 6)
            standard_deviation = (log_variance / 2).exp()
            latent_sample = mean + torch.randn(mean.shape).to(device) * standard_deviation
            logits = decoder(latent_sample)
            targets = batch.flatten(1).repeat(2, 1).to(device)
            reconstruction_loss = functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
            kl_divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
            optimizer.zero_grad()
            # The reconstruction loss is scaled to 784 values, so that one KL weight serves every image size.
            loss = (
                reconstruction_loss * 784 / logits.shape[1]
                + KL_WEIGHT * kl_divergence
                + CONTRAST_WEIGHT * _compute_contrastive_loss(mean)
            )
            (loss / BATCH_SIZE).backward()
            optimizer.step()
            scheduler.step()
    state = {key: value.cpu().contiguous() for key, value in encoder.state_dict().items()}
    save_file(state, directory / "model.safetensors")
    shape = {"side": side, "channels": channels, "latent": latent, "brightest": max_value}
    write_json(directory / "encoder.json", {"kind": "vae", "name": "vae", "precision": "float32", **shape})


class VaeEncoder:
    """An encoder that `fit_vae` wrote."""

    def __init__(self, directory: Path) -> None:
        self.config = read_json(directory / "encoder.json")
        self.side: int = self.config["side"]
        with torch.random.fork_rng(devices=[]):
            self.network = _build_network(self.side, self.config["channels"], self.config["latent"])
        self.network.load_state_dict(load_file(directory / "model.safetensors"))
        self.network.to(get_device())

    def preprocess(self, image: Image.Image) -> np.ndarray:
        return resize_image(image, self.side, self.config["channels"])

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """Posterior means of uint8 images (count, channels, side, side)."""
        # Batches are always full, since the kernel selection, and so the rounding, depends on the batch size.
        batch_count = math.ceil(len(pixels) / BATCH_SIZE)
        padded = np.zeros((batch_count * BATCH_SIZE, *pixels.shape[1:]), np.uint8)
        padded[: len(pixels)] = pixels
        with torch.inference_mode():
            batches = torch.from_numpy(padded).split(BATCH_SIZE)
            outputs = [self.network(batch.to(get_device()) / self.config["brightest"] - 0.3) for batch in batches]
        return torch.cat(outputs)[: len(pixels), : self.config["latent"]].cpu().numpy()


load_encoder = VaeEncoder
