"""Faults injected into BCCD's bounding boxes."""

import copy
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import misift
from misift.formats.boxes.voc import CORNERS
from misift.kinds.boxes.geometry import compute_intersections
from misift.schema.samples import has_issue
from misift.system.environment import get_cache_directory

CLASSES, FLIP_RATE, EXTRA_BOX_RATE, IMAGE_SIZE = (
    ("Platelets", "RBC", "WBC"),
    0.1,
    0.15,
    (640, 480),
)  # extra boxes: per image


def _inject_faults(root: ElementTree.Element, rng: np.random.Generator) -> list[str]:
    """Change an annotation, and return each box's fault."""
    objects = root.findall("object")
    faults = ["flipped" if rng.random() < FLIP_RATE else "none" for _ in objects]
    corners = np.array([[float(item.findtext(f"bndbox/{name}")) for name in CORNERS] for item in objects])
    for item in (item for item, fault in zip(objects, faults, strict=True) if fault == "flipped"):
        item.find("name").text = rng.choice([name for name in CLASSES if name != item.findtext("name")])
    for fault in "doubled_box", "background":
        index = rng.integers(len(objects))
        size = corners[index, 2:] - corners[index, :2]
        candidates = np.hstack([positions := rng.random((200, 2)) * (IMAGE_SIZE - size), positions + size])
        candidates = candidates[compute_intersections(candidates, corners).sum(axis=1) == 0]
        candidates = corners[[index]] + rng.integers(-2, 3, 4) if fault == "doubled_box" else candidates
        if rng.random() < EXTRA_BOX_RATE and len(candidates) and faults[index] == "none":
            root.append(added := copy.deepcopy(objects[index]))
            faults.append(fault)
            for name, value in zip(CORNERS, candidates[0], strict=True):
                added.find(f"bndbox/{name}").text = str(round(value))
    return faults


def measure_boxes() -> list[dict[str, str]]:
    directory, rng, faults = get_cache_directory() / "benchmarks/bccd", np.random.default_rng(0), []
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "Annotations").mkdir(parents=True)
    (directory / "JPEGImages").symlink_to((source := Path(os.environ["MISIFT_BENCH_DATA"], "bccd")) / "JPEGImages")
    for file in sorted(source.glob("Annotations/*.xml")):
        faults += _inject_faults((tree := ElementTree.parse(file)).getroot(), rng)
        tree.write(directory / "Annotations" / file.name)
    table, faults = misift.clean(directory, directory.with_suffix(".run")).samples, pd.Series(faults)
    dropped = (~table["keep"]).groupby(faults).agg(["sum", "size"])
    untouched = table[(faults == "none") & ~table["keep"]]
    return [
        {
            "F1 of `mislabeled`": f"{f1_score(faults == 'flipped', table['verdict'] == 'mislabeled'):.3f}",
            "Untouched boxes dropped": f"{len(untouched) / dropped['size']['none']:.2%}",
            **{
                title: f"{has_issue(table, fault)[faults == fault].sum()} of {dropped['size'][fault]}"
                for title, fault in (("Doubled boxes found", "doubled_box"), ("Background boxes found", "background"))
            },
            "Background boxes dropped": f"{dropped['sum']['background']}",
        }
    ]
