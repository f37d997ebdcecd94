"""Evaluate the paper's claims against our results, and render their page. Tolerances are independent of the results."""

from typing import Any

import pandas as pd
from tabulate import tabulate

from misift.paper.results import ScenarioResult

MEAN_TOLERANCE = 0.05
MIN_NEGATIVE_FRACTION = 0.95
MIN_ACCURACY_GAIN = 12  # percentage points; the paper reports 15
# Limits on the mean score of changed images over the mean score of unchanged images.
MAX_LOW_RATIO = 0.5
MIN_STABLE_RATIO = 0.8


def evaluate_claims(results: list[ScenarioResult]) -> list[dict[str, Any]]:
    """The claims whose scenarios were run."""
    claims = []

    def add_claim(claim: str, paper: str, measured: str, holds: Any) -> None:
        claims.append({"claim": claim, "paper": paper, "measured": measured, "holds": bool(holds)})

    flip_results = {result.flip_rate: result for result in results if result.flip_rate and "auroc" in result.metrics}
    for rate, paper_mean in ((0.2, 1.22), (0.5, 0.53)):
        if rate in flip_results:
            mean = flip_results[rate].metrics["mean_mi"]
            upper_bound = flip_results[rate].metrics["ceiling"]
            claim = f"Mean score with {rate:.0%} of labels flipped (within {MEAN_TOLERANCE})"
            measured = f"{mean:.3f}; the flip matrix allows at most {upper_bound:.3f}"
            add_claim(claim, str(paper_mean), measured, abs(mean - paper_mean) <= MEAN_TOLERANCE)
    for rate, result in flip_results.items():
        fraction = result.metrics["negative_score"]["recall"]
        claim = f"Flipped labels score below zero at {rate:.0%} flips (at least {MIN_NEGATIVE_FRACTION:.0%} do)"
        add_claim(claim, "consistently", f"{fraction:.1%}", fraction >= MIN_NEGATIVE_FRACTION)
    if flip_results:
        gains = {
            rate: result.curves[["top global", "top per class"]].max(axis=1) - result.curves["random"]
            for rate, result in flip_results.items()
        }
        rate = max(gains, key=lambda rate: gains[rate].max())
        max_gain = gains[rate].max()
        measured = f"{max_gain:.1f} points, at {rate:.0%} flips with {gains[rate].idxmax():.0%} kept"
        claim = f"Top selection beats random selection (best gain at least {MIN_ACCURACY_GAIN} points)"
        add_claim(claim, "up to 15 points", measured, max_gain >= MIN_ACCURACY_GAIN)
        losses = [
            (result.curves["random"] - result.curves["bottom global"]).drop(1.0, errors="ignore").mean()
            for result in flip_results.values()
        ]
        measured = f"{min(losses):.1f} to {max(losses):.1f} points below random, averaged over the shares"
        claim = "Bottom selection hurts (by at least 1 point at every flip rate)"
        add_claim(claim, "sharp drops", measured, min(losses) >= 1)
    deviations = pd.DataFrame([result.curves[["top per class", "top global"]].std(ddof=0) for result in results])
    stable_count = int((deviations["top per class"] < deviations["top global"]).sum())
    claim = "Per-class selection is steadier (accuracy varies less over the shares, in most scenarios)"
    add_claim(claim, "more stable", f"in {stable_count} of {len(results)} scenarios", stable_count > len(results) / 2)
    for result in results:
        kind = result.image_noise
        if kind and "auroc" in result.metrics:
            changed_mean = result.metrics["mean_mi_changed"]
            unchanged_mean = result.metrics["mean_mi_untouched"]
            measured = f"{changed_mean:.2f} against {unchanged_mean:.2f} ({changed_mean / unchanged_mean:.0%})"
            if kind == "strong warps":
                claim = f"Images with {kind} score low (under {MAX_LOW_RATIO:.0%} of the untouched mean)"
                add_claim(claim, "drastically reduced", measured, changed_mean < MAX_LOW_RATIO * unchanged_mean)
            else:
                claim = f"Images with {kind} do not score low (at least {MIN_STABLE_RATIO:.0%} of the untouched mean)"
                add_claim(claim, "stable", measured, changed_mean >= MIN_STABLE_RATIO * unchanged_mean)
    return claims


def format_markdown_table(rows: list[dict[str, Any]]) -> str:
    return tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)


def render_claims_page(
    claims: list[dict[str, Any]], results: list[ScenarioResult], dataset: str, figures: list[str]
) -> str:
    def format_row(result: ScenarioResult) -> dict[str, str]:
        flat_metrics = pd.json_normalize(result.metrics).iloc[0]
        columns = {
            "Mean score": "mean_mi",
            "Ceiling": "ceiling",
            "AUROC": "auroc",
            "Average precision": "average_precision",
            "F1, `mi < 0`": "negative_score.f1",
            "F1, verdict": "verdict.f1",
            "Changed rows dropped": "verdict.recall",
            "Untouched rows dropped": "untouched_dropped",
        }
        cells = {title: f"{flat_metrics[key]:.3f}" if key in flat_metrics else "" for title, key in columns.items()}
        accuracies = " / ".join(f"{value:.1f}" for value in result.metrics["accuracy"].values())
        return {"Scenario": result.name, **cells, "Accuracy: all / clean / verdict": accuracies}

    claim_rows = [
        {key.capitalize(): value for key, value in claim.items()} | {"Holds": "yes" if claim["holds"] else "**no**"}
        for claim in claims
    ]
    scenario_rows = [format_row(result) for result in results]
    image_links = "\n\n".join(f"![{name.removesuffix('.png')}](../reports/figures/{name})" for name in figures)
    return f"""# The paper's claims

Yang and Weng, *Detecting Mislabeled and Corrupted Data via Pointwise Mutual Information* (arXiv 2508.07713), against
our run on `{dataset}`. The paper's own figures are for MNIST. `dvc repro` writes this page from `reports/claims.json`;
[the pipeline](pipeline.md) says how to run it. Each claim's tolerance stands in brackets.

{format_markdown_table(claim_rows)}

## Scenarios

Detection counts every changed row as a positive, so low figures are the right outcome for Gaussian noise and mild
warps. Accuracy is that of logistic regression on the clean test set, in percent, after training on all the noisy data,
on the truly clean rows, and on the rows that misift keeps.

{format_markdown_table(scenario_rows)}

## Figures

{image_links}
"""
