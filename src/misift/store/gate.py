"""The quality gate: whether a version may join the history."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from misift.config import GateConfig
from misift.results.export_plan import plan_export
from misift.results.summary import get_error_probabilities
from misift.schema.labels import format_labels
from misift.schema.samples import CAPTURE_ISSUES, NEIGHBOR_COLUMNS, has_issue
from misift.scoring.scores import WEAK_EMBEDDINGS_REASON
from misift.store.shift import MAX_TWO_SAMPLE_SIZE, compute_two_sample_accuracy

MIN_SAMPLES = 4  # a fraction counts against a version only if it stands for this many samples
MIN_UNSCORED_DISAGREEMENTS = 10  # fewer arise among correct labels, in a set that is too small to learn from
MIN_TWO_SAMPLE_ACCURACY = 0.68


def list_gate_violations(
    table: pd.DataFrame,
    diff: dict[str, Any],
    old_table: pd.DataFrame | None,
    embeddings: np.ndarray,
    config: GateConfig,
) -> list[str]:
    """The reasons to reject a version. `table` has decisions applied."""
    changed = table[table["change"] != ""]
    violations = [*_check_noise(changed, config), *_check_unscored(table, config), *_check_images(changed, config)]
    if old_table is None:
        return violations
    return [
        *violations,
        *_check_removals(diff, old_table, config),
        *_list_redundant_classes(table, embeddings, diff["new_classes"]),
        *_list_swapped_classes(changed),
    ]


def _check_noise(changed: pd.DataFrame, config: GateConfig) -> Iterator[str]:
    probabilities = get_error_probabilities(changed)
    if probabilities.mean() > config.max_noise and probabilities.sum() >= MIN_SAMPLES:
        yield f"about {probabilities.mean():.0%} of the new labels are wrong (--max-noise is {config.max_noise:.0%})"


def _check_unscored(table: pd.DataFrame, config: GateConfig) -> Iterator[str]:
    """Shuffled labels look like weak embeddings, and get no `p_mislabeled`.

    Their disagreement with the predictions bounds the noise. As much as the accepted history has is tolerated.
    """
    rows = table[(table["unscored_reason"] == WEAK_EMBEDDINGS_REASON) & table["label"].notna()]
    disagreements = -np.expm1(rows["label_log_probability"]).where(rows["reviewed"] == "", 0)
    is_new = rows["change"] != ""
    accepted_rate = disagreements[~is_new].mean() if (~is_new).any() else 0
    rate = disagreements[is_new].mean()
    if rate - accepted_rate > config.max_noise and disagreements[is_new].sum() >= MIN_UNSCORED_DISAGREEMENTS:
        yield (
            f"up to {rate:.0%} of the new labels may be wrong: they are shuffled, or {WEAK_EMBEDDINGS_REASON} "
            f"(--max-noise is {config.max_noise:.0%})"
        )


def _check_images(changed: pd.DataFrame, config: GateConfig) -> Iterator[str]:
    unreviewed = changed[changed["reviewed"] == ""]
    is_broken = unreviewed["verdict"].isin(["unreadable", "corrupted"])
    if is_broken.mean() > config.max_broken and (is_broken.sum() >= MIN_SAMPLES or is_broken.all()):
        yield (
            f"{is_broken.mean():.0%} of the new images are unreadable or corrupted "
            f"(--max-broken is {config.max_broken:.0%})"
        )
    has_capture_issue = has_issue(unreviewed, *CAPTURE_ISSUES)
    if has_capture_issue.mean() > config.max_poor and has_capture_issue.sum() >= MIN_SAMPLES:
        issues = ", ".join(issue for issue in CAPTURE_ISSUES if has_issue(unreviewed, issue).any())
        yield (
            f"{has_capture_issue.mean():.0%} of the new images are bad captures: {issues} "
            f"(--max-poor is {config.max_poor:.0%})"
        )


def _check_removals(diff: dict[str, Any], old_table: pd.DataFrame, config: GateConfig) -> Iterator[str]:
    fraction = diff["removed"] / len(old_table)
    if fraction > config.max_removed:
        yield (
            f"{fraction:.0%} of the samples were removed (--max-removed is {config.max_removed:.0%}); is the snapshot "
            "incomplete, or was --append forgotten?"
        )
    plan = plan_export(old_table)
    # A misspelled label, whose few samples were never exported under it, may vanish.
    sizes = format_labels(old_table["label"][plan.is_exported & ~plan.is_relabeled]).value_counts()
    vanished = [label for label in diff["vanished_classes"] if sizes.get(label, 0) >= MIN_SAMPLES]
    if vanished:
        ellipsis = ", ..." if len(vanished) > 10 else ""
        yield f"classes have vanished: {', '.join(vanished[:10])}{ellipsis}"


def _list_swapped_classes(changed: pd.DataFrame) -> list[str]:
    """Classes whose new samples are mostly predicted as one other class."""
    labels = format_labels(changed["label"])
    is_wrong = (changed["verdict"] == "mislabeled") & (changed["reviewed"] == "")
    pair_counts = labels[is_wrong].groupby([labels, format_labels(changed["suggested_label"])]).size()
    class_sizes = labels.value_counts()
    predicted = {
        label: other_label
        for (label, other_label), count in pair_counts.items()
        if count >= max(MIN_SAMPLES - 1, 0.5 * class_sizes[label])
    }
    violations = []
    for label, other_label in predicted.items():
        if predicted.get(other_label) == label:
            if label < other_label:  # report each pair once
                violations.append(f"the classes {label} and {other_label} look swapped")
        elif pair_counts[label, other_label] > max(MIN_SAMPLES, 0.7 * class_sizes[label]):
            violations.append(f"most new samples labelled {label} look like {other_label}")
    return violations


def _list_redundant_classes(table: pd.DataFrame, embeddings: np.ndarray, new_classes: list[str]) -> list[str]:
    """New classes that a nearest-neighbor two-sample test cannot distinguish from an existing class."""
    labels = format_labels(table["label"]).to_numpy()
    violations = []
    order = table["content_id"][table["verdict"] != "unreadable"].sort_values().index.to_numpy()
    members = pd.Series(order).groupby(labels[order]).agg(list)
    for label in new_classes:
        if len(members.get(label, ())) <= MIN_SAMPLES:
            continue
        neighbors = table[NEIGHBOR_COLUMNS].iloc[members[label]].to_numpy().ravel()
        neighbor_labels = pd.Series(labels[neighbors[neighbors >= 0]])
        neighbor_labels = neighbor_labels.loc[~neighbor_labels.isin([*new_classes, ""])]
        if neighbor_labels.empty:
            continue
        nearest_label = neighbor_labels.mode()[0]
        size = min(len(members[label]), len(members[nearest_label]), MAX_TWO_SAMPLE_SIZE)
        new_rows = members[label][:size]
        existing_rows = members[nearest_label][:size]
        accuracy = compute_two_sample_accuracy(embeddings[new_rows], embeddings[existing_rows])
        if size > MIN_SAMPLES and accuracy < MIN_TWO_SAMPLE_ACCURACY:
            violations.append(f"the new class {label} looks just like the class {nearest_label}")
    return violations
