"""Render the report, and write a run's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from prefect import task
from prefect.context import FlowRunContext

from misift.data.dataset import Dataset
from misift.data.stages import Embeddings
from misift.orchestration.cache import CachedResult, write_result
from misift.orchestration.options import RETRY_DOWNLOADS, UNCACHED, cache_by_content
from misift.results import run_files
from misift.results.terminal import format_summary


@task(**cache_by_content(exclude=("dataset", "shards")), **RETRY_DOWNLOADS)
def render_report(
    table: pd.DataFrame, summary: dict[str, Any], dataset: Dataset, shards: Sequence[Path]
) -> CachedResult:
    from misift.reviewing.page import render_page
    from misift.reviewing.page_data import build_report_data

    html = render_page(summary, build_report_data(table, dataset, shards, summary["settings"].get("protect")))
    return write_result(lambda directory: (directory / run_files.REPORT_FILE).write_bytes(html.encode()))


@task(**UNCACHED)
def write_run(
    directory: Path, table: pd.DataFrame, summary: dict[str, Any], report: CachedResult, embeddings: Embeddings | None
) -> None:
    run_files.write_run(directory, table, summary, report.directory / run_files.REPORT_FILE, embeddings)


@task(**UNCACHED)
def publish_summary(summary: dict[str, Any]) -> None:
    if FlowRunContext.get() is None:  # a run without a server
        return
    from prefect.artifacts import create_markdown_artifact

    code_block = "\n".join(f"    {line}" for line in format_summary(summary))  # so that labels are not read as Markdown
    create_markdown_artifact(code_block, key="misift-version" if "version" in summary else "misift-summary")
