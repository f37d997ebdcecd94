"""What the class names add to the verdicts of the default encoder."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from prefect import flow
from sklearn.metrics import f1_score

from benchmarks.data import CIFAR_LABEL_SETS, PHOTO_SETS, load_cifar_labels, load_embeddings, load_training_set
from benchmarks.scenarios import inject_noise
from misift.config import AuditConfig, NamingConfig
from misift.data.stages import Embeddings, Features
from misift.encoders.factory import SMALL_MODEL
from misift.flows.auditing import audit_dataset
from misift.flows.class_names import ClassNames, read_class_names
from misift.orchestration.runner import run_flow

ENCODER = {"kind": "pretrained", "name": SMALL_MODEL, "side": 224}
RATE = 0.1
SEED = 11


def iter_cases() -> Iterator[tuple[str, str, np.ndarray]]:
    """The dataset, the kind of noise, and the labels as class indices."""
    yield "cifar10n", "none", load_embeddings("cifar10n")[1]
    for column in CIFAR_LABEL_SETS:
        yield "cifar10n", column, load_cifar_labels(column)
    for name in PHOTO_SETS:
        points, true_labels = load_embeddings(name, "resnet18")
        for kind in ("none", "nearest"):
            yield name, kind, inject_noise(points, true_labels, kind, RATE, np.random.default_rng(SEED))


@flow(name="misift-benchmark", validate_parameters=False)
def _evaluate_case(name: str, kind: str, labels: np.ndarray) -> dict[str, str]:
    dataset = load_training_set(name)
    embeddings, true_labels = load_embeddings(name)
    is_wrong = labels != true_labels
    named_labels = pd.array(np.unique(dataset.annotations["label"])[labels], "str")
    dataset = replace(dataset, annotations=dataset.annotations.assign(label=named_labels))
    features = Features(Embeddings(embeddings))
    class_names = ClassNames(read_class_names(dataset, NamingConfig()), NamingConfig(), ENCODER)
    without_names = audit_dataset(dataset, features, AuditConfig())
    with_names = audit_dataset(dataset, features, AuditConfig(), class_names=class_names)
    flags_before = without_names.table["verdict"] == "mislabeled"
    flags = with_names.table["verdict"] == "mislabeled"
    notes = with_names.details["class_names"]
    return {
        "Data": PHOTO_SETS.get(name, "CIFAR-10N"),
        "Noise": kind,
        "Without names": f"{(flags_before != is_wrong).sum()}",
        "With names": f"{(flags != is_wrong).sum()}",
        "F1": f"{f1_score(is_wrong, flags):.3f}" if is_wrong.any() else "",
        "Agreement": f"{notes['agreement']:.2f}" if "agreement" in notes else "",
        "Images embedded": f"{(notes.get('sampled', 0) + notes.get('consulted', 0)) / len(labels):.1%}",
        "Names reported": f"{len(notes.get('misfits', ()))}",
    }


def measure_class_names() -> list[dict[str, str]]:
    return [run_flow(_evaluate_case, *case) for case in iter_cases()]
