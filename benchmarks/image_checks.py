"""Copies, off-topic images and bad captures injected into real photos, beside CleanVision and cleanlab's Datalab."""

import multiprocessing
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

import misift
from benchmarks.data import PHOTO_SETS, load_training_set
from benchmarks.image_faults import CAPTURE_FAULTS, COPY_EDITS, encode_jpeg
from misift.imaging.decoding import decode_image
from misift.schema.samples import CAPTURE_ISSUES, has_issue
from misift.system.environment import get_cache_directory

SEED = 2  # the checks' constants were tuned with another seed
COPY_COUNT = 300
CAPTURE_COUNT = 120
PLACEHOLDER_COUNT = 10
CLEANVISION_ISSUES = ("blurry", "dark", "light", "low_information", "odd_size", "odd_aspect_ratio")


def _generate_samples(name: str) -> Iterator[tuple[str, str, int, bytes]]:
    """(kind, label, index of the original or -1, file content). Bad captures replace their originals."""
    rng = np.random.default_rng(SEED)
    dataset = load_training_set(name)
    items = list(dataset.content.iter_items())
    labels = dataset.annotations["label"].to_numpy()
    order = rng.permutation(len(items))
    for rank, index in enumerate(order):
        if rank >= CAPTURE_COUNT:
            yield "original", labels[index], index, items[index]
        if rank < CAPTURE_COUNT + COPY_COUNT:
            edits = list(CAPTURE_FAULTS.values()) if rank < CAPTURE_COUNT else COPY_EDITS
            edit = edits[rank % len(edits)]
            edited = edit(decode_image(items[index]).image.convert("RGB"), rng)
            yield "capture" if rank < CAPTURE_COUNT else "copy", labels[index], index, encode_jpeg(edited)
    # From each other set: a group of one of its classes as 5% of a large class, and 0.3% scattered over all classes.
    labels_by_size = pd.Series(labels).value_counts().index
    other_names = sorted(set(PHOTO_SETS) - {name})
    for label, other_name in zip(labels_by_size, other_names, strict=False):
        other = load_training_set(other_name)
        other_items = list(other.content.iter_items())
        other_labels = other.annotations["label"].to_numpy()
        class_rows = np.flatnonzero(other_labels == rng.choice(other_labels))
        group_size = (labels == label).sum() // 20
        group = rng.permutation(class_rows)[:group_size]
        yield from (("off-topic", label, -1, other_items[index]) for index in group)
        for index in rng.choice(len(other_items), len(items) * 3 // 1000, replace=False):
            yield "off-topic", rng.choice(labels), -1, other_items[index]
    placeholder = Image.new("RGB", (320, 240), "silver")
    ImageDraw.Draw(placeholder).text((30, 100), "Image not available", font_size=30)
    yield from (("off-topic", rng.choice(labels), -1, encode_jpeg(placeholder)) for _ in range(PLACEHOLDER_COUNT))


def write_dataset(name: str, root: Path) -> pd.DataFrame:
    shutil.rmtree(root, ignore_errors=True)
    rows = {}
    for number, (kind, label, original, data) in enumerate(_generate_samples(name)):
        suffix = "webp" if data.startswith(b"RIFF") else "jpg"
        path = root / label / f"{number:05}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        rows[path.relative_to(root).as_posix()] = {"kind": kind, "original": original}
    return pd.DataFrame.from_dict(rows, orient="index")


def _number_groups(sets: list[list], index: pd.Index) -> pd.Series:
    group_numbers = {member: number for number, members in enumerate(sets) for member in members}
    return pd.Series(group_numbers, dtype=float).reindex(index)


def _run_cleanvision(root: Path, ids: pd.Index) -> pd.DataFrame:
    from cleanvision import Imagelab

    multiprocessing.set_start_method("fork", force=True)
    lab = Imagelab(str(root), verbose=False)
    lab.find_issues(verbose=False)
    paths = pd.Index([str(root / name) for name in ids])
    sets = [members for kind in ("exact_duplicates", "near_duplicates") for members in lab.info[kind]["sets"]]
    has_capture_issue = lab.issues[[f"is_{issue}_issue" for issue in CLEANVISION_ISSUES]].any(axis=1)[paths]
    return pd.DataFrame({"group": _number_groups(sets, paths), "has_capture_issue": has_capture_issue}).set_axis(ids)


def _run_datalab(embeddings: np.ndarray, labels: pd.Series) -> pd.DataFrame:
    from cleanlab import Datalab

    lab = Datalab({"label": labels.tolist()}, label_name="label", verbosity=0)
    lab.find_issues(features=embeddings, issue_types={"outlier": {}, "near_duplicate": {}})
    issues = lab.get_issues("near_duplicate")
    groups = [
        min([row, *others]) if len(others) else np.nan for row, others in enumerate(issues["near_duplicate_sets"])
    ]
    is_off_topic = lab.get_issues("outlier")["is_outlier_issue"]
    return pd.DataFrame({"group": groups, "is_off_topic": is_off_topic}).set_axis(labels.index)


def _evaluate_findings(truth: pd.DataFrame, findings: pd.DataFrame) -> dict[str, str]:
    table = truth.join(findings)
    originals = table[table["kind"] == "original"].set_index("original")["group"]
    copies = table[table["kind"] == "copy"].set_index("original")["group"]
    joined = table[table["original"] >= 0].groupby("group")["original"].nunique()
    row = {
        "Copies found": f"{(copies == originals[copies.index]).mean():.1%}",
        "Other images joined": f"{(joined - 1).sum()}",
    }
    if "is_off_topic" in table:
        rates = table["is_off_topic"].groupby(table["kind"]).mean()
        row |= {"Off-topic found": f"{rates['off-topic']:.0%}", "Good called off-topic": f"{rates['original']:.2%}"}
    if "has_capture_issue" in table:
        flagged_counts = table["has_capture_issue"].groupby(table["kind"]).sum()
        row["Captures missed + false"] = f"{CAPTURE_COUNT - flagged_counts['capture']} + {flagged_counts['original']}"
    return row


def measure_image_checks() -> list[dict[str, str]]:
    rows = []
    for name, title in PHOTO_SETS.items():
        root = get_cache_directory() / "benchmarks" / "image-checks" / name
        truth = write_dataset(name, root)
        result = misift.clean(root, root.with_suffix(".run"), save_embeddings=True)
        samples = result.samples.set_index("id")
        misift_findings = {
            "group": samples["duplicate_group"].astype(float),
            "is_off_topic": has_issue(samples, "off_topic"),
            "has_capture_issue": has_issue(samples, *CAPTURE_ISSUES),
        }
        tools = {
            "misift": pd.DataFrame(misift_findings),
            "CleanVision": _run_cleanvision(root, truth.index),
            "Datalab": _run_datalab(np.load(result.directory / "embeddings.npy"), samples["label"]),
        }
        rows += [
            {"Data": title, "Tool": tool, **_evaluate_findings(truth, findings)} for tool, findings in tools.items()
        ]
    return [dict.fromkeys(rows[0], "") | row for row in rows]
