"""Whole commands, as a user runs them."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks.data import load_training_set
from benchmarks.measure import Measurement, measure_command
from misift.orchestration.server import LocalServer
from misift.synthetic.noise import flip_labels


def measure_commands() -> list[dict[str, str]]:
    dataset = load_training_set("mnist")
    images = np.stack(list(dataset.content.iter_items()))
    true_labels = dataset.annotations["label"].to_numpy(int)
    rows = []

    def add_row(job: str, run: Measurement, note: str = "") -> None:
        rows.append({"Job": job, "Time and memory": str(run), "Result": note})

    add_row("`import misift`", measure_command("-c", "import misift"))
    add_row("`misift --help`", measure_command("-m", "misift", "--help"))
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)

        def write_source(name: str, part: slice, rate: float) -> tuple[Path, np.ndarray]:
            labels = flip_labels(true_labels[part], rate, np.random.default_rng(0))
            np.savez(root / name, images=images[part], labels=labels)
            return root / name, labels != true_labels[part]

        def format_f1(directory: Path, is_wrong: np.ndarray) -> str:
            is_dropped = ~pd.read_parquet(directory / "samples.parquet")["keep"].to_numpy()
            return f"F1 {f1_score(is_wrong, is_dropped):.3f}"

        def run_misift(*arguments: object, **variables: object) -> Measurement:
            return measure_command("-m", "misift", *arguments, MISIFT_CACHE_DIR=root / "cache", **variables)

        path, is_wrong = write_source("all.npz", slice(None), 0.2)
        clean = ("clean", path, "--out", root / "run")
        add_row("`clean`, MNIST with 20% flips, cold cache", run_misift(*clean), format_f1(root / "run", is_wrong))
        add_row("The same, cached, no Prefect server", run_misift(*clean))
        server = LocalServer()
        server.wait_until_ready()
        variables = {"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": server.auth_string}
        run_misift(*clean, **variables)  # a server is slow over its first flow
        add_row("The same, cached, with a server in use", run_misift(*clean, **variables))
        server.stop()
        size = f"report.html {(root / 'run/report.html').stat().st_size / 1e6:.1f} MB"
        add_row("`export` of that run", run_misift("export", root / "run", "--to", root / "kept"), size)

        ingest = ("ingest", "--store", root / "store", "--append", "--version")
        first = run_misift(*ingest, "v1", write_source("v1.npz", slice(50_000), 0.1)[0])
        add_row("`ingest`, first 50,000 of MNIST, cold cache", first)
        path, is_wrong = write_source("v2.npz", slice(50_000, 51_000), 0.1)
        second = run_misift(*ingest, "v2", path)
        note = f"{second.seconds / first.seconds:.2f} of the first; {format_f1(root / 'store/versions/v2', is_wrong)}"
        add_row("`ingest`, 1,000 more with 10% flips", second, note)
    return rows
