"""Decisions in the JSON files that Label Studio and FiftyOne export, for samples that `misift handoff` gave them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from misift.errors import InputError
from misift.system.xml_text import unescape_xml_text

IDENTITY_FIELDS = {"misift_id": "id", "given_label": "label", "content_id": "content_id"}


def _build_row(fields: dict[str, Any], decision: str, new_label: str = "") -> dict[str, str]:
    identity = {column: str(fields[name] or "") for name, column in IDENTITY_FIELDS.items()}
    return identity | {"decision": decision, "new_label": new_label}


def _read_label_studio(tasks: list[dict[str, Any]]) -> Iterator[dict[str, str]]:
    """Each submitted annotation is a decision, so annotators who disagree are reported as an error."""
    for task in tasks:
        for annotation in task["annotations"]:
            choices = {result["from_name"]: result["value"].get("choices") for result in annotation["result"]}
            if not annotation.get("was_cancelled") and choices.get("action"):
                yield _build_row(task["data"], "drop")
            elif not annotation.get("was_cancelled") and choices.get("label"):
                yield _build_row(task["data"], "relabel", unescape_xml_text(choices["label"][0]))


def _read_fiftyone(samples: list[dict[str, Any]]) -> Iterator[dict[str, str]]:
    """A tag `keep` or `drop`, or a changed label, is a decision. An untouched sample is none."""
    for sample in samples:
        classification = sample.get("ground_truth") or {}
        tags = {*sample.get("tags", ()), *classification.get("tags", ())}
        label = classification.get("label") or ""
        if "drop" in tags:
            yield _build_row(sample, "drop")
        elif label and label != sample["given_label"]:
            yield _build_row(sample, "relabel", label)
        elif "keep" in tags:
            yield _build_row(sample, "keep")


def read_exported_decisions(path: Path) -> pd.DataFrame:
    """The columns of a decisions.csv."""
    try:
        content = json.loads(path.read_bytes())
        rows = list(_read_label_studio(content) if isinstance(content, list) else _read_fiftyone(content["samples"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} must be Label Studio's JSON export or FiftyOne's samples.json, of samples from misift handoff "
            f"({type(error).__name__}: {error})"
        ) from error
    return pd.DataFrame(rows, columns=[*IDENTITY_FIELDS.values(), "decision", "new_label"], dtype="str")
