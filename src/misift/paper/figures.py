"""The paper's figures 1 to 5, and every scenario's accuracy curves."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from misift.paper.results import ScenarioResult

BLUE = "#2166ac"
ORANGE = "#e08214"
RED = "#c0392b"
GREEN = "#1b7837"
MAX_POINTS = 6000
MAX_CLASSES = 20


def draw_figures(results: list[ScenarioResult], images: np.ndarray) -> Iterator[tuple[str, Figure]]:
    """Each figure whose scenarios were run, with its file name. `images` are the clean training images."""
    flip_results = {result.flip_rate: result for result in results if result.flip_rate is not None}
    plotted_results = [flip_results[rate] for rate in sorted(flip_results) if rate != 0.05]
    if plotted_results:
        figure = Figure((4 * len(plotted_results), 4), layout="constrained")
        axes_row = figure.subplots(1, len(plotted_results), sharey=True, squeeze=False)[0]
        for axes, result in zip(axes_row, plotted_results, strict=True):
            _plot_scores(axes, result, "flipped")
            axes.label_outer()
        figure.suptitle("Figure 1. Scores fall as more labels are flipped")
        yield "figure1.png", figure
    if 0 in flip_results and 0.05 in flip_results:
        figure = Figure((13, 6), layout="constrained")
        panels = figure.subplot_mosaic("ac;bc")
        _plot_scores(panels["a"], flip_results[0], "flipped")
        _plot_scores(panels["b"], flip_results[0.05], "flipped")
        _plot_curves(panels["c"], flip_results[0.05], zoom=False)
        _add_legend_and_title(figure, panels["c"], "Figure 2. Selection with 5% of labels flipped")
        yield "figure2.png", figure
    image_results = {result.image_noise: result for result in results}
    for number, kind in enumerate(("strong warps", "Gaussian noise", "mild warps"), 3):
        if kind in image_results:
            figure = Figure((14, 5), layout="constrained")
            panels = figure.subplot_mosaic("abc", width_ratios=[1, 2.6, 3])
            _plot_examples(panels["a"], image_results[kind], images)
            _plot_scores(panels["b"], image_results[kind], kind)
            _plot_curves(panels["c"], image_results[kind], zoom=False)
            _add_legend_and_title(figure, panels["c"], f"Figure {number}. Images with {kind}")
            yield f"figure{number}.png", figure
    column_count = 5
    row_count = math.ceil(len(results) / column_count)
    figure = Figure((16, 1 + 3 * row_count), layout="constrained")
    for number, result in enumerate(results, 1):
        axes = figure.add_subplot(row_count, column_count, number)
        _plot_curves(axes, result, zoom=True)
        axes.set_title(result.name)
    _add_legend_and_title(figure, axes, "Test accuracy in every scenario, near the top of its range")
    yield "accuracy.png", figure


def _add_legend_and_title(figure: Figure, axes: Axes, title: str) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(title)


def _plot_scores(axes: Axes, result: ScenarioResult, noise_name: str) -> None:
    table = result.read_scores()
    rng = np.random.default_rng(0)
    class_names = np.unique(table["label"])[:MAX_CLASSES]
    table = table[table["label"].isin(class_names)]
    table = table.iloc[rng.permutation(len(table))[:MAX_POINTS]]
    jitter = rng.uniform(-0.38, 0.38, len(table))
    x_positions = np.searchsorted(class_names, table["label"].to_numpy()) + jitter
    is_changed = table["changed"].to_numpy()
    axes.scatter(x_positions, table["mi"], s=5, c=np.where(is_changed, RED, BLUE), alpha=0.4, linewidths=0)
    if is_changed.any():
        handles = [axes.scatter([], [], s=20, color=color) for color in (BLUE, RED)]
        axes.legend(handles, ["untouched", noise_name], loc="lower right", ncols=2, framealpha=0.9)
    axes.axhline(0, color="black", linewidth=0.8)
    max_name_length = max(len(str(name)) for name in class_names)
    rotation = 90 if max_name_length > 3 else 0
    axes.set_xticks(range(len(class_names)), class_names, parse_math=False, rotation=rotation)
    axes.set(xlabel="given label", ylabel="score (nats)", title=f"{result.name}: mean {result.metrics['mean_mi']:.2f}")


def _plot_curves(axes: Axes, result: ScenarioResult, *, zoom: bool) -> None:
    table = result.curves
    for part, color in (("top", BLUE), ("middle", ORANGE), ("bottom", RED)):
        for scope, line_style in (("global", "--"), ("per class", "-")):
            axes.plot(
                table[f"{part} {scope}"], line_style, color=color, marker="o", markersize=3, label=f"{part}, {scope}"
            )
    axes.plot(table["random"], color="gray", linewidth=2, label="random (band: one standard deviation)")
    band_lower = table["random"] - table["random sd"]
    band_upper = table["random"] + table["random sd"]
    axes.fill_between(table.index, band_lower, band_upper, color="gray", alpha=0.3)
    for name, color, line_style in (
        ("all noisy data", "black", ":"),
        ("truly clean rows", "black", "-."),
        ("misift verdict", GREEN, "-"),
    ):
        axes.axhline(table[name].iloc[0], color=color, linestyle=line_style, linewidth=1.3, label=name)
    axes.set(xlabel="share of training data kept", ylabel="test accuracy (%)")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(alpha=0.2)
    if zoom:
        min_accuracy = table[["random", "top per class"]].min(axis=None)
        max_accuracy = table.max(axis=None)
        axes.set_ylim(min_accuracy - 2, max_accuracy + 1)


def _plot_examples(axes: Axes, result: ScenarioResult, images: np.ndarray) -> None:
    noise = result.read_noise()
    altered_rows = np.flatnonzero(noise["altered"])[:6]
    pairs = [np.hstack([images[row], changed]) for row, changed in zip(altered_rows, noise["images"], strict=False)]
    if pairs:
        axes.imshow(np.vstack(pairs), cmap="gray", interpolation="nearest")
    axes.set_title("before, after")
    axes.set_axis_off()
