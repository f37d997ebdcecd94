"""Cross-fitted fine-tuning of a vision transformer's last blocks, for out-of-sample class probabilities."""

import copy

import numpy as np
import pandas as pd
import timm
import torch
from torch import nn
from torch.nn import functional

from misift.data.content import Items
from misift.encoders.backbone import Backbone
from misift.encoders.factory import PretrainedSpec
from misift.encoders.pretrained import ModelFiles, build_backbone, resize_image
from misift.errors import InputError
from misift.imaging.decoding import map_images
from misift.system.memmap import allocate_array
from misift.system.parallel import split_range
from misift.system.progress import track_progress

FOLD_COUNT = 5
TRAINED_BLOCKS = 3
EPOCHS = 5
MAX_STEPS = 1000
BATCH_SIZE = 32
LEARNING_RATE = 5e-5
HEAD_LEARNING_RATE = 2e-3
LABEL_SMOOTHING = 0.05
PATCH_KEEP_FRACTION = 0.6  # dropping patch tokens regularizes, and shortens each step


class Classifier(nn.Module):
    """The trainable end of the transformer: from the frozen blocks' tokens to class logits."""

    def __init__(self, model: timm.models.VisionTransformer, class_count: int) -> None:
        super().__init__()
        self.blocks = copy.deepcopy(nn.Sequential(*model.blocks[-TRAINED_BLOCKS:], model.norm))
        self.head = nn.Linear(2 * model.embed_dim, class_count)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=tokens.is_cuda):
            tokens = self.blocks(tokens.float()).float()
        features = torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
        pooled = functional.layer_norm(features, [self.head.in_features])
        return self.head(pooled / 2)


def _compute_frozen_tokens(backbone: Backbone, items: Items, device: str) -> np.ndarray:
    """The input of the first trained block, as float16 (samples, tokens, dimensions)."""
    model = copy.deepcopy(backbone.model)
    side = backbone.settings["side"]
    offset = 0
    model.blocks = model.blocks[:-TRAINED_BLOCKS]
    model.norm = nn.Identity()
    shape = (len(items.samples), model.patch_embed.num_patches + model.num_prefix_tokens, model.embed_dim)
    tokens = allocate_array(shape, np.float16)
    for batch in map_images(lambda decoded: resize_image(decoded.image, side), items, side=side):
        with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16, enabled=device.startswith("cuda")):
            output = model.forward_features(backbone.normalize_pixels(np.stack(batch)))  # type: ignore[arg-type]
        tokens[offset : offset + len(batch)] = output.float().clamp(-6e4, 6e4).half().cpu().numpy()
        offset += len(batch)
    return tokens


def _train(
    classifier: Classifier, tokens: np.ndarray, classes: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> None:
    device = classifier.head.weight.device
    step_count = int(np.clip(EPOCHS * len(rows) // BATCH_SIZE, 20, MAX_STEPS))
    optimizer = torch.optim.AdamW(
        [{"params": classifier.blocks.parameters()}, {"params": classifier.head.parameters()}]
    )
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, [LEARNING_RATE, HEAD_LEARNING_RATE], step_count, pct_start=0.2
    )
    epoch_count = 1 + step_count * BATCH_SIZE // len(rows)
    order = np.concatenate([rng.permutation(rows) for _ in range(epoch_count)])
    kept_patch_count = int(PATCH_KEEP_FRACTION * tokens.shape[1])
    for block in split_range(step_count * BATCH_SIZE, BATCH_SIZE):
        patch_indices = 1 + rng.permutation(tokens.shape[1] - 1)[:kept_patch_count]
        token_indices = [0, *patch_indices]  # the class token is always kept
        batch = torch.from_numpy(tokens[order[block]]).to(device)[:, token_indices]
        logits = classifier(batch)
        targets = torch.from_numpy(classes[order[block]]).to(device)
        optimizer.zero_grad()
        loss = functional.cross_entropy(logits, targets, label_smoothing=LABEL_SMOOTHING)
        loss.backward()
        optimizer.step()
        scheduler.step()


def predict_out_of_sample(
    spec: PretrainedSpec, files: ModelFiles, items: Items, plan: pd.DataFrame, *, device: str, seed: int
) -> pd.DataFrame:
    """Class probabilities for `items`, each from a model trained on neither it nor its copies.

    `plan` has a row per item, with its formatted `label`, its `group` of copies, and `is_trained`.
    """
    backbone = build_backbone(spec, files, device).to(device)
    rng = np.random.default_rng(seed)
    if not isinstance(backbone.model, timm.models.VisionTransformer):
        raise InputError(f"--effort thorough fine-tunes vision transformers only (found: --encoder {spec.name})")
    tokens = _compute_frozen_tokens(backbone, items, device)
    labels = plan["label"].where(plan["label"] != "")
    classes, class_names = pd.factorize(labels, sort=True)
    groups = pd.factorize(plan["group"], sort=True)[0]
    folds = rng.permutation(groups.max() + 1)[groups] % FOLD_COUNT
    probabilities = np.zeros((len(plan), len(class_names)), np.float32)
    for fold in track_progress(range(FOLD_COUNT), "Fine-tuning"):
        classifier = Classifier(backbone.model, len(class_names)).to(device)
        held_out_rows = np.flatnonzero(folds == fold)
        training_rows = np.flatnonzero((folds != fold) & plan["is_trained"])
        if len(training_rows):
            _train(classifier, tokens, classes, training_rows, rng)
        with torch.inference_mode():
            for block in split_range(len(held_out_rows), BATCH_SIZE):
                logits = classifier(torch.from_numpy(tokens[held_out_rows[block]]).to(device))
                probabilities[held_out_rows[block]] = logits.softmax(dim=1).cpu().numpy()
    return pd.DataFrame(probabilities, plan.index, class_names)
