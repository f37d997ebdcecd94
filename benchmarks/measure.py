"""Wall time and peak memory, each measurement in its own process."""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Measurement:
    seconds: float
    gigabytes: float | None  # None if it was stopped at its timeout
    value: Any = None

    def __str__(self) -> str:
        if self.gigabytes is None:
            return f"stopped at {self.seconds:.0f} s"
        return f"{self.seconds:.2f} s, {self.gigabytes:.1f} GB"


def read_peak_gigabytes(process_id: int | str = "self") -> float:
    """A running Linux process's peak resident memory. Unlike `getrusage`, it does not inherit the parent's."""
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())
    return int(match[1]) * 1024 / 1e9 if match else 0


def _run_child(pipe: Connection, prepare: Callable[..., Callable[[], Any]], arguments: tuple, repeats: int) -> None:
    multiprocessing.set_start_method("fork", force=True)  # cleanlab's worker pool is fastest with it
    function = prepare(*arguments)
    durations = []
    pipe.send(None)
    for _ in range(repeats):
        start = time.perf_counter()
        value = function()
        durations.append(time.perf_counter() - start)
    pipe.send(Measurement(min(durations), read_peak_gigabytes(), value))


def measure_function(
    prepare: Callable[..., Callable[[], Any]], *arguments: Any, repeats: int = 1, timeout: float | None = None
) -> Measurement:
    """The best time of the function that `prepare(*arguments)` returns. `prepare` itself is not timed."""
    context = multiprocessing.get_context("spawn")
    parent_pipe, child_pipe = context.Pipe()
    process = context.Process(target=_run_child, args=(child_pipe, prepare, arguments, repeats))
    process.start()
    child_pipe.close()
    parent_pipe.recv()
    if parent_pipe.poll(timeout):
        result = parent_pipe.recv()
    else:
        result = Measurement(timeout or 0, None)
        process.kill()
    process.join()
    return result


def measure_command(*arguments: object, **variables: object) -> Measurement:
    """A Python command line from start to exit, with additional environment variables."""
    environment = {name: str(value) for name, value in (os.environ | variables).items()}
    start = time.perf_counter()
    peak = 0.0
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):
                peak = max(peak, read_peak_gigabytes(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{arguments} exited with status {process.returncode}")
    return Measurement(time.perf_counter() - start, peak)


def compare_to_peer(job: str, result: Measurement, peer_name: str, peer: Measurement, target: float) -> dict[str, str]:
    """A table row with misift's time as a fraction of the peer's. A missed `target` is reported on standard error."""
    ratio = result.seconds / peer.seconds
    if ratio > target:
        print(f"{job}: the ratio {ratio:.3g} misses the target {target:.3g}", file=sys.stderr)
    ratio_text = f"under {ratio:.3g}" if peer.gigabytes is None else f"{ratio:.3g}"
    return {"Job": job, "misift": str(result), "Peer": f"{peer_name}: {peer}", "Ratio": ratio_text}
