import gzip
import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from helpers import ROOT, flip, load_small_digits, save_class_directories
from prefect import flow
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import MNIST

from misift import InputError
from misift.demo import load_digits
from misift.formats import idx
from misift.orchestration.runner import run_flow
from misift.paper.classifier import compute_accuracies
from misift.paper.datasets import IDX_FILES, PUBLISHED, fetch_dataset
from misift.paper.params import read_params
from misift.synthetic.noise import warp_images
from misift.tasks.download import download_dataset

IMAGES, LABELS = load_digits()[0][:20], load_digits()[1][:20].astype(np.uint8)


@pytest.fixture
def responses(tmp_path, monkeypatch):
    """The response queue of a loopback server that replaces torchvision's MNIST mirrors."""
    queue, contents, archives = [], {}, {}
    for key, name in IDX_FILES.items():
        idx.write_array(tmp_path / name, IMAGES if key.startswith("x") else LABELS)
        contents[name] = (tmp_path / name).read_bytes()
        archives[f"{name}.gz"] = gzip.compress(contents[name])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            # Before each download, torchvision resolves redirects with a GET that has this header.
            response = "complete" if self.headers["Method"] == "HEAD" else queue.pop(0)
            body = gzip.compress(b"other") if response == "corrupted" else archives[self.path[1:]]
            self.send_response(503 if response == "unavailable" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:40] if response == "truncated" else body)

    checksums = [hashlib.sha256(content).hexdigest() for content in contents.values()]
    monkeypatch.setitem(PUBLISHED, "mnist", replace(PUBLISHED["mnist"], checksums=checksums))
    monkeypatch.setattr(MNIST, "resources", [(name, hashlib.md5(data).hexdigest()) for name, data in archives.items()])
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield queue
        server.shutdown()


@flow(name="download-mnist")
def download_mnist(target):
    download_dataset("mnist", target)


@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_download_is_retried_after_a_truncated_transfer_and_an_outage(responses, tmp_path, request, is_tracked):
    if is_tracked:
        request.getfixturevalue("prefect_server")
    responses += ["truncated", "unavailable", *["complete"] * 4]
    run_flow(download_mnist, tmp_path / "dataset.npz")
    expected = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES, "y_test": LABELS}
    np.testing.assert_equal(dict(np.load(tmp_path / "dataset.npz")), expected)
    assert responses == []


def test_a_failed_download_names_the_environment_variable(responses, tmp_path):
    responses += ["corrupted"] * 3
    with pytest.raises(InputError, match=r"corrupted.*MISIFT_MNIST_DIR"):
        run_flow(download_mnist, tmp_path / "dataset.npz")
    assert responses == []


def test_a_local_directory_is_verified_by_checksum(tmp_path, monkeypatch):
    monkeypatch.setenv("MISIFT_MNIST_DIR", str(tmp_path))
    (tmp_path / "train-images-idx3-ubyte").write_bytes(b"other")
    with pytest.raises(InputError, match="checksum differs"):
        fetch_dataset("mnist")


def test_a_users_source_is_split_for_testing(tmp_path):
    save_class_directories(tmp_path, *load_small_digits()[:2])
    data = fetch_dataset(str(tmp_path))
    assert (data["x_train"].shape, data["y_test"].shape) == ((480, 8, 8), (120,))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed: 0", "seed: 0\nsede: 1", "sede: unknown key"),
        ("rate: 0.8", "rate: 8", "flip_80.flip.rate"),
        ("pair_flip:", "blur:", "blur: unknown key"),
    ],
)
def test_invalid_parameters_are_rejected_by_name(tmp_path, old, new, message):
    (tmp_path / "params.yaml").write_text((ROOT / "params.yaml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_params(tmp_path / "params.yaml")


def test_the_classifier_matches_scikit_learn():
    images, true_labels = load_digits()
    labels, pixels = flip(true_labels, 0.3), images.reshape(-1, 64) / 255
    chain = [np.flatnonzero(labels[:800] < 2), np.arange(200), np.arange(800)]
    accuracies = compute_accuracies(images[:800], labels[:800], images[800:], true_labels[800:], [chain], c=0.1)[0]
    models = [LogisticRegression(C=0.1, tol=1e-8, max_iter=5000).fit(pixels[rows], labels[rows]) for rows in chain]
    np.testing.assert_allclose(
        accuracies, [model.score(pixels[800:], true_labels[800:]) for model in models], atol=0.003
    )


def test_flips_change_exactly_the_requested_fraction_of_labels():
    labels = np.arange(1000) % 10
    assert (flip(labels, 0.2) != labels).sum() == 200
    assert set((flip(labels, 0.3, pairs=True) - labels) % 10) == {0, 1}


def test_a_warp_with_zero_ranges_is_the_identity():
    images, rng = load_digits()[0][:5], np.random.default_rng(0)
    np.testing.assert_array_equal(warp_images(images, rng, degrees=0, shift=0, scale=(1, 1), shear=0), images)
    assert (warp_images(images, rng, degrees=90, shift=0, scale=(1, 1), shear=0) != images).any()
