"""The task sequence that adds the evidence of class names to disputed labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misift.auditing.name_budget import plan_name_budget
from misift.config import NamingConfig
from misift.data.dataset import Dataset
from misift.encoders.factory import LARGE_MODEL, SMALL_MODEL
from misift.errors import DownloadError
from misift.flows.encoding import Embedder
from misift.schema.descriptions import describe_classes
from misift.schema.labels import cast_labels, format_labels
from misift.scoring.class_names import calibrate_similarities, select_disputed, select_sample, update_evidence
from misift.tasks.class_names import NAMES_FILE, embed_names, export_name_encoder, fetch_name_model
from misift.tasks.load import load_descriptions


@dataclass(frozen=True)
class ClassNames:
    names: dict[str, str]  # by formatted label
    config: NamingConfig
    encoder: dict[str, Any]  # the description of the audit's own

    def find_exclusion(self) -> str:
        """Why the names are not consulted; empty if they are."""
        config = self.config
        encoder = self.encoder
        if config.ignore_class_names:
            return "--ignore-class-names"
        if encoder["kind"] == "given":
            return "there are no images"
        if len(self.names) < 2:
            return "they are not words; --class-names describes them"
        is_default_encoder = encoder["name"] in (SMALL_MODEL, LARGE_MODEL) and config.effort != "fast"
        if not is_default_encoder and not config.class_names:
            return "this encoder or effort needs --class-names"
        return ""


def read_class_names(dataset: Dataset, config: NamingConfig) -> dict[str, str]:
    labels = format_labels(dataset.annotations["label"].dropna().drop_duplicates()).tolist()
    descriptions = load_descriptions(config.class_names, labels) if config.class_names else {}
    return describe_classes(labels, descriptions)


def _compute_similarities(dataset: Dataset, rows: pd.Index, names: dict[str, str], directory: Path) -> pd.DataFrame:
    classifier = np.load(embed_names(list(names.values()), directory).directory / NAMES_FILE)
    embeddings = Embedder(directory).embed_dataset(dataset.select_rows(rows.to_numpy())).values
    return pd.DataFrame(embeddings @ classifier[:, :-1].T + classifier[:, -1], rows, list(names))


def consult_class_names(
    dataset: Dataset, evidence: pd.DataFrame, scored_rows: np.ndarray, class_names: ClassNames
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The `evidence`, updated for the most disputed of `scored_rows`, and the summary's entry `class_names`."""
    if reason := class_names.find_exclusion():
        return evidence, {"unused": reason}
    names = class_names.names
    budget = plan_name_budget(
        row_count=len(evidence),
        scored_count=len(scored_rows),
        class_count=len(names),
        side=class_names.encoder["side"],
        is_requested=class_names.config.class_names is not None,
        is_thorough=class_names.config.effort == "thorough",
    )
    if budget is None:
        return evidence, {"unused": "too few images for their cost; --effort thorough uses them"}
    is_named = format_labels(evidence["label"]).isin(list(names))
    eligible = evidence[is_named & (evidence["unscored_reason"] == "") & ~evidence["is_outlier"]]
    sample = select_sample(eligible, budget.class_sample_size)
    if sample.empty:
        return evidence, {"unused": "no label is certain enough to test them"}
    try:
        directory = export_name_encoder(*fetch_name_model()).directory
    except DownloadError as error:
        return evidence, {"unused": "their model cannot be downloaded", "error": str(error)}
    calibration = calibrate_similarities(evidence.loc[sample], _compute_similarities(dataset, sample, names, directory))
    notes = {"sampled": len(sample), "agreement": round(calibration.agreement, 3), "misfits": calibration.misfits}
    if not calibration.is_helpful:
        return evidence, notes | {"unused": "they do not tell a sample's classes apart"}
    disputed = select_disputed(
        eligible[eligible.index.isin(scored_rows)], calibration.biases.index, budget.disputed_count
    )
    if len(disputed):
        similarities = _compute_similarities(dataset, disputed, names, directory)
        updates = update_evidence(evidence.loc[disputed], similarities, calibration)
        updates["suggested_label"] = cast_labels(updates["suggested_label"], evidence["label"])
        evidence = evidence.copy()
        evidence.loc[disputed, updates.columns] = updates
    return evidence, notes | {"consulted": len(disputed)}
