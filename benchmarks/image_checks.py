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

SEED, COPY_COUNT, CAPTURE_COUNT, PLACEHOLDER_COUNT = 2, 300, 120, 10  # the constants were tuned with another seed
CLEANVISION_ISSUES = ("blurry", "dark", "light", "low_information", "odd_size", "odd_aspect_ratio")


def _generate_samples(name: str) -> Iterator[tuple[str, str, int, bytes]]:
    """(kind, label, index of the original or -1, file content). Bad captures replace their originals."""
    rng, dataset = np.random.default_rng(SEED), load_training_set(name)
    items, labels = list(dataset.content.iter_items()), dataset.annotations["label"].to_numpy()
    order = rng.permutation(len(items))
    for rank, index in enumerate(order):
        if rank >= CAPTURE_COUNT:
            yield "original", labels[index], index, items[index]
        if rank < CAPTURE_COUNT + COPY_COUNT:
            edits = list(CAPTURE_FAULTS.values()) if rank < CAPTURE_COUNT else COPY_EDITS
            edited = edits[rank % len(edits)](decode_image(items[index]).image.convert("RGB"), rng)
            yield "capture" if rank < CAPTURE_COUNT else "copy", labels[index], index, encode_jpeg(edited)
    # From each other set: a group of one of its classes as 5% of a large class, and 0.3% scattered over all classes.
    for label, other_name in zip(
        pd.Series(labels).value_counts().index, sorted(set(PHOTO_SETS) - {name}), strict=False
    ):
        other = load_training_set(other_name)
        other_items, other_labels = list(other.content.iter_items()), other.samples["label"].to_numpy()
        group = rng.permutation(np.flatnonzero(other_labels == rng.choice(other_labels)))[
            : (labels == label).sum() // 20
        ]
        yield from (("off-topic", label, -1, other_items[index]) for index in group)
        for index in rng.choice(len(other_items), len(items) * 3 // 1000, replace=False):
            yield "off-topic", rng.choice(labels), -1, other_items[index]
    ImageDraw.Draw(placeholder := Image.new("RGB", (320, 240), "silver")).text(
        (30, 100), "Image not available", font_size=30
    )
    yield from (("off-topic", rng.choice(labels), -1, encode_jpeg(placeholder)) for _ in range(PLACEHOLDER_COUNT))


def write_dataset(name: str, root: Path) -> pd.DataFrame:
    shutil.rmtree(root, ignore_errors=True)
    rows = {}
    for number, (kind, label, original, data) in enumerate(_generate_samples(name)):
        (path := root / label / f"{number:05}.{'webp' if data.startswith(b'RIFF') else 'jpg'}").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(data)
        rows[path.relative_to(root).as_posix()] = {"kind": kind, "original": original}
    return pd.DataFrame.from_dict(rows, orient="index")


def _number_groups(sets: list[list], index: pd.Index) -> pd.Series:
    return pd.Series(
        {member: number for number, members in enumerate(sets) for member in members}, dtype=float
    ).reindex(index)


def _run_cleanvision(root: Path, ids: pd.Index) -> pd.DataFrame:
    from cleanvision import Imagelab

    multiprocessing.set_start_method("fork", force=True)
    (lab := Imagelab(str(root), verbose=False)).find_issues(verbose=False)
    paths = pd.Index([str(root / name) for name in ids])
    sets = [members for kind in ("exact_duplicates", "near_duplicates") for members in lab.info[kind]["sets"]]
    is_poor = lab.issues[[f"is_{issue}_issue" for issue in CLEANVISION_ISSUES]].any(axis=1)[paths]
    return pd.DataFrame({"group": _number_groups(sets, paths), "is_poor": is_poor}).set_axis(ids)


def _run_datalab(embeddings: np.ndarray, labels: pd.Series) -> pd.DataFrame:
    from cleanlab import Datalab

    lab = Datalab({"label": labels.tolist()}, label_name="label", verbosity=0)
    lab.find_issues(features=embeddings, issue_types={"outlier": {}, "near_duplicate": {}})
    issues = lab.get_issues("near_duplicate")
    groups = [
        min([row, *others]) if len(others) else np.nan for row, others in enumerate(issues["near_duplicate_sets"])
    ]
    return pd.DataFrame({"group": groups, "is_off_topic": lab.get_issues("outlier")["is_outlier_issue"]}).set_axis(
        labels.index
    )


def _evaluate(truth: pd.DataFrame, found: pd.DataFrame) -> dict[str, str]:
    table = truth.join(found)
    originals, copies = (table[table["kind"] == kind].set_index("original")["group"] for kind in ("original", "copy"))
    joined = table[table["original"] >= 0].groupby("group")["original"].nunique()
    row = {
        "Copies found": f"{(copies == originals[copies.index]).mean():.1%}",
        "Other images joined": f"{(joined - 1).sum()}",
    }
    if "is_off_topic" in table:
        rates = table["is_off_topic"].groupby(table["kind"]).mean()
        row |= {"Off-topic found": f"{rates['off-topic']:.0%}", "Good called off-topic": f"{rates['original']:.2%}"}
    if "is_poor" in table:
        errors = table["is_poor"].groupby(table["kind"]).sum()
        row["Captures missed + false"] = f"{CAPTURE_COUNT - errors['capture']} + {errors['original']}"
    return row


def measure_image_checks() -> list[dict[str, str]]:
    rows = []
    for name, title in PHOTO_SETS.items():
        truth = write_dataset(name, root := get_cache_directory() / "benchmarks" / "image-checks" / name)
        result = misift.clean(root, root.with_suffix(".run"), save_embeddings=True)
        samples = result.samples.set_index("id")
        own = {
            "group": samples["duplicate_group"].astype(float),
            "is_off_topic": has_issue(samples, "off_topic"),
            "is_poor": has_issue(samples, *CAPTURE_ISSUES),
        }
        tools = {
            "misift": pd.DataFrame(own),
            "CleanVision": _run_cleanvision(root, truth.index),
            "Datalab": _run_datalab(np.load(result.directory / "embeddings.npy"), samples["label"]),
        }
        rows += [{"Data": title, "Tool": tool, **_evaluate(truth, found)} for tool, found in tools.items()]
    return [dict.fromkeys(rows[0], "") | row for row in rows]
