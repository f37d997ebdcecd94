"""A run's summary as plain text."""

from typing import Any

SUMMARIZED_ISSUES = ("label_suspect", "leak", "duplicate", "unlabeled", "unreadable")  # other lines count these


def escape_control_characters(text: object) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def format_percent(fraction: float | None) -> str:
    return "unknown" if fraction is None else f"{fraction:.1%}"


def _format_noisiest(rows: dict[str, dict[str, Any]]) -> str:
    ranked = sorted((name for name in rows if rows[name]["noise_rate"]), key=lambda name: -rows[name]["noise_rate"])
    return ", ".join(f"{name} {format_percent(rows[name]['noise_rate'])}" for name in ranked[:4])


def _format_count(summary: dict[str, Any], key: str, description: str) -> str:
    return f"{summary[key]:,} {description}" if summary.get(key) else ""


def _format_class_names(notes: dict[str, Any]) -> str:
    if "unused" in notes:
        return f"not used: {notes['unused']}"
    return f"used for {notes['consulted']:,} of the suspect labels" if notes else ""


def format_summary(summary: dict[str, Any]) -> list[str]:
    encoder = summary["encoder"]
    verdicts = summary["verdicts"]
    pairs = summary["confused_pairs"][:4]
    noise = format_percent(summary["noise_rate"])
    if summary["noise_rate"] is not None:
        noise = f"about {noise}"
    if interval := summary.get("noise_interval"):
        noise += f" (90% interval: {format_percent(interval[0])} to {format_percent(interval[1])})"
    classes = f"in {len(summary['classes']):,} classes" if summary["classes"] else "without labels"
    rows = {
        "Samples": f"{summary['samples']:,} {classes}; {summary['kept']:,} kept",
        "Encoder": encoder["name"] + (f" at {encoder['side']} px" if "side" in encoder else ""),
        "Class names": _format_class_names(summary.get("class_names", {}))
        if "side" in encoder and summary["classes"]
        else "",
        "Verdicts": ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items() if count),
        "Suspect": _format_count(summary, "suspect", "uncertain labels are kept, and ranked for review in issues.csv"),
        "Held out": _format_count(summary, "flagged_held_out", "flagged test or validation samples are kept"),
        "Leakage": _format_count(summary, "leaked", "training samples are also in a test or validation split"),
        "Issues": ", ".join(
            f"{count:,} {issue}" for issue, count in summary.get("issues", {}).items() if issue not in SUMMARIZED_ISSUES
        ),
        "Wrong labels": noise if summary["classes"] else "",
        "Noisiest": _format_noisiest(summary["classes"]) if verdicts["mislabeled"] else "",
        "By group": _format_noisiest(summary.get("new_groups") or summary.get("groups", {})),
        "Confused": ", ".join(f"{pair['label']} -> {pair['suggested_label']} ({pair['count']:,})" for pair in pairs),
        "Merged": "; ".join(
            f"{variants} into {label!r}" for label, variants in summary.get("merged_labels", {}).items()
        ),
        "Skipped": ", ".join(f"{count:,} {kind}" for kind, count in summary.get("skipped", {}).items()),
    }
    lines = []
    if gate := summary.get("gate"):
        if not gate["accepted"]:
            outcome = "REJECTED"
        elif gate["reasons"]:
            outcome = "accepted by hand"
        else:
            outcome = "accepted"
        lines = [f"Version {summary['version']}: {outcome}", *(f"  - {reason}" for reason in gate["reasons"])]
        rows["Embedded"] = f"{summary['embedded']:,} images" if "side" in encoder else ""
        if summary["previous"]:
            rows |= _format_diff(summary)
    lines += [f"{name:<13} {value}" for name, value in rows.items() if value] + summary["warnings"]
    return list(map(escape_control_characters, lines))


def _format_diff(summary: dict[str, Any]) -> dict[str, str]:
    diff = summary["diff"]
    new_rate = summary["new_noise_rate"]
    keys = ("added", "removed", "relabelled", "newly_flagged", "resolved")
    changes = sorted(diff["noise_change"].items(), key=lambda item: -abs(item[1]))[:4]
    return {
        f"Since {summary['previous']}": ", ".join(f"{diff[key]:,} {key.replace('_', ' ')}" for key in keys),
        "New labels": "" if new_rate is None else f"about {format_percent(new_rate)} wrong",
        "Shift": f"the new images are {', '.join(diff['shifts'])}" if diff.get("shifts") else "",
        "New classes": ", ".join(diff["new_classes"][:10]),
        "Noise change": ", ".join(
            f"{label} {100 * change:+.1f} points" for label, change in changes if abs(change) >= 0.0005
        ),
        "Whole dataset": _format_count(summary, "total_kept", "kept") if summary["append"] else "",
    }
