"""What a delivery changes in the last accepted version. Samples are matched by content."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from misift.data.dataset import Dataset
from misift.formats.merging import merge_layouts
from misift.results.summary import round_metric, summarize_by
from misift.schema.labels import format_labels, normalize_spelling
from misift.schema.samples import FLAGGED_VERDICTS
from misift.schema.splits import is_held_out
from misift.system.hashing import hash_values


def hash_delivery(samples: pd.DataFrame, append: bool) -> str:
    """A version's identity: its content, labels and splits, regardless of ids and row order."""
    rows = samples[["content_id", "label", "split"]].apply(format_labels).to_numpy().tolist()
    rows.sort()
    return hash_values(append, rows)


def align_spellings(delivery: Dataset, previous: Dataset) -> Dataset:
    """Give a table's labels the spelling that they have in `previous`, where they differ only in case or spaces."""
    labels = delivery.annotations["label"]
    known_labels = set(format_labels(previous.annotations["label"]))
    if "merged_labels" not in delivery.notes or "class_names" in delivery.layout or labels.dtype != "str":
        return delivery
    spellings = {normalize_spelling(label): label for label in sorted(known_labels)}
    mapping = {
        label: label if label in known_labels else spellings.get(normalize_spelling(label), label)
        for label in labels.dropna().unique()
    }
    merged = {target: [label] for label, target in mapping.items() if target != label}
    notes = delivery.notes | {"merged_labels": delivery.notes["merged_labels"] | merged}
    annotations = delivery.annotations.assign(label=labels.map(mapping).astype("str"))
    return replace(delivery, annotations=annotations, notes=notes)


def _number_occurrences(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """`columns`, with each row's index and its rank among the rows that agree in them."""
    return rows[columns].assign(occurrence=rows.groupby(columns).cumcount(), row=rows.index)


def _build_match_keys(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[["id", "content_id"]].assign(label=format_labels(rows["label"]), held_out=is_held_out(rows["split"]))


def _match_rows(new: pd.DataFrame, old: pd.DataFrame, keys: list[list[str]]) -> np.ndarray:
    """For each row of `new`, its row in `old` or -1. Rows are paired one to one, on each of `keys` in turn."""
    old_indices = np.full(len(new), -1)
    for columns in keys:
        unmatched_new = _number_occurrences(new[old_indices < 0], columns)
        unmatched_old = _number_occurrences(old[~old.index.isin(old_indices)], columns)
        pairs = unmatched_new.merge(unmatched_old, on=[*columns, "occurrence"])
        old_indices[pairs["row_x"]] = pairs["row_y"]
    return old_indices


def merge_delivery(
    delivery: Dataset, previous: Dataset | None, arrivals: np.ndarray, *, append: bool
) -> tuple[Dataset, np.ndarray]:
    """The whole new version, and each of its samples' index in `previous`, or -1.

    Its samples gain the columns change, delivered and arrival. `arrivals` orders the previous samples by age.
    """
    arrival = int(arrivals.max(initial=-1)) + 1
    if previous is None:
        samples = delivery.annotations.assign(change="added", delivered=True, arrival=arrival)
        return replace(delivery, annotations=samples), np.full(len(samples), -1)
    new = _build_match_keys(delivery.annotations)
    old = _build_match_keys(previous.annotations)
    key = ["content_id", "held_out", "label", "id"]
    # An appended test copy of a training sample is a leak and not a move, so `held_out` must match there.
    key_lengths = (4, 3, 2) if append else (4, 3, 2, 1)
    old_indices = _match_rows(new, old, [key[:length] for length in key_lengths])
    is_relabeled = new["label"].to_numpy() != old["label"].to_numpy()[old_indices]
    is_moved = new["held_out"].to_numpy() != old["held_out"].to_numpy()[old_indices]
    change = np.select([old_indices < 0, is_relabeled, is_moved], ["added", "relabelled", "moved"], "")
    samples = delivery.annotations.assign(
        change=change, delivered=True, arrival=np.append(arrivals, arrival)[old_indices]
    )
    if not append:
        return replace(delivery, annotations=samples), old_indices

    retained = np.flatnonzero(~old.index.isin(old_indices))
    history = previous.annotations.assign(change="", delivered=False, arrival=arrivals).iloc[retained]
    has_same_type = history["label"].dtype == samples["label"].dtype or samples["label"].isna().all()
    dtypes = {"label": history["label"].dtype if has_same_type else "str"}
    samples = pd.concat([history.astype(dtypes), samples.astype(dtypes)], ignore_index=True)
    layout, columns = merge_layouts(previous, delivery, retained)
    dataset = replace(delivery, annotations=samples, layout=layout, columns=columns)
    return dataset, np.concatenate([retained, old_indices])


def _find_open_issues(table: pd.DataFrame) -> np.ndarray:
    """The mask of flagged rows without a review decision."""
    return (table["verdict"].isin(FLAGGED_VERDICTS) & (table["reviewed"] == "")).to_numpy()


def compute_diff(table: pd.DataFrame, old_indices: np.ndarray, old_table: pd.DataFrame | None) -> dict[str, Any]:
    """The differences between two versions' verdicts. `old_table` is the last accepted version as it was audited."""
    old_table = table.iloc[:0] if old_table is None else old_table
    is_open = _find_open_issues(table)
    was_open = _find_open_issues(old_table)
    classes = summarize_by(table, "label")
    old_classes = summarize_by(old_table, "label")
    rates = {
        label: (classes[label]["noise_rate"], old_classes[label]["noise_rate"])
        for label in classes
        if label in old_classes
    }
    return {
        "added": int((old_indices < 0).sum()),
        "removed": len(old_table) - int((old_indices >= 0).sum()),
        "relabelled": int((table["change"] == "relabelled").sum()),
        "newly_flagged": int((is_open & ~np.append(was_open, False)[old_indices]).sum()),
        "resolved": int((was_open & ~np.isin(np.arange(len(old_table)), old_indices[is_open])).sum()),
        "new_classes": [label for label in classes if label not in old_classes],
        "vanished_classes": [label for label in old_classes if label not in classes],
        "noise_change": {
            label: round_metric(new - old) for label, (new, old) in rates.items() if None not in (new, old)
        },
    }
