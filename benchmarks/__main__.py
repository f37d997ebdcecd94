"""Run benchmark sections, and write each one's table into docs/benchmarks.md."""

import argparse
import os
from pathlib import Path

from benchmarks import (
    boxes,
    class_names,
    commands,
    gpu,
    grid,
    image_checks,
    interfaces,
    photo_quality,
    photos,
    quality,
    review,
    speed,
)
from misift.paper.claims import format_markdown_table
from misift.system.device import get_device

SECTIONS = {
    "photo-quality": photo_quality.measure_photo_quality,
    "annotators": quality.measure_annotator_noise,
    "class-names": class_names.measure_class_names,
    "grid": grid.measure_grid,
    "worst-cells": grid.measure_worst_cells,
    "calibration": grid.measure_calibration,
    "image-checks": image_checks.measure_image_checks,
    "boxes": boxes.measure_boxes,
    "review": review.measure_review_effort,
    "browser": review.measure_browser,
    "gpu": gpu.measure_gpu,
    "quality": quality.measure_injected_noise,
    "false-positives": quality.measure_false_positives,
    "score": speed.measure_exact_score,
    "audit": speed.measure_small_audits,
    "audit-large": speed.measure_large_audit,
    "scale": speed.measure_scaling,
    "approximate": speed.measure_approximation,
    "decoding": photos.measure_decoding,
    "photos": photos.measure_photos,
    "dask": photos.measure_dask,
    "commands": commands.measure_commands,
    "interfaces": interfaces.measure_interfaces,
}
PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"by default all of: {', '.join(SECTIONS)}")
    parser.add_argument("--data", default=os.environ.get("MISIFT_BENCH_DATA"), help="see docs/benchmarks.md")
    arguments = parser.parse_args()
    if not arguments.data or set(arguments.sections) - set(SECTIONS):
        parser.error(f"give --data or set MISIFT_BENCH_DATA, and choose among {', '.join(SECTIONS)}")
    os.environ["MISIFT_BENCH_DATA"] = str(Path(arguments.data).resolve())
    default_sections = [name for name in SECTIONS if name != "gpu" or get_device() != "cpu"]
    for name in arguments.sections or default_sections:
        table = format_markdown_table(SECTIONS[name]())
        print(table, flush=True)
        before, marker, rest = PAGE.read_text("utf-8").partition(f"<!-- {name} -->\n")
        after = rest[rest.index("<!-- end -->") :]
        PAGE.write_text(f"{before}{marker}{table}\n{after}", "utf-8")
