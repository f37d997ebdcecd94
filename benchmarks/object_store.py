"""A SeaweedFS S3 server on loopback, behind a proxy that counts, delays or fails requests. The tests use it too."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BUCKET = "datasets"
CREDENTIAL = "misift-loopback"
SEAWEED_DIRECTORY = Path(__file__).parent.parent / ".tools/bin"  # where `make s3-server` installs it


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = upstream_port
        self.latency = 0.0
        self.requests: list[tuple[str, str]] = []
        self.should_fail: Callable[[str, str], bool] = lambda method, path: False

    @property
    def variables(self) -> dict[str, str]:
        keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), CREDENTIAL)
        url = f"http://127.0.0.1:{self.server_port}"
        return keys | {"AWS_ENDPOINT_URL": url, "AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def forward_request(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        time.sleep(self.server.latency)
        if self.server.should_fail(self.command, self.path):
            status = 502
            headers = [("Content-Length", "0")]
            body = b""
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            body = response.read()
            status = response.status
            headers = [item for item in response.getheaders() if item[0] != "Transfer-Encoding"]
            if response.getheader("Content-Length") is None:
                headers.append(("Content-Length", str(len(body))))
            connection.close()
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request


def _find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@contextmanager
def serve_s3(directory: Path) -> Iterator[Proxy]:
    """The proxy's `variables` point clients to a store with the empty bucket `BUCKET`."""
    from s3fs import S3FileSystem

    program = shutil.which("weed", path=f"{SEAWEED_DIRECTORY}{os.pathsep}{os.environ['PATH']}")
    if program is None:
        raise RuntimeError("SeaweedFS's weed is not on PATH; run make s3-server")
    identity = {
        "name": "misift",
        "credentials": [{"accessKey": CREDENTIAL, "secretKey": CREDENTIAL}],
        "actions": ["Admin"],
    }
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"-{service}.port{suffix}" for service in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")]
    ports = _find_free_ports(len(names))
    options = [f"{name}={port}" for name, port in zip(names, ports, strict=True)]
    options += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-volume.max=64",
    ]
    options += [f"-dir={directory}", "-s3", f"-s3.config={directory / 's3.json'}", "-master.volumeSizeLimitMB=256"]
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen([program, "server", *options], stderr=log, stdout=log, cwd=directory) as process,
    ):
        try:
            deadline = time.monotonic() + 90
            while True:
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports[0])):
                    break
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"SeaweedFS did not start: {(directory / 'log').read_text()[-2000:]}")
                time.sleep(0.1)
            client = S3FileSystem(key=CREDENTIAL, secret=CREDENTIAL, endpoint_url=f"http://127.0.0.1:{ports[0]}")
            client.mkdir(BUCKET)
            client.pipe_file(f"{BUCKET}/first", bytes(4096))  # concurrent first writes fail, since no volume exists yet
            proxy = Proxy(ports[0])
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            yield proxy
            proxy.shutdown()
        finally:
            process.kill()
