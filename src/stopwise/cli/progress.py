"""A bar on standard error, where that is a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

SECONDS_BETWEEN_DRAWINGS = 0.1


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[..., None]]:
    """Gives a function of how much is done, how much there is in all and, optionally, what is being done."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.progress import Progress

    # With a thread to draw it, worker processes could not be forked.
    with Progress(console=_console(), transient=True, auto_refresh=False) as bar:
        task, drawn_at = bar.add_task(doing, total=None), time.monotonic()

        def show(done: int, total: int, stage: str | None = None) -> None:
            nonlocal drawn_at
            bar.update(task, completed=done, total=total, description=stage)
            if stage or time.monotonic() - drawn_at > SECONDS_BETWEEN_DRAWINGS:
                bar.refresh()
                drawn_at = time.monotonic()

        yield show


@cache
def _console() -> "Console":
    """Bars can nest only on one console."""
    from rich.console import Console

    return Console(stderr=True)
