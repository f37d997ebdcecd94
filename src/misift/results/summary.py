"""The content of summary.json."""

from typing import Any

import pandas as pd

from misift.encoders.factory import NAME_MODEL, SMALL_MODEL
from misift.kinds.registry import select_samples
from misift.results.export_plan import count_exported, plan_export
from misift.schema.labels import format_labels
from misift.schema.samples import FLAGGED_VERDICTS, VERDICTS, has_issue
from misift.schema.splits import is_held_out, is_training
from misift.scoring.decision import estimate_noise_interval
from misift.scoring.scores import WEAK_EMBEDDINGS_REASON

FORMAT_VERSION = 1
MAX_CONFUSED_PAIRS = 20
ENCODER_ADVICE = {"vae": f"a pretrained model (--encoder {SMALL_MODEL})", "given": "a stronger model's embeddings"}


def round_metric(value: float) -> float | None:
    return None if pd.isna(value) else round(float(value), 4)


def get_error_probabilities(table: pd.DataFrame) -> pd.Series:
    """`p_mislabeled` after review: 0 for a confirmed or corrected label, null for a corrupted or dropped sample."""
    probabilities = table["p_mislabeled"].where(table["verdict"] != "corrupted")
    if "reviewed" not in table:
        return probabilities
    return probabilities.mask(table["reviewed"] != "", 0.0).mask(table["reviewed"] == "drop")


def estimate_noise_rate(table: pd.DataFrame) -> float | None:
    return round_metric(get_error_probabilities(table).mean())


def estimate_noise_bounds(table: pd.DataFrame) -> list[float | None] | None:
    probabilities = get_error_probabilities(table).dropna().to_numpy()
    return list(map(round_metric, estimate_noise_interval(probabilities))) if len(probabilities) else None


def summarize_by(table: pd.DataFrame, column: str) -> dict[str, dict[str, Any]]:
    rows = pd.DataFrame({"flagged": table["verdict"].isin(FLAGGED_VERDICTS), "noise": get_error_probabilities(table)})
    totals = rows.groupby(table[column]).agg(
        samples=("flagged", "size"), flagged=("flagged", "sum"), noise=("noise", "mean")
    )
    return {
        str(row.Index): {
            "samples": int(row.samples),
            "flagged": int(row.flagged),
            "noise_rate": round_metric(row.noise),
        }
        for row in totals.itertuples()
    }


def _count_confused_pairs(table: pd.DataFrame) -> list[dict[str, Any]]:
    mislabeled = table[(table["verdict"] == "mislabeled") & table["suggested_label"].notna()]
    labels = format_labels(mislabeled["label"])
    suggestions = format_labels(mislabeled["suggested_label"])
    counts = mislabeled.groupby([labels, suggestions]).size()
    top_counts = counts.sort_values(ascending=False, kind="stable").head(MAX_CONFUSED_PAIRS)
    return [
        {"label": label, "suggested_label": suggestion, "count": int(count)}
        for (label, suggestion), count in top_counts.items()
    ]


def _count_issues(table: pd.DataFrame) -> pd.Series:
    return table["issues"][table["issues"] != ""].str.split(",").explode().value_counts().sort_index()


def summarize_audit(table: pd.DataFrame, details: dict[str, Any]) -> dict[str, Any]:
    """`details` describes the source, the encoder and the settings, and is included as it is."""
    plan = plan_export(table, protect=details["settings"]["protect"])
    kept_count = count_exported(table, plan)
    table = select_samples(table)
    counts = table["verdict"].value_counts()
    is_flagged = table["verdict"].isin(FLAGGED_VERDICTS)
    is_suspect = has_issue(table, "label_suspect") & ~is_flagged & table["keep"] & (table.get("reviewed", "") == "")
    summary = {
        "misift_format": FORMAT_VERSION,
        "samples": len(table),
        "kept": kept_count,
        "flagged": int(is_flagged.sum()),
        "flagged_held_out": int((is_flagged & table["keep"] & is_held_out(table["split"])).sum()),
        "suspect": int(is_suspect.sum()),
        "verdicts": {verdict: int(counts.get(verdict, 0)) for verdict in VERDICTS},
        "noise_rate": estimate_noise_rate(table[is_training(table)]),
        "noise_interval": estimate_noise_bounds(table[is_training(table)]),
        "mean_mi": round_metric(table["mi"].mean()),
        "duplicate_groups": int(table["duplicate_group"].nunique()),
        "leaked": int(has_issue(table, "leak").sum()),
        "issues": {issue: int(count) for issue, count in _count_issues(table).items()},
        "warnings": [*_list_warnings(table, details), *plan.notes],
        **details,
        "confused_pairs": _count_confused_pairs(table),
        "splits": summarize_by(table, "split"),
        "classes": summarize_by(table, "label"),
    }
    if "group" in table:
        summary["groups"] = summarize_by(table, "group")
    return summary


def _list_warnings(table: pd.DataFrame, details: dict[str, Any]) -> list[str]:
    warnings = []
    for reason, count in table.loc[table["verdict"] == "unscored", "reason"].value_counts().items():
        warnings.append(f"{count:,} {'sample is' if count == 1 else 'samples are'} unscored: {reason}.")
        if reason == WEAK_EMBEDDINGS_REASON:
            advice = ENCODER_ADVICE.get(
                details["encoder"]["kind"], "--effort thorough or a model trained on such images"
            )
            warnings[-1] += f" Try {advice}, and check that the labels are in the same order as the samples."
    name_notes = details.get("class_names", {})
    if "error" in name_notes:
        warnings.append(f"The class names were not used: {NAME_MODEL} cannot be downloaded ({name_notes['error']}).")
    for label, better_name in name_notes.get("misfits", {}).items():
        warnings.append(f"The images labeled {label!r} fit the name of {better_name!r} better. Check both names.")
    if table["split"].nunique() > 1 and not is_held_out(table["split"]).any():
        warnings.append("No split is named like test or val, so all were cleaned as training data.")
    if details.get("search") == "approximate":
        warnings.append("At this size the neighbor search is approximate, and so is the score `mi`.")
    return warnings
