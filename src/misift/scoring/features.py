"""The decision model's inputs: a row's own features, and sums over its class pair, its two classes and its batch.

One row cannot tell noise from overlap, but many can. Flipped rows lie anywhere in their true class, whereas
overlap thins out toward that class's core. So the sums count the rows that lie beyond several depths in their rival.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from misift.scoring.evidence import Evidence, sum_by_group
from misift.scoring.row_features import compute_row_features

PSEUDO_COUNT = 0.2
MARGIN_LEVELS = (-0.5, 0.0, 0.5, 0.9)
DEPTH_LEVELS = (-1, 0)  # in standard deviations of the rival's members
GIVEN_MARGIN_LEVELS = (0.3, 0.9)  # without denoising, which can draw a boundary through the middle of a cluster
BOUNDARY_MARGIN = 0.4
BOUNDARY_ESTIMATORS = ("refitted ridge", "vote", "means")
STEEPNESS = 10  # of the soft thresholds: with hard ones, a row that crosses one would move other rows' verdicts
AVERAGED_FEATURES = (
    "ensemble rival depth",
    *("rival distance", "coherence", "neighbor errors", "ensemble lead"),
    *("ridge rival typicality", "means rival typicality", "ridge label typicality"),
)
# Columns of the sums: all rows, those beyond each margin level, further counts, and then the averaged features.
ALL_COLUMN = 0
DISPUTED_COLUMN = 2
DISSIMILAR_COLUMN = 1 + len(MARGIN_LEVELS) + len(DEPTH_LEVELS)
MARGIN_COLUMNS = slice(1, 1 + len(MARGIN_LEVELS))
COUNT_COLUMNS = slice(0, -len(AVERAGED_FEATURES))
# The training data has few datasets beyond these.
MAX_ROW_COUNT = 6000
MAX_CLASS_COUNT = 150


@dataclass(frozen=True)
class Features:
    """Values that many rows share are stored once, and gathered on demand."""

    row_columns: list[np.ndarray]
    shared_values: list[tuple[np.ndarray, np.ndarray]]  # (groups, columns), and each row's group

    def select(self, rows: np.ndarray | slice) -> np.ndarray:
        """(rows, features)."""
        row_values = np.arcsinh(np.array([values[rows] for values in self.row_columns], np.float32))
        shared_values = [values[groups[rows]] for values, groups in self.shared_values]
        return np.concatenate([row_values.T, *shared_values], axis=1, dtype=np.float32)


@dataclass(frozen=True)
class GroupSummary:
    """Each is (groups, columns), scaled to about unit size."""

    log_rates: np.ndarray  # of the counts
    details: np.ndarray  # the disputed rows' mean features, and the sampling error of their count


def _compute_summands(columns: dict[str, np.ndarray], evidence: Evidence) -> np.ndarray:
    margins = (columns["ridge margin"] + columns["ensemble margin"]) / 2
    is_disputed = expit(STEEPNESS * margins)
    is_dissimilar = is_disputed * expit(STEEPNESS * (columns["ensemble margin"] - columns["ensemble lead"] - 0.3))
    counts = [
        np.ones_like(margins),
        *(expit(STEEPNESS * (margins - level)) for level in MARGIN_LEVELS),
        *(is_disputed * expit(4 * (columns["ensemble rival depth"] - level)) for level in DEPTH_LEVELS),
        is_dissimilar,  # the label is not even the second most probable class
        evidence.p_transition,
        1 - np.exp(columns["given ensemble label score"]),
        *(expit(STEEPNESS * (columns["given ridge margin"] - level)) for level in GIVEN_MARGIN_LEVELS),
        *(expit(STEEPNESS * (BOUNDARY_MARGIN - np.abs(columns[f"{name} margin"]))) for name in BOUNDARY_ESTIMATORS),
        expit(-3 * STEEPNESS * columns["vote margin"] * columns["ridge margin"] - 2),  # the estimators disagree
    ]
    averaged = [is_disputed * np.arcsinh(columns[name]) for name in AVERAGED_FEATURES]
    return np.stack([*counts, *averaged], axis=1, dtype=np.float32)


def _summarize_sums(sums: np.ndarray, sizes: np.ndarray) -> GroupSummary:
    log_rates = np.log((sums[:, COUNT_COLUMNS] + PSEUDO_COUNT) / (sizes[:, None] + 1))
    disputed_counts = sums[:, [DISPUTED_COLUMN]] + 1
    means = sums[:, COUNT_COLUMNS.stop :] / disputed_counts
    return GroupSummary(log_rates / 2 + 1.5, np.column_stack([means, 3 / np.sqrt(disputed_counts)]))


def _describe_pairs(pair_keys: np.ndarray, sums: np.ndarray, sizes: np.ndarray, class_count: int) -> np.ndarray:
    """Per (batch, label, rival): its own sums, those of the reverse pair, and both in the reference batch.

    `sizes` are those of the predicted classes, by batch and class.
    """
    label_groups, rivals = np.divmod(pair_keys, class_count)
    batches, labels = np.divmod(label_groups, class_count)
    rival_groups = batches * class_count + rivals
    padded_sums = np.pad(sums, ((0, 1), (0, 0)))  # the last row stands for a pair that does not occur

    def compute_log_rates(groups: np.ndarray, other_classes: np.ndarray, other_groups: np.ndarray) -> np.ndarray:
        positions = pd.Index(pair_keys).get_indexer(groups * class_count + other_classes)
        return _summarize_sums(padded_sums[positions], sizes[other_groups]).log_rates

    summary = _summarize_sums(sums, sizes[rival_groups])
    reverse_rates = compute_log_rates(rival_groups, labels, label_groups)
    reference_rates = compute_log_rates(labels, rivals, rivals)[:, MARGIN_COLUMNS]
    reverse_reference_rates = compute_log_rates(rivals, labels, labels)[:, MARGIN_COLUMNS]
    return np.hstack([summary.log_rates, summary.details, reverse_rates, reference_rates, reverse_reference_rates])


def _compare_classes(log_rates: np.ndarray, sizes: np.ndarray, batch_count: int) -> np.ndarray:
    """Per batch, the mean and the deviation of its classes' `log_rates`. Noise tends to be more even than overlap."""
    weights = (sizes / (sizes + 20) + 1e-6).reshape(batch_count, -1, 1)
    weights /= weights.sum(axis=1, keepdims=True)
    log_rates = log_rates.reshape(batch_count, weights.shape[1], -1)
    means = (weights * log_rates).sum(axis=1)
    deviations = np.sqrt((weights * np.square(log_rates - means[:, None])).sum(axis=1))
    return np.hstack([means, 2 * deviations])


def _describe_plain_errors(columns: dict[str, np.ndarray], weights: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Per batch, how much less clear than all rows the errors between dissimilar classes are.

    They are as clear if noise depends on the class alone, and less clear if annotators err on hard images.
    """
    clarities = np.column_stack([np.abs(columns[f"{name} lead"]) for name in ("ridge", "refitted ridge", "means")])
    batch_count = batches.max() + 1
    deviations = clarities - (sum_by_group(clarities, batches, batch_count) / np.bincount(batches)[:, None])[batches]
    error_counts = np.bincount(batches, weights)[:, None]
    return 20 * sum_by_group(deviations, batches, batch_count, weights) / (error_counts + 20)


def compute_features(evidence: Evidence) -> Features:
    class_count = evidence.class_count
    batch_numbers, batches = np.unique(evidence.batches, return_inverse=True)
    batch_count = len(batch_numbers)
    row_features = compute_row_features(evidence)
    summands = _compute_summands(row_features.columns, evidence)

    label_groups = batches * class_count + evidence.labels
    rival_groups = batches * class_count + evidence.rivals
    label_sums = sum_by_group(summands, label_groups, batch_count * class_count)
    rival_sums = sum_by_group(summands, rival_groups, batch_count * class_count)
    label_counts = label_sums[:, ALL_COLUMN]
    sizes = (label_counts - label_sums[:, DISPUTED_COLUMN]).clip(0) + rival_sums[:, DISPUTED_COLUMN]
    inflow = _summarize_sums(label_sums, label_counts)
    outflow = _summarize_sums(rival_sums, sizes)
    class_values = np.column_stack([inflow.log_rates[:, 1:], inflow.details, outflow.log_rates, 4 / np.sqrt(sizes + 1)])

    pairs, pair_keys = pd.factorize(label_groups * class_count + evidence.rivals)
    pair_sums = sum_by_group(summands, pairs, len(pair_keys))
    pair_values = _describe_pairs(pair_keys, pair_sums, sizes, class_count)

    batch_sums = sum_by_group(summands, batches, batch_count)
    batch_summary = _summarize_sums(batch_sums, batch_sums[:, ALL_COLUMN])
    class_rates = np.hstack([outflow.log_rates[:, DISPUTED_COLUMN:], inflow.log_rates[:, MARGIN_COLUMNS]])
    # Per row, the fraction of the other disputed rows with its rival that also have its label.
    pair_shares = (pair_sums[pairs, MARGIN_COLUMNS] - summands[:, MARGIN_COLUMNS]).clip(0) / (
        rival_sums[rival_groups, MARGIN_COLUMNS] - summands[:, MARGIN_COLUMNS] + 1
    )
    mean_shares = sum_by_group(summands[:, MARGIN_COLUMNS] * pair_shares, batches, batch_count)
    mean_shares /= batch_sums[:, MARGIN_COLUMNS] + 1
    log_row_counts = np.log(batch_sums[:, ALL_COLUMN].clip(max=MAX_ROW_COUNT) / 1000)
    reference_values = [
        *batch_summary.log_rates[0, 1:],
        *row_features.dataset_values,
        log_row_counts[0],
        np.log(min(class_count, MAX_CLASS_COUNT) / 8),
        class_count == 2,
    ]
    batch_values = np.column_stack(
        [
            batch_summary.log_rates[:, 1:],
            batch_summary.details,
            _compare_classes(class_rates, sizes, batch_count),
            3 * mean_shares,
            2 * np.log(mean_shares * (class_count - 1) + 0.5),  # about equal for all datasets with uniform noise
            _describe_plain_errors(row_features.columns, summands[:, DISSIMILAR_COLUMN], batches),
            log_row_counts,
            batch_numbers != 0,
            np.tile(reference_values, (batch_count, 1)),
        ]
    )
    shared_values = [
        (pair_values, pairs),
        (class_values, label_groups),
        (class_values, rival_groups),
        (batch_values, batches),
    ]
    return Features(
        list(row_features.columns.values()), [(values.astype(np.float32), groups) for values, groups in shared_values]
    )
