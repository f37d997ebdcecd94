"""What `--effort thorough` adds. It needs a GPU to finish in minutes."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import misift
from benchmarks.data import CIFAR_LABEL_SETS, PHOTO_SETS, embed_uncached, load_cifar_labels, load_training_set
from benchmarks.label_noise import inject_label_noise
from misift.auditing.planning import plan_fine_tuning
from misift.config import EncoderConfig
from misift.encoders import pretrained
from misift.encoders.factory import select_pretrained
from misift.encoders.fine_tuning import predict_out_of_sample
from misift.system.device import get_device

SEED = 11


def _measure_dataset(name: str, label_sets: dict[str, np.ndarray]) -> list[dict[str, str]]:
    dataset = load_training_set(name)
    spec = select_pretrained(EncoderConfig(effort="thorough"))
    items = dataset.select_items(np.arange(len(dataset.annotations)))
    files = pretrained.fetch_model_files(spec.name)
    true_labels = pd.factorize(dataset.annotations["label"], sort=True)[0]
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        pretrained.export_encoder(directory, spec, files, get_device())
        embeddings = embed_uncached(dataset, directory)
    for noise, labels in label_sets.items():
        frozen = misift.audit(embeddings, labels)
        is_wrong = labels != true_labels
        start = time.perf_counter()
        probabilities = predict_out_of_sample(spec, files, items, plan_fine_tuning(frozen), device=get_device(), seed=0)
        seconds = time.perf_counter() - start
        tuned = misift.audit(embeddings, labels, pred_probs=probabilities)
        rows.append(
            {
                "Data": PHOTO_SETS.get(name, "CIFAR-10N"),
                "Noise": noise,
                "Larger encoder alone": f"{(frozen['keep'] == is_wrong).sum()}",
                "With fine-tuning": f"{(tuned['keep'] == is_wrong).sum()}",
                "F1": f"{f1_score(is_wrong, ~tuned['keep']):.3f}" if is_wrong.any() else "",
                "Fine-tuning time": f"{seconds:.0f} s",
            }
        )
    return rows


def measure_thorough_effort() -> list[dict[str, str]]:
    cases = {name: {kind: inject_label_noise(name, kind, SEED) for kind in ("none", "nearest")} for name in PHOTO_SETS}
    cases["cifar10n"] = {column: load_cifar_labels(column) for column in CIFAR_LABEL_SETS}
    return [row for name, label_sets in cases.items() for row in _measure_dataset(name, label_sets)]
