"""Manifests of presigned URLs."""

import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pandas as pd
import pytest
from helpers import read_tree, run_command, save_photos

import misift

QUERY = "?X-Amz-Credential=SECRET%2Fs3&X-Amz-Signature=SECRET"


@pytest.fixture
def manifest(tmp_path):
    """A function that writes a manifest of 24 served photos and one more, whose request gets the given status."""
    paths = save_photos(tmp_path / "photos", range(24))

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            status = re.match(r"/(\d{3})\.jpg", self.path)
            return self.send_error(int(status[1])) if status else super().send_head()

        def log_message(self, *arguments):
            pass

    def write_manifest(status):
        urls = [f"http://127.0.0.1:{server.server_port}/{path}{QUERY}" for path in (*paths, f"{status}.jpg")]
        pd.DataFrame({"path": urls, "label": [*(path.split("/")[0] for path in paths), "red"]}).to_csv(
            tmp_path / "m.csv", index=False
        )
        return tmp_path / "m.csv"

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "photos")) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield write_manifest
        server.shutdown()


def test_a_signature_is_in_no_output_and_a_file_that_is_gone_is_unreadable(manifest, tmp_path, tiny_encoder):
    run = misift.clean(manifest(410), tmp_path / "out/run", **tiny_encoder)
    assert run.samples["verdict"].tolist() == ["ok"] * 24 + ["unreadable"]
    assert not run.samples["id"].str.contains("SECRET").any()
    for name in "csv", "folders":
        misift.export(run, tmp_path / "out" / name, format=name)
    assert [
        path for path, data in read_tree(tmp_path / "out").items() if "SECRET" in str(path) or b"SECRET" in data
    ] == []


def test_a_signature_is_in_no_message(manifest, tmp_path):
    process = run_command("misift", "clean", manifest(403), "--out", tmp_path / "run", status=2)
    assert "403.jpg is denied" in process.stderr and "SECRET" not in process.stderr
