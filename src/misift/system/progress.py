"""Progress on standard error: a bar in a terminal, and periodic lines in a log."""

import time
from collections.abc import Collection, Iterator

from rich.console import Console
from rich.progress import Progress

LOG_INTERVAL_SECONDS = 20
FIRST_LOG_SECONDS = 3


def track_progress[Item](items: Collection[Item], description: str) -> Iterator[Item]:
    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        with Progress(console=console, transient=True) as progress:
            yield from progress.track(items, len(items), description=description)
        return
    next_log_time = time.monotonic() + FIRST_LOG_SECONDS
    for index, item in enumerate(items):
        if time.monotonic() > next_log_time:
            console.print(f"{description}: {index / len(items):.0%}", highlight=False)
            next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
        yield item
