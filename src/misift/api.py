"""The Python interface. Keyword options are the fields of the models in `misift.config`; see docs/commands.md.

Libraries are imported inside the functions, so that each call loads only what it needs.
"""

import inspect
import os
import warnings
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from misift.config import (
    ArrayAuditConfig,
    BrowseConfig,
    CleanConfig,
    Config,
    ExportConfig,
    HandoffConfig,
    IngestConfig,
    is_url,
    parse_address,
)
from misift.errors import InputError
from misift.results.terminal import format_summary
from misift.system.files import read_json

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure

    from misift.results.export import ExportCounts

type PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Result:
    """A finished audit. It can be passed wherever its output directory can."""

    directory: Path
    summary: dict[str, Any]

    @property
    def samples(self) -> pd.DataFrame:
        """One row per input sample, as in samples.parquet."""
        import pandas as pd

        return pd.read_parquet(self.directory / "samples.parquet")

    def __fspath__(self) -> str:
        return str(self.directory)

    def __repr__(self) -> str:
        return "\n".join(format_summary(self.summary))


def document_options[**Parameters, Value](
    model: type[Config],
) -> Callable[[Callable[Parameters, Value]], Callable[Parameters, Value]]:
    """Show the fields of `model` in place of `**options` in a function's signature and docstring."""

    def decorate(function: Any) -> Callable[Parameters, Value]:
        signature = inspect.signature(function, annotation_format=Format.STRING)
        parameters = {name: value for name, value in signature.parameters.items() if name != "options"}
        for name, field in model.model_fields.items():
            default = inspect.Parameter.empty if field.is_required() else field.default
            parameters.setdefault(name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
        function.__signature__ = signature.replace(parameters=list(parameters.values()))
        descriptions = (f"{name}: {field.description}" for name, field in model.model_fields.items())
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *descriptions])
        return function

    return decorate


def pointwise_mi(embeddings: Any, labels: Any, k: int = 5) -> np.ndarray:
    """Each sample's pointwise mutual information with its label, in nats: exact, and not clipped at zero.

    `embeddings` is (samples, dimensions) and `labels` holds one class per sample. Identical (embedding, label) rows
    count once and share a score. A class with `k` or fewer members is scored with a smaller k. The only member of a
    class, and a sample without a label, get NaN.
    """
    from misift.scoring.ksg import compute_pointwise_mi

    return compute_pointwise_mi(embeddings, labels, k)


@document_options(ArrayAuditConfig)
def audit(
    embeddings: Any, labels: Any, *, ids: Any = None, splits: Any = None, pred_probs: Any = None, **options: Any
) -> pd.DataFrame:
    """Audit labels from embeddings (samples, dimensions). Returns one row per sample, in input order.

    Rows whose entry in `splits` names a test or validation split are scored against the others and always kept.
    `pred_probs` (samples, classes) are out-of-sample probabilities from your own model, used as further evidence.
    """
    from misift.auditing.pipeline import audit_embeddings
    from misift.data.content import compute_content_id
    from misift.schema.embeddings import parse_embeddings
    from misift.schema.multi_label import require_single_labels
    from misift.schema.probabilities import parse_probabilities
    from misift.schema.samples import OUTPUT_COLUMNS, build_sample_table

    config = ArrayAuditConfig.parse(options)
    samples = build_sample_table(labels, ids, splits)
    if not config.single_label:
        require_single_labels(samples, "labels")
    embeddings = parse_embeddings(embeddings, len(samples))
    samples["content_id"] = list(map(compute_content_id, embeddings))
    predictions = () if pred_probs is None else (parse_probabilities(pred_probs, samples),)
    return audit_embeddings(samples, embeddings, config, predictions)[OUTPUT_COLUMNS]


def require_local(path: PathLike) -> Path:
    if is_url(path):
        raise InputError(f"runs, stores and hand-offs must be on a local disk (found: {path})")
    return Path(path)


def _locate_source(source: Any) -> tuple[Path | str, Path | None]:
    """A path or URL as it is, or a Python object saved as a file; and the base of that object's relative paths."""
    if isinstance(source, str | os.PathLike):
        return parse_address(source), None
    from misift.formats.python_objects import save_object

    return save_object(source), Path.cwd()


@document_options(CleanConfig)
def clean(source: Any, out: PathLike, *, pred_probs: Any = None, **options: Any) -> Result:
    """Audit a dataset: a path or URL, a DataFrame, a torchvision or Hugging Face dataset, or (samples, labels).

    A dict of such objects gives one split per key.
    """
    if not isinstance(pred_probs, str | os.PathLike | None):
        from misift.formats.predictions import save_predictions

        pred_probs = save_predictions(pred_probs)
    config = CleanConfig.parse(options | {"pred_probs": pred_probs})
    directory = require_local(out)
    address, root = _locate_source(source)
    from misift.flows.clean import clean as clean_flow
    from misift.orchestration.runner import run_flow

    run_flow(clean_flow, address, directory, config, root)
    return Result(directory, read_json(directory / "summary.json"))


@document_options(IngestConfig)
def ingest(source: Any, store: PathLike, version: str, **options: Any) -> Result:
    """Audit a new version against a store's history. `summary["gate"]["accepted"]` says whether it was accepted."""
    config = IngestConfig.parse(options)
    path = require_local(store)
    address, root = _locate_source(source)
    from misift.flows.ingest import ingest as ingest_flow
    from misift.orchestration.runner import run_flow
    from misift.store.repository import Store

    run_flow(ingest_flow, address, path, version, config, root)
    summary = Store.open(path).read_summary(version)
    return Result(path / "versions" / summary["version"], summary)


def rollback(version: str, store: PathLike) -> list[str]:
    """Make `version` the last accepted one again. Returns the names of the withdrawn versions."""
    from misift.store.overrides import withdraw_versions
    from misift.store.repository import Store

    with Store.lock(Path(store)) as locked:
        return withdraw_versions(locked, version)


def review(decisions: PathLike, store: PathLike) -> dict[str, int]:
    """Record a file's decisions in a store or a run, and return their count by kind."""
    from misift.store.runs import record_decisions

    counts = record_decisions(Path(store), Path(decisions))["decision"].value_counts()
    return {kind: int(count) for kind, count in counts.items()}


@document_options(ExportConfig)
def export(run: PathLike, to: PathLike, **options: Any) -> ExportCounts:
    """Write the cleaned dataset of a run or a store, in the source's own format unless `format` names another."""
    from misift.store.runs import export_run

    counts = export_run(Path(run), parse_address(to), ExportConfig.parse(options))
    for note in counts.notes:
        warnings.warn(note, stacklevel=2)
    return counts


@document_options(BrowseConfig)
def browse(run: PathLike, **options: Any) -> None:
    """Print the address of the review app for a run or a store, and serve it until interrupted."""
    from misift.flows.browse import load_embeddings
    from misift.orchestration.runner import run_flow
    from misift.reviewing.server import serve_review
    from misift.reviewing.session import ReviewSession
    from misift.store.runs import open_run
    from misift.system.network import listen_on_loopback

    config = BrowseConfig.parse(options)
    with (
        listen_on_loopback(config.port) as listener,
        open_run(Path(run), config.version, config.source, prefer_rejected=True, verify=False) as opened,
    ):
        opened.import_typed_decisions()
        serve_review(ReviewSession(opened, lambda: run_flow(load_embeddings, lambda: opened)), listener)


@document_options(HandoffConfig)
def handoff(run: PathLike, to: PathLike, **options: Any) -> int:
    """Write the samples that await review for Label Studio or FiftyOne, and return their number."""
    from misift.reviewing.handoff import write_handoff

    return write_handoff(Path(run), require_local(to), HandoffConfig.parse(options))


def show(run: PathLike, count: int = 24, *, verdict: str | None = None) -> Figure:
    """The worst samples of a run or a store as a grid of images, which a notebook displays."""
    from misift.reviewing.grid import draw_grid
    from misift.store.runs import open_run

    with open_run(Path(run)) as opened:
        return draw_grid(opened.dataset, opened.table, count, verdict)
