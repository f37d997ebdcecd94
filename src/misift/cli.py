"""The misift command. Libraries are imported inside the commands, so that --help is fast."""

import atexit
import gc
import inspect
import io
import os
import shlex
import shutil
import sqlite3
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from misift import api
from misift.config import (
    BrowseConfig,
    CleanConfig,
    EncoderConfig,
    ExportConfig,
    HandoffConfig,
    InboxConfig,
    IngestConfig,
    StageConfig,
    make_absolute,
    parse_address,
)
from misift.errors import InputError
from misift.results.terminal import escape_control_characters, format_summary
from misift.system.environment import get_cache_directory
from misift.system.files import read_json, require_empty_directory, require_outside

app = typer.Typer(
    help="Find mislabeled and corrupted samples in image datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
ADDRESS_OPTIONS = ("source", "export_to")  # paths or URLs, which the models parse
EXIT_INVALID_INPUT = 2
EXIT_REJECTED = 3

SourceArgument = Annotated[str, Argument(help="A path or URL: a directory, a table, an archive or annotations.")]
RunArgument = Annotated[Path, Argument(help="The output of clean, or a store.")]
DestinationOption = Annotated[str, Option("--to", help="A new or empty directory.")]
StoreOption = Annotated[
    Path, Option(parser=api.require_local, metavar="PATH", help="The directory that holds the history.")
]


def register_command(function: Callable[..., None]) -> Callable[..., None]:
    """Add a command whose `config` parameter is expanded into one option per field of its model."""
    parameters = dict(inspect.signature(function).parameters)
    model = parameters.pop("config").annotation
    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.is_required() else field.default,
            annotation=Annotated[
                str | None if name in ADDRESS_OPTIONS else field.annotation,
                Option(f"--{name.replace('_', '-')}", help=field.description),
            ],
        )
        for name, field in model.model_fields.items()
    ]

    def run_command(**values: Any) -> None:
        config = model.parse({name: values.pop(name) for name in model.model_fields})
        function(config=config, **values)

    run_command.__signature__ = inspect.Signature([*parameters.values(), *options])  # type: ignore[attr-defined]
    return app.command(function.__name__, help=function.__doc__)(run_command)


def _print_summary(summary: dict[str, Any], directory: Path, *next_command: object) -> None:
    browse_command = shlex.join(["misift", "browse", str(directory)])
    print(*format_summary(summary), "", sep="\n")
    print(f"{'Review':<13} {browse_command}, or open {directory / 'report.html'}")
    if next_command:
        print(f"{'Next':<13} {shlex.join(map(str, next_command))}")


@app.command()
def demo(out: Annotated[Path, Option(help="The output directory.")] = Path("misift-demo")) -> None:
    """Clean scikit-learn's digits after flipping a tenth of their labels. Needs no network."""
    from misift.demo import noisy_digits

    images, labels, is_flipped = noisy_digits()
    result = api.clean((images, labels), out)
    is_dropped = ~result.samples["keep"].to_numpy()
    _print_summary(result.summary, out)
    print(
        f"\nFound {(is_dropped & is_flipped).sum()} of {is_flipped.sum()} injected errors, "
        f"and flagged {(is_dropped & ~is_flipped).sum()} of {(~is_flipped).sum():,} correct labels."
    )


@register_command
def clean(
    source: SourceArgument,
    out: Annotated[
        Path, Option(parser=api.require_local, metavar="PATH", help="A new or empty directory, or an earlier run's.")
    ],
    config: CleanConfig,
) -> None:
    """Audit one dataset."""
    result = api.clean(source, out, **dict(config))
    _print_summary(result.summary, out, "misift", "export", out, "--to", "DEST")


@register_command
def export(
    run: RunArgument,
    to: DestinationOption,
    config: ExportConfig,
) -> None:
    """Write the cleaned dataset, by default in the source's own format."""
    from misift.store.runs import export_run

    counts = export_run(run, parse_address(to), config)
    print(f"Wrote {counts.kept:,} samples ({counts.relabelled:,} relabelled) to {to};", end=" ")
    print(f"left_out.csv lists the other {counts.left_out:,}.", *counts.notes, sep="\n")


@register_command
def ingest(
    source: SourceArgument,
    store: StoreOption,
    version: Annotated[str, Option(help="A name for this version.")],
    config: IngestConfig,
) -> None:
    """Audit a new version against the accepted history. Exits with 3 if the gate rejects it."""
    result = api.ingest(source, store, version, **dict(config))
    if not result.summary["gate"]["accepted"]:
        _print_summary(result.summary, result.directory)
        command = shlex.join(["misift", "accept", version, "--store", str(store)])
        print(f"{'Next':<13} review it and ingest it again, or: {command}")
        raise typer.Exit(EXIT_REJECTED)
    _print_summary(result.summary, result.directory, "misift", "export", store, "--to", "DEST")


@app.command()
def accept(version: Annotated[str, Argument(help="A rejected version.")], store: StoreOption) -> None:
    """Accept a version that the gate rejected."""
    from misift.flows import maintenance as flows
    from misift.orchestration.runner import run_flow
    from misift.store.repository import Store

    run_flow(flows.accept, store.absolute(), version)
    print(format_summary(Store.open(store).read_summary(version))[0])


@app.command()
def rollback(version: Annotated[str, Argument(help="An accepted version.")], store: StoreOption) -> None:
    """Make a version the last accepted one again, and withdraw those after it."""
    withdrawn = api.rollback(version, store)
    print(f"{version} is the last accepted version. Withdrawn: {', '.join(withdrawn) or 'none'}.")


@app.command()
def review(
    decisions: Annotated[
        Path, Argument(help="decisions.csv, an edited issues.csv, or JSON from Label Studio or FiftyOne.")
    ],
    store: Annotated[Path, Option(help="A store, or the output of clean.")],
) -> None:
    """Record review decisions. They override the model in later exports and versions."""
    counts = api.review(decisions, store)
    counts_text = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
    print(f"Recorded {counts_text or 'no decisions'}.")


@register_command
def browse(run: RunArgument, config: BrowseConfig) -> None:
    """Review a run or a store in the browser. Decisions are saved at once, and used by export and ingest."""
    api.browse(run, **dict(config))


@register_command
def handoff(run: RunArgument, to: DestinationOption, config: HandoffConfig) -> None:
    """Write the samples that await review for Label Studio or FiftyOne. misift review reads their corrections."""
    sample_count = api.handoff(run, to, **dict(config))
    print(f"Wrote {sample_count:,} samples to {to}.")


@register_command
def reembed(store: StoreOption, config: EncoderConfig) -> None:
    """Pin another encoder in a store, and embed its last accepted version again."""
    from misift.encoders.factory import describe_encoder
    from misift.flows import maintenance as flows
    from misift.orchestration.runner import run_flow
    from misift.store.repository import Store

    run_flow(flows.reembed, store.absolute(), config)
    encoder = describe_encoder(Store.open(store).encoder_directory)
    print(f"{store} now uses {encoder['name']}.")


@register_command
def stage(
    source: SourceArgument,
    store: StoreOption,
    export_to: Annotated[str, Option(help="Where to write the last accepted version, cleaned.")],
    metrics: Annotated[Path, Option(help="A JSON file for DVC's metrics.")],
    config: StageConfig,
) -> None:
    """Review, ingest and export as one DVC stage. A rejection shows in the metrics, and the stage succeeds."""
    from misift.formats.sources import resolve_source
    from misift.storage.remote import open_path

    destination = parse_address(export_to)
    resolved = resolve_source(source, config, outputs=[store, destination, metrics])
    require_outside(destination, store)
    require_empty_directory(open_path(destination))
    from misift.flows import stage as flows
    from misift.orchestration.runner import run_flow
    from misift.store.repository import Store

    run_flow(flows.stage, resolved, store.resolve(), destination, metrics, config)
    if version := read_json(metrics).get("version"):
        _print_summary(Store.open(store).read_summary(version), store / "versions" / version)
    else:
        print(f"Nothing has arrived in {source}.")


@register_command
def serve(
    config: InboxConfig,
    inbox: Annotated[str | None, Option(help="A directory or URL that receives one subdirectory per version.")] = None,
    store: Annotated[Path | None, Option(help="The directory that holds the history.")] = None,
    cron: Annotated[str, Option(help="The schedule, as a cron expression in UTC.")] = "*/10 * * * *",
    repro: Annotated[
        Path | None, Option(help="Instead of watching an inbox, run dvc repro in this repository.")
    ] = None,
    once: Annotated[bool, Option("--once", help="Run once and exit, with 3 if a version was not accepted.")] = False,
    port: Annotated[int, Option(help="The port of misift's own Prefect server; by default a free one.")] = 0,
) -> None:
    """Ingest whatever arrives, on a schedule."""
    from misift.orchestration.server import get_local_server

    for name in "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "PREFECT_LOGGING_HANDLERS_WORKER_CONSOLE_LEVEL":
        os.environ.setdefault(name, "CRITICAL")  # the flows print their own progress, in subprocesses too
    if once and not os.environ.get("PREFECT_API_URL"):
        get_local_server()  # it starts while Prefect is imported
    from misift.flows import schedule
    from misift.orchestration.deployment import serve_flow
    from misift.orchestration.runner import run_flow
    from misift.store.repository import validate_store_path

    flow: Any
    parameters: dict[str, Any]
    if repro and not inbox and not store:
        if not (repro / "dvc.yaml").is_file():
            raise InputError(f"--repro must be a directory with a dvc.yaml (found: {repro})")
        flow = schedule.repro
        directory = repro.resolve()
        parameters = {"repository": repro.resolve()}
    elif inbox and store and not repro:
        address = make_absolute(parse_address(inbox))
        if isinstance(address, Path) and not address.is_dir():
            raise InputError(f"--inbox must be a directory (found: {inbox})")
        for output in filter(None, (store, config.export_to)):
            require_outside(output, address)
        validate_store_path(store)
        config = config.model_copy(update={"export_to": config.export_to and make_absolute(config.export_to)})
        flow = schedule.ingest_inbox
        directory = store.resolve()
        parameters = {"inbox": address, "store": store.resolve(), "config": config}
    else:
        raise InputError("give either --inbox and --store, or --repro")
    if not once:
        serve_flow(flow, parameters, directory=directory, cron=cron, port=port)
    elif run_flow(flow, **parameters, always_track=True) is not None:  # the state Rejected
        raise typer.Exit(EXIT_REJECTED)


@app.command()
def cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete it. Runs of Python objects must then be made again.")
    ] = False,
) -> None:
    """Show the cache's location and size, or clear it."""
    directories = [get_cache_directory() / name for name in ("tasks", "sources", "objects", "server")]
    size = sum(file.stat().st_size for directory in directories for file in directory.rglob("*") if file.is_file())
    if clear:
        for directory in directories:
            shutil.rmtree(directory, ignore_errors=True)
    print(f"{get_cache_directory()}: {size / 1e6:,.0f} MB{' cleared' if clear else ''}")


def main() -> None:
    # The libraries create millions of long-lived objects, which the collector would traverse repeatedly and at exit.
    gc.set_threshold(100_000)
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())  # triton reports frozen objects as leaks
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label must not fail a finished run in an ASCII terminal
    try:
        app(prog_name="misift")
    except (InputError, OSError, sqlite3.OperationalError) as error:
        print(f"misift: {escape_control_characters(error)}", file=sys.stderr)
        sys.exit(EXIT_INVALID_INPUT)
