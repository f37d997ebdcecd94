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

CLASSES = ("Platelets", "RBC", "WBC")
FLIP_RATE = 0.1
EXTRA_BOX_RATE = 0.15  # per image
IMAGE_SIZE = (640, 480)


def _inject_faults(root: ElementTree.Element, rng: np.random.Generator) -> list[str]:
    """Change an annotation, and return each box's fault."""
    objects = root.findall("object")
    faults = ["flipped" if rng.random() < FLIP_RATE else "none" for _ in objects]
    corners = np.array([[float(item.findtext(f"bndbox/{name}")) for name in CORNERS] for item in objects])
    for item, fault in zip(objects, faults, strict=True):
        if fault == "flipped":
            other_classes = [name for name in CLASSES if name != item.findtext("name")]
            item.find("name").text = rng.choice(other_classes)
    for fault in "doubled_box", "background":
        index = rng.integers(len(objects))
        size = corners[index, 2:] - corners[index, :2]
        positions = rng.random((200, 2)) * (IMAGE_SIZE - size)
        candidates = np.hstack([positions, positions + size])
        candidates = candidates[compute_intersections(candidates, corners).sum(axis=1) == 0]
        if fault == "doubled_box":
            candidates = corners[[index]] + rng.integers(-2, 3, 4)
        if rng.random() < EXTRA_BOX_RATE and len(candidates) and faults[index] == "none":
            added = copy.deepcopy(objects[index])
            root.append(added)
            faults.append(fault)
            for name, value in zip(CORNERS, candidates[0], strict=True):
                added.find(f"bndbox/{name}").text = str(round(value))
    return faults


def measure_boxes() -> list[dict[str, str]]:
    directory = get_cache_directory() / "benchmarks/bccd"
    rng = np.random.default_rng(0)
    faults = []
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "Annotations").mkdir(parents=True)
    source = Path(os.environ["MISIFT_BENCH_DATA"], "bccd")
    (directory / "JPEGImages").symlink_to(source / "JPEGImages")
    for file in sorted(source.glob("Annotations/*.xml")):
        tree = ElementTree.parse(file)
        faults += _inject_faults(tree.getroot(), rng)
        tree.write(directory / "Annotations" / file.name)
    table = misift.clean(directory, directory.with_suffix(".run")).samples
    faults = pd.Series(faults)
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
