"""A password-protected Prefect server on loopback, for users who run none. It exits with its parent process."""

import atexit
import gc
import os
import secrets
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from functools import cache
from importlib.metadata import version
from pathlib import Path

from misift.system.environment import get_cache_directory
from misift.system.files import create_staging_directory, write_atomically
from misift.system.network import listen_on_loopback


def get_server_directory() -> Path:
    """A directory that only this user can read: it holds run parameters, summaries and passwords."""
    parent = get_cache_directory() / "server"
    parent.mkdir(parents=True, exist_ok=True)
    directory = parent / str(os.getuid())
    directory.mkdir(0o700, exist_ok=True)
    return directory


class LocalServer:
    """Starts in the background; requests queue at its socket until it is ready.

    Without `database` it is ephemeral. With one, it also runs schedules and serves Prefect's web interface.
    """

    def __init__(self, *, port: int = 0, database: Path | None = None) -> None:
        with listen_on_loopback(port) as listener:
            origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self.url = f"{origin}/api"
            self.auth_string = f"misift:{secrets.token_urlsafe(24)}"
            variables = {
                "PREFECT_API_URL": self.url,
                "PREFECT_API_AUTH_STRING": self.auth_string,
                "PREFECT_SERVER_API_AUTH_STRING": self.auth_string,
                "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,
            }
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno()), str(database or "")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # it must survive Ctrl-C while the flow reports its final state
                env=os.environ | variables,
            )
        atexit.register(self.stop)

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        if not self.process.stdout.closed:
            with self.process.stdout:
                if not self.process.stdout.readline():
                    raise RuntimeError("the Prefect server did not start; its error is printed above")

    def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.process.wait()


get_local_server = cache(LocalServer)


def _run_server(descriptor: int, database: str) -> None:
    gc.disable()  # importing Prefect's server creates many objects and frees none
    template = get_server_directory() / f"prefect-{version('prefect')}.db"  # migrations take seconds, so they run once
    with create_staging_directory(template.parent) as directory:
        threading.Thread(target=_exit_with_parent, args=[directory], daemon=True).start()
        path = Path(database) if database else directory / "prefect.db"
        uses_template = not database and template.exists()
        if uses_template:
            shutil.copyfile(template, path)
        os.environ |= {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{path}",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(not uses_template),
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(bool(database)),
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
            "PREFECT_SERVER_UI_ENABLED": str(bool(database)),
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(directory / "ui"),  # the default is inside the installation
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
        }
        import uvicorn
        from prefect.server.api.server import create_app

        class SignalingServer(uvicorn.Server):
            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                await super().startup(sockets)
                if not uses_template and not database:
                    with write_atomically(template) as staging_path, closing(sqlite3.connect(path)) as connection:
                        connection.execute("VACUUM INTO ?", [str(staging_path)])
                gc.freeze()
                gc.enable()
                print("ready", flush=True)

        app = create_app(ephemeral=not database, final=True)
        SignalingServer(uvicorn.Config(app, log_level="critical")).run([socket.socket(fileno=descriptor)])


def _exit_with_parent(directory: Path) -> None:
    sys.stdin.buffer.read()
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)  # SQLite is crash-safe, and a graceful shutdown takes seconds


if __name__ == "__main__":
    _run_server(int(sys.argv[1]), sys.argv[2])
