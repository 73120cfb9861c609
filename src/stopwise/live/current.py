"""The run in whose step the caller is. A run that begins there is its sub-agent."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from stopwise.core.errors import StopwiseError

if TYPE_CHECKING:
    from stopwise.live.run import Run

CURRENT_RUN: ContextVar["Run | None"] = ContextVar("stopwise_run", default=None)


def current_run() -> "Run":
    """The run in whose step, or `with` block, the caller is."""
    if (run := CURRENT_RUN.get()) is None:
        raise StopwiseError(
            "there is no run here; call current_run() within a step, or in `with policy.start()`"
        )
    return run


def surrounding_run() -> "Run | None":
    # A worker that was started in some step keeps its context for ever, but not that run's work.
    run = CURRENT_RUN.get()
    return run if run is not None and (run.outcome is None or run.abandoned) else None


class AsParent:
    """Runs begun in its block are sub-agents of `run`. A class, as a generator costs more in every step."""

    def __init__(self, run: "Run") -> None:
        self.run = run

    def __enter__(self) -> None:
        self.token = CURRENT_RUN.set(self.run)

    def __exit__(self, *_: object) -> None:
        CURRENT_RUN.reset(self.token)
