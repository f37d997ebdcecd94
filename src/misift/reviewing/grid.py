"""The top-ranked issues as one figure, for a notebook."""

import io
import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from misift.data.dataset import Dataset
from misift.errors import InputError
from misift.results.review_queue import rank_issues
from misift.results.terminal import escape_control_characters
from misift.reviewing.thumbnails import load_thumbnails
from misift.schema.samples import FLAGGED_VERDICTS

COLUMN_COUNT = 8
MAX_LABEL_LENGTH = 18


def truncate_label(label: object) -> str:
    text = escape_control_characters(label)
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"


class NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def draw_grid(dataset: Dataset, table: pd.DataFrame, count: int, verdict: str | None) -> Figure:
    if verdict not in (None, *FLAGGED_VERDICTS):
        raise InputError(f"verdict must be one of {', '.join(FLAGGED_VERDICTS)} (found: {verdict!r})")
    if not dataset.has_images:
        raise InputError("this dataset has embeddings and no images to show; see its issues.csv")
    verdicts = [verdict] if verdict else FLAGGED_VERDICTS
    issues = rank_issues(table[table["verdict"].isin(verdicts)]).head(count)
    images = load_thumbnails(dataset, np.sort(issues.index))
    row_count = max(1, math.ceil(len(issues) / COLUMN_COUNT))
    figure = NotebookFigure((1.5 * COLUMN_COUNT, 1.9 * row_count), layout="constrained")
    if issues.empty:
        figure.suptitle("Nothing is flagged")
    for subplot_index, sample in enumerate(issues.itertuples(), 1):
        axes = figure.add_subplot(row_count, COLUMN_COUNT, subplot_index)
        if sample.Index in images:
            axes.imshow(Image.open(io.BytesIO(images[sample.Index])).convert("RGB"), interpolation="nearest")
        finding = f"→ {truncate_label(sample.suggested_label)}" if sample.verdict == "mislabeled" else sample.verdict
        axes.set_title(f"{truncate_label(sample.label)}\n{finding}", fontsize=9, parse_math=False)
        axes.set_axis_off()
    return figure
