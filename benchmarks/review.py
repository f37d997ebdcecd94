"""The review app: how soon a reviewer finds the wrong labels, and how fast it responds in a browser."""

import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

import misift
from benchmarks import peers
from benchmarks.data import PHOTO_SETS, load_embeddings
from benchmarks.label_noise import NOISE_KINDS, inject_label_noise
from benchmarks.photo_quality import PENALTIES, SEEDS
from misift.auditing.rescoring import rescore_samples
from misift.data.content import ArrayContent
from misift.data.dataset import Dataset
from misift.demo import load_digits
from misift.kinds.class_labels.kind import CLASS_LABELS
from misift.results.decisions import apply_decisions, build_decision_table, compute_keys
from misift.synthetic.noise import flip_labels

RECALL = 0.95
PAGE_SIZE = 48
BROWSED_SAMPLES = 100_000
# From a key event to the frame after its handler.
KEY_TIMER = """addEventListener("keydown", (event) => requestAnimationFrame(() => setTimeout(() =>
    (window.delays ??= []).push(performance.now() - event.timeStamp))), true)"""


def _count_views(is_wrong_in_order: np.ndarray, wrong_count: int) -> int:
    return int(np.searchsorted(is_wrong_in_order.cumsum(), RECALL * wrong_count)) + 1


def _simulate_review(embeddings: np.ndarray, labels: np.ndarray, true_labels: np.ndarray) -> tuple[int, int]:
    """The views without and with rescoring after each page. The reviewer knows the label of each sample shown."""
    table = misift.audit(embeddings, labels)
    dataset = Dataset(CLASS_LABELS, table, ArrayContent(embeddings), {})
    is_wrong = labels != true_labels
    reviewed_rows = np.zeros(0, int)
    answers = compute_keys(table).assign(
        decision=np.where(is_wrong, "relabel", "keep"), new_label=true_labels, bulk=False
    )
    scores = table["p_mislabeled"].fillna(0).to_numpy()
    static_view_count = _count_views(is_wrong[np.argsort(-scores, kind="stable")], is_wrong.sum())
    while is_wrong[reviewed_rows].sum() < RECALL * is_wrong.sum():
        if len(reviewed_rows):
            reviewed = apply_decisions(table, build_decision_table(answers.iloc[reviewed_rows].to_dict("records")))
            rescored = rescore_samples(dataset, reviewed, embeddings, k=5)
            scores = rescored["p_mislabeled"].fillna(0).to_numpy()
        order = np.argsort(-scores, kind="stable")
        reviewed_rows = np.append(reviewed_rows, order[~np.isin(order, reviewed_rows)][:PAGE_SIZE])
    return static_view_count, _count_views(is_wrong[reviewed_rows], is_wrong.sum())


def measure_review_effort() -> list[dict[str, str]]:
    rows = []
    for name, kind in product(PHOTO_SETS, NOISE_KINDS[1:]):
        if (name, kind) == ("elpv", "nearest"):  # with two classes it is the same as uniform
            continue
        embeddings, true_labels = load_embeddings(name)
        labels = inject_label_noise(name, kind, SEEDS[0])
        is_wrong = labels != true_labels
        _, rankings = peers.run_cleanlab(embeddings, labels, (*PENALTIES, None))
        orders = (np.argsort(-scores, kind="stable") for scores in rankings)
        peer_view_count = min(_count_views(is_wrong[order], is_wrong.sum()) for order in orders)
        static_view_count, learning_view_count = _simulate_review(embeddings, labels, true_labels)
        counts = {
            "Fewest possible": int(np.ceil(RECALL * is_wrong.sum())),
            "cleanlab": peer_view_count,
            "misift, static": static_view_count,
            "misift, learning": learning_view_count,
        }
        rows.append(
            {
                "Data": PHOTO_SETS[name],
                "Noise": kind,
                **{key: f"{count:,}" for key, count in counts.items()},
                "Ratio": f"{learning_view_count / peer_view_count:.2f}",
            }
        )
    return rows


def measure_browser() -> list[dict[str, str]]:
    from playwright.sync_api import sync_playwright

    rng = np.random.default_rng(0)
    images, labels = load_digits()
    rows = rng.integers(len(images), size=BROWSED_SAMPLES)
    images = (images[rows] + rng.normal(0, 12, images[rows].shape)).clip(0, 255).astype(np.uint8)
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        run = misift.clean((images, flip_labels(labels[rows], 0.1, rng)), Path(directory, "run"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        command = [sys.executable, "-m", "misift", "browse", run.directory]
        times = [time.perf_counter()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            address = server.stdout.readline().split()[-1]
            times.append(time.perf_counter())
            page.goto(address, wait_until="commit")
            page.wait_for_selector(".current img")
            page.evaluate(
                "Promise.all([...document.querySelectorAll('main img')].slice(0, 12).map(image => image.decode()))"
            )
            times.append(time.perf_counter())
            page.evaluate(KEY_TIMER)
            page.keyboard.type("akd" * 50, delay=100)
            delays = page.evaluate("delays")
            server.kill()
    start, first_screen = np.diff(times)
    return [
        {
            "Samples": f"{BROWSED_SAMPLES:,}",
            "Server start": f"{start:.1f} s",
            "First screen": f"{first_screen:.2f} s",
            "Key press: median": f"{np.median(delays):.0f} ms",
            "95th percentile": f"{np.percentile(delays, 95):.0f} ms",
        }
    ]
