"""The samples that await review, in the import formats of Label Studio and FiftyOne."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from misift.config import HandoffConfig
from misift.errors import InputError
from misift.imaging.decoding import DecodeError
from misift.results.review_queue import list_open_issues
from misift.reviewing.thumbnails import render_image
from misift.schema.labels import format_labels
from misift.store.runs import Run, open_run
from misift.system.files import (
    require_empty_directory,
    require_outside,
    write_json,
    write_new_directory,
)
from misift.system.xml_text import escape_xml_text

DROP_CHOICE = "Drop this sample"
LABEL_STUDIO_SIDE = 1024  # images are embedded in the tasks, so that no storage must be configured

type Sample = tuple[dict[str, Any], bytes, str]  # fields, image content, image format


def write_handoff(directory: Path, destination: Path, config: HandoffConfig) -> int:
    """Returns the number of samples written. Unreadable ones cannot be shown, and are left out."""
    require_outside(destination, directory)
    require_empty_directory(destination)
    with open_run(directory, config.version, config.source, prefer_rejected=True) as run:
        if not run.dataset.has_images:
            raise InputError(f"{directory} has embeddings and no images to show; edit its issues.csv")
        run.require_outside_source(destination)
        labels = sorted(set(format_labels(run.table["label"])) - {""})
        with write_new_directory(destination) as staging_path:
            if config.format == "fiftyone":
                return _write_fiftyone(staging_path, _iter_samples(run, None), labels)
            return _write_label_studio(staging_path, _iter_samples(run, LABEL_STUDIO_SIDE), labels)


def _iter_samples(run: Run, side: int | None) -> Iterator[Sample]:
    issues = list_open_issues(run.apply_all_decisions())
    issues = issues[issues["reviewed"] == ""].rename(columns={"id": "misift_id", "label": "given_label"})
    text = issues[["misift_id", "given_label", "content_id", "suggested_label", "verdict", "issues", "reason"]]
    probabilities = issues["p_mislabeled"].astype(object).where(issues["p_mislabeled"].notna(), None)
    records = text.apply(format_labels).to_dict("records")
    for row, fields, probability in zip(issues.index, records, probabilities, strict=True):
        with suppress(DecodeError):
            data, image_format = render_image(run.dataset, row, side)
            yield fields | {"p_mislabeled": probability}, data, image_format


def _write_label_studio(directory: Path, samples: Iterator[Sample], labels: list[str]) -> int:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Text", name="finding", value="$finding")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    for name, values in ("label", labels), ("action", [DROP_CHOICE]):
        if values:
            choices = ElementTree.SubElement(view, "Choices", name=name, toName="image", showInline="true")
            choices.extend(ElementTree.Element("Choice", value=escape_xml_text(value)) for value in values)
    ElementTree.indent(view)
    ElementTree.ElementTree(view).write(directory / "config.xml", "utf-8")
    tasks = []
    for fields, data, image_format in samples:
        label = fields["suggested_label"] if fields["verdict"] == "mislabeled" else fields["given_label"]
        result = {
            "from_name": "label",
            "to_name": "image",
            "type": "choices",
            "value": {"choices": [escape_xml_text(label)]},
        }
        if fields["verdict"] in ("duplicate", "corrupted"):  # confirming the label would bring the sample back
            label = DROP_CHOICE
            result |= {"from_name": "action", "value": {"choices": [label]}}
        display_fields = {
            "image": f"data:image/{image_format};base64,{base64.b64encode(data).decode()}",
            "finding": f"Given label: {fields['given_label'] or 'none'}. {fields['verdict']}: {fields['reason']}",
        }
        predictions = [{"model_version": "misift", "result": [result]}] if label else []
        tasks.append({"data": display_fields | fields, "predictions": predictions})
    write_json(directory / "tasks.json", tasks)
    return len(tasks)


def _write_fiftyone(directory: Path, samples: Iterator[Sample], labels: list[str]) -> int:
    """The layout of fiftyone.types.FiftyOneDataset."""
    (directory / "data").mkdir()
    records = []
    for rank, (fields, data, image_format) in enumerate(samples):
        name = f"data/{rank:06}.{image_format}"
        (directory / name).write_bytes(data)
        label: dict[str, Any] = {"_cls": "Classification", "label": fields["given_label"] or None, "tags": []}
        tags = list(filter(None, fields["issues"].split(",")))
        records.append({"filepath": name, "tags": tags, "_media_type": "image", "ground_truth": label, **fields})
    write_json(directory / "samples.json", {"samples": records})
    # Without a "version" key, FiftyOne infers the field schema from the samples and assigns the label ids.
    write_json(directory / "metadata.json", {"media_type": "image", "info": {"classes": {"ground_truth": labels}}})
    return len(records)
