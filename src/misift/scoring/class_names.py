"""Class names as evidence: a vision-language model has never seen the labels, so it does not repeat their errors.

The functions take rows of the evidence table, and `similarities`: the model's logits, with one column per class.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp, softmax

from misift.schema.labels import format_labels
from misift.scoring.network import shift_probabilities

MIN_AGREEMENT = 0.6  # on the sample, where 0 is chance
MISFIT_MARGIN = 4.0  # by which another name leads the class's own, in each of its sampled images
MIN_MISFIT_SAMPLES = 3
MIN_MATCH_LOGIT = -6.0  # below this, the model does not claim that a name describes an image
# Tuned on CIFAR-10N and Clothing. Hard images mislead both models, so their evidence is not independent.
EVIDENCE_WEIGHT = 0.8
MAX_LOG_ODDS = 4.0


@dataclass(frozen=True)
class Calibration:
    """What a sample of trusted rows shows about the model."""

    misfits: dict[str, str]  # a class whose name does not fit its images, and the class whose name does
    biases: pd.Series  # per other class, its mean logit
    scale: float  # the inverse temperature
    agreement: float  # with the labels, where 0 is chance and 1 is perfect

    @property
    def is_helpful(self) -> bool:
        return self.agreement >= MIN_AGREEMENT


def select_sample(table: pd.DataFrame, count: int) -> pd.Index:
    """Up to `count` rows per class whose label is not suspect, chosen by content."""
    trusted = table[~table["is_suspect"]].sort_values("content_id").drop_duplicates("content_id")
    return trusted.groupby("label").head(count).index.sort_values()


def select_disputed(table: pd.DataFrame, classes: pd.Index, count: int) -> pd.Index:
    """The `count` suspect rows with the least certain verdict, among those that concern only `classes`."""
    is_named = format_labels(table["label"]).isin(classes) & format_labels(table["suggested_label"]).isin(classes)
    suspects = table[is_named & table["is_suspect"]]
    certainties = suspects.assign(certainty=(suspects["p_mislabeled"] - 0.5).abs())
    return certainties.sort_values(["certainty", "content_id"]).index[:count].sort_values()


def _find_misfits(labels: pd.Series, similarities: pd.DataFrame) -> dict[str, str]:
    misfits = {}
    for label, logits in similarities.groupby(labels):
        best_name = logits.mean().idxmax()
        is_clear = (logits[best_name] - logits[label] > MISFIT_MARGIN).all()
        if is_clear and len(logits) >= MIN_MISFIT_SAMPLES and logits[best_name].median() > MIN_MATCH_LOGIT:
            misfits[label] = best_name
    return misfits


def calibrate_similarities(sample: pd.DataFrame, similarities: pd.DataFrame) -> Calibration:
    labels = format_labels(sample["label"])
    misfits = _find_misfits(labels, similarities)
    labels = labels[~labels.isin(list(misfits))]
    classes = pd.Index(labels.unique())
    if len(classes) < 2:
        return Calibration(misfits, pd.Series(), scale=0, agreement=0)
    similarities = similarities.loc[labels.index, classes]
    biases = similarities.groupby(labels).mean().mean()
    logits = (similarities - biases).to_numpy()
    label_columns = classes.get_indexer(labels)

    def compute_loss(scale: float) -> float:
        return -log_softmax(scale * logits, axis=1)[np.arange(len(logits)), label_columns].sum()

    scale = minimize_scalar(compute_loss, bounds=(0, 1)).x  # never more confident than the model itself
    chance = 1 / len(classes)
    accuracy = (logits.argmax(axis=1) == label_columns).mean()
    return Calibration(misfits, biases, float(scale), float((accuracy - chance) / (1 - chance)))


def update_evidence(rows: pd.DataFrame, similarities: pd.DataFrame, calibration: Calibration) -> pd.DataFrame:
    """Bayes' rule for the disputed `rows`. Returns the columns that change, with formatted labels."""
    classes = calibration.biases.index
    logits = EVIDENCE_WEIGHT * calibration.scale * (similarities[classes] - calibration.biases).to_numpy()
    is_label = format_labels(rows["label"]).to_numpy()[:, None] == classes.to_numpy()
    is_suggestion = format_labels(rows["suggested_label"]).to_numpy()[:, None] == classes.to_numpy()
    p_mislabeled = rows["p_mislabeled"].to_numpy().clip(1e-6, 1 - 1e-6)
    suggestion_shares = (rows["p_suggested"].to_numpy() / p_mislabeled).clip(1e-3, 1 - 1e-3)[:, None]
    other_shares = (1 - suggestion_shares) / max(1, len(classes) - 2)
    log_shares = np.where(is_label, -np.inf, np.log(np.where(is_suggestion, suggestion_shares, other_shares)))
    log_odds = (logsumexp(log_shares + logits, axis=1) - logits[is_label]).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    shares = softmax(log_shares + logits, axis=1)
    p_mislabeled = shift_probabilities(p_mislabeled, log_odds)
    return pd.DataFrame(
        {
            "p_mislabeled": p_mislabeled,
            "suggested_label": classes[shares.argmax(axis=1)],
            "p_suggested": p_mislabeled * shares.max(axis=1),
            "name_log_odds": log_odds,
        },
        rows.index,
    )
