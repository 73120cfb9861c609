"""A run while it is being read."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, structs
from xxhash import xxh3_64, xxh3_64_intdigest

from stopwise.core.content import as_bytes
from stopwise.core.step import Step
from stopwise.core.tracker import Pricer, Tracker
from stopwise.logs.run import LoggedRun

# As seconds this is the year 5138, so a larger number counts in thousandths of them or less.
_MOST_SECONDS = 1e11


def unix_time(when: Any) -> float | None:
    """From ISO 8601 text, in UTC unless it says otherwise, or from Unix time in s, ms, µs or ns."""
    try:
        if isinstance(when, str) and not when.replace(".", "", 1).isdigit():
            when = datetime.fromisoformat(when)
        if isinstance(when, datetime):
            seconds = (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
        else:
            seconds = float(when)
    except (TypeError, ValueError, OverflowError):
        return None
    for _ in range(4):
        if seconds < _MOST_SECONDS:
            return seconds if seconds > 0 else None
        seconds /= 1000
    return None


class Part(Struct, kw_only=True):
    """A run as one piece of the input gave it, with what is needed to join it to the others."""

    run: LoggedRun
    identity: str
    """The run's id in the log or, where it has none, a hash of its content."""
    key: str | None = None
    """What it was put together from, if its records may lie in several files."""
    call_keys: list[int] = []
    """For each step, a hash of the provider's id for the call, or 0."""
    original: bool = False
    """The log says that it is no fork, so its calls are its own even where another run has their keys."""
    parent_id: str | None = None
    child_ids: list[str] = []


class Draft:
    """Measures each step as it is added, so that its text need not be kept.

    A reader sets what else it knows on `run`: `task_id`, `workflow`, `started_at` (before the first step),
    `claimed` and `scores`. It links sub-agents from either side, with `parent_id` or `child_ids`.
    """

    def __init__(self, part: Part, price: Pricer, *, keep_text: bool, costs_only: bool) -> None:
        self.part = part
        self.run: LoggedRun = part.run
        self.parent_id: str | None = None
        self.child_ids: list[str] = []
        self._tracker = Tracker()
        self._price = price
        self._keep_text = keep_text
        self._costs_only = costs_only
        self._content = None if part.identity else xxh3_64()

    def add(self, step: Step, call_id: str | None = None) -> None:
        """`call_id` is the provider's id of the response. A call that several runs hold is counted once."""
        run, seconds = self.run, None
        if step.ended_at is not None:
            if run.started_at is None:
                run.started_at = step.ended_at
            seconds = max(step.ended_at - run.started_at, 0.0)
        signals = self._tracker.measure(step, self._price, seconds=seconds, keep_text=self._keep_text)
        run.steps.append(signals)
        # The size of the input keeps apart the calls to a server that gives every response one id.
        self.part.call_keys.append(
            xxh3_64_intdigest(call_id.encode(), signals.usage.input_tokens) if call_id else 0
        )
        if self._content is not None:
            self._content.update(as_bytes([step.prompt, step.text, step.calls]))

    def extend(self, steps: Sequence[Step]) -> None:
        """Add all of a run's steps. Their content is passed over where only costs are wanted."""
        bare = self._costs_only and self._content is None and all(step.usage for step in steps)
        for step in steps:
            self.add(structs.replace(step, text="", calls=()) if bare else step)

    def finish(self) -> Part:
        run, part = self.run, self.part
        if self._tracker.steps:
            times = (step.seconds for step in run.steps if step.seconds is not None)
            run.spent = self._tracker.spend(max(times, default=None))
            if run.claimed is None and run.steps[-1].claim:
                run.claimed = True
        if self._content is not None:
            part.identity = self._content.hexdigest()
        part.parent_id, part.child_ids = self.parent_id, self.child_ids
        return part
