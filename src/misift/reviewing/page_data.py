"""The JSON data of the front end. Samples are stored by column, and referred to by their position in it."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misift.data.dataset import Dataset
from misift.data.stages import ExportPlan
from misift.results.decisions import REASONS, resolve_verdicts
from misift.results.export_plan import plan_export
from misift.results.review_queue import list_open_issues
from misift.reviewing.thumbnails import load_thumbnails
from misift.schema.labels import format_labels
from misift.schema.samples import NEIGHBOR_COLUMNS, has_issue
from misift.schema.splits import is_held_out

CATEGORY_COLUMNS = ("label", "split", "group", "verdict", "issues", "reason", "change")
TYPICAL_COUNT = 4
PLOTTED_CLASSES = 12
PLOTTED_SCORES = 200
MAX_REPORT_ISSUES = 3000
MAX_REPORT_COPIES = 6
MAX_THUMBNAIL_BYTES = 9_000_000  # before base64, which adds a third


def encode_categories(values: pd.Series) -> dict[str, list]:
    codes, names = pd.factorize(format_labels(values), sort=True)
    return {"names": names.tolist(), "codes": codes.tolist()}


def encode_scores(table: pd.DataFrame, queue: pd.Index) -> dict[str, Any]:
    """What rescoring changes. `order` holds the `queue`, and then the other samples by descending `p_mislabeled`."""
    others = table["p_mislabeled"].drop(queue).sort_values(ascending=False, kind="stable").index
    has_suggestion = format_labels(table["suggested_label"]) != format_labels(table["label"])
    has_suggestion &= ~table["verdict"].isin(["corrupted", "unreadable"])
    return {
        "order": table.index.get_indexer(queue.append(others)).tolist(),
        "queueLength": len(queue),
        "probability": table["p_mislabeled"].where(table["verdict"] != "corrupted").round(4).fillna(-1).tolist(),
        "suggestion": encode_categories(table["suggested_label"].where(has_suggestion)),
    }


def select_typical(table: pd.DataFrame) -> pd.Series:
    """The labels of each class's most certain samples, by row index."""
    rows = table[table["keep"] & (table["issues"] == "") & table["label"].notna()]
    labels = format_labels(rows.sort_values("p_mislabeled", kind="stable")["label"])
    return labels.groupby(labels).head(TYPICAL_COUNT)


def encode_exclusions(plan: ExportPlan) -> pd.Series:
    """Per row, why the export leaves it out; empty if it is exported."""
    return plan.reasons.replace("", "not kept").mask(plan.is_exported, "")


def predict_exclusions(table: pd.DataFrame, protect: Sequence[str] | None) -> dict[str, pd.Series]:
    """`encode_exclusions` for each decision that a sample can get, so that the front end needs no export rule."""
    exclusions = {"none": encode_exclusions(plan_export(table, protect=protect))}
    for decision in REASONS:
        decided = table.assign(decision=decision, new_label=format_labels(table["label"]), bulk=False)
        exclusions[decision] = encode_exclusions(plan_export(resolve_verdicts(table, decided), protect=protect))
    return exclusions


def build_page_data(
    dataset: Dataset, table: pd.DataFrame, rows: pd.DataFrame, queue: pd.Index, protect: Sequence[str] | None
) -> dict[str, Any]:
    """`rows` are the samples of `table` that the page holds. The overview's figures cover the whole table."""
    typical = select_typical(table)
    typical = typical.loc[typical.index.isin(rows.index)]
    labels = format_labels(table["label"])
    suspects = table[has_issue(table, "label_suspect") & (table["verdict"] != "corrupted")]
    confusion = suspects.groupby([labels, format_labels(suspects["suggested_label"])]).size()
    noisiest = table["p_mislabeled"].groupby(labels).mean().dropna().nlargest(PLOTTED_CLASSES).index
    plotted = table[labels.isin(noisiest) & table["mi"].notna()].sample(frac=1, random_state=0)
    plotted = plotted.groupby(labels).head(PLOTTED_SCORES).round({"mi": 2})
    # The `duplicate_group` of a region is that of its whole image.
    copy_groups = [-1] * len(rows) if dataset.kind.has_regions else rows["duplicate_group"].fillna(-1).tolist()
    exclusions = predict_exclusions(table, protect)
    return {
        "hasImages": dataset.has_images,
        "exclusions": {decision: encode_categories(reasons[rows.index]) for decision, reasons in exclusions.items()},
        "labels": [str(label) for label in table["label"].dropna().drop_duplicates().sort_values()],
        "id": rows["id"].tolist(),
        **{name: encode_categories(rows[name]) for name in CATEGORY_COLUMNS if name in rows},
        "keep": rows["keep"].astype(int).tolist(),
        "heldOut": is_held_out(rows["split"]).astype(int).tolist(),
        "copyGroup": copy_groups,
        "scores": encode_scores(rows, queue),
        "typical": [[label, rows.index.get_loc(row)] for row, label in typical.items()],
        "confusion": [[label, other, int(count)] for (label, other), count in confusion.items() if other],
        "plottedScores": [
            [label, group["mi"].tolist(), (~group["keep"]).astype(int).tolist()]
            for label, group in plotted.groupby(labels)
        ],
    }


def build_report_data(
    table: pd.DataFrame, dataset: Dataset, shards: Sequence[Path], protect: Sequence[str] | None
) -> dict[str, Any]:
    """The data of report.html: the top issues, the samples that are shown beside them, and their thumbnails."""
    issues = list_open_issues(table)
    typical = select_typical(table)
    stride = max(1, len(issues) // 30)
    sampled = load_thumbnails(dataset, np.sort(issues.index[::stride]), shards)
    max_rows = MAX_THUMBNAIL_BYTES / np.mean([len(data) for data in sampled.values()] or [1])
    ranks = issues.groupby("verdict").cumcount().rank(method="first")  # a frequent verdict must not displace the rest
    count = min(MAX_REPORT_ISSUES, len(issues))
    while True:
        selected = issues[ranks <= count]
        indices = _list_shown_rows(table, selected, typical)
        if len(indices) <= max_rows:
            break
        count = int(0.85 * count)
    rows = table.loc[indices]
    images = load_thumbnails(dataset, indices, shards)
    neighbors = rows.index.get_indexer(rows[NEIGHBOR_COLUMNS].to_numpy().ravel())
    neighbors = neighbors.reshape(len(rows), len(NEIGHBOR_COLUMNS))
    return build_page_data(dataset, table, rows, selected.index, protect) | {
        "issueCount": len(issues),
        "contentId": rows["content_id"].tolist(),
        "neighbors": neighbors.tolist(),
        "images": [base64.b64encode(images.get(row, b"")).decode() for row in indices],
    }


def _list_shown_rows(table: pd.DataFrame, issues: pd.DataFrame, typical: pd.Series) -> np.ndarray:
    copies = table[table["duplicate_group"].isin(issues["duplicate_group"].dropna())]
    copies = copies.iloc[np.lexsort((~copies["keep"], ~is_held_out(copies["split"])))]  # leaks and kept copies first
    classes = {*format_labels(issues["label"]), *format_labels(issues["suggested_label"])}
    parts = [
        issues.index,
        issues[NEIGHBOR_COLUMNS].to_numpy().ravel(),
        copies.groupby("duplicate_group").head(MAX_REPORT_COPIES).index,
        typical.index[typical.isin(classes)],
    ]
    return np.setdiff1d(np.concatenate(parts).astype(int), [-1])
