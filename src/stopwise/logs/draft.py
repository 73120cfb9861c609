"""A run while it is being read."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from xxhash import xxh3_64, xxh3_64_intdigest

from stopwise.core.content import as_bytes
from stopwise.core.signals import Signals
from stopwise.core.step import Step, Usage
from stopwise.core.tracker import Pricer, Tracker
from stopwise.logs.run import LoggedRun

# As seconds this is the year 5138, so a larger number counts in thousandths of them or less.
_MOST_SECONDS = 1e11


def unix_time(when: Any) -> float | None:
    """From ISO 8601 text, in UTC unless it says otherwise, or from Unix time in s, ms, µs or ns."""
    try:
        if isinstance(when, str) and when[4:5] == "-":
            when = datetime.fromisoformat(when)
        if isinstance(when, datetime):
            seconds = (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
        else:
            seconds = float(when)
    except (TypeError, ValueError, OverflowError):
        return None
    while _MOST_SECONDS <= seconds < 1e20:
        seconds /= 1000
    return seconds if 0 < seconds < _MOST_SECONDS else None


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
        self._unmeasured: Step | None = None
        self._content = None if part.identity else xxh3_64()

    def add(self, step: Step, call_id: str | None = None) -> None:
        """`call_id` is the provider's id of the response. A call that several runs hold is counted once."""
        run, seconds = self.run, None
        if step.ended_at is not None:
            run.started_at = run.started_at or step.ended_at
            seconds = step.ended_at - run.started_at if step.ended_at > run.started_at else 0.0
        if self._costs_only and step.usage is not None:
            signals = self._count(step, step.usage, seconds)
        else:
            signals = self._measure(step, seconds)
        run.steps.append(signals)
        # The size of the input keeps apart the calls to a server that gives every response one id.
        key = xxh3_64_intdigest(call_id.encode(), signals.usage.input_tokens) if call_id else 0
        self.part.call_keys.append(key)
        if self._content is not None:
            self._content.update(as_bytes([step.prompt, step.text, step.calls]))

    def extend(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.add(step)

    def _count(self, step: Step, usage: Usage, seconds: float | None) -> Signals:
        """The step's spend alone."""
        total, cost = self._tracker, step.cost_usd
        if cost is None and step.model is not None:
            cost = self._price(step.model, usage, step.ended_at)
        total.steps += 1
        total.charge(usage.input_tokens + usage.output_tokens, cost, usage.estimated)
        self._unmeasured = step
        return Signals(
            steps=total.steps,
            tokens=total.tokens,
            cost_usd=total.cost_usd,
            seconds=seconds,
            estimated=total.estimated,
            usage=usage,
            model=step.model,
            step_cost_usd=cost,
            ended_at=step.ended_at,
        )

    def _measure(self, step: Step, seconds: float | None) -> Signals:
        if self._unmeasured is not None:  # an estimate of usage builds on the step before
            before = Tracker()
            before.measure(self._unmeasured, self._price)
            self._tracker.context_tokens, self._unmeasured = before.context_tokens, None
        return self._tracker.measure(step, self._price, seconds=seconds, keep_text=self._keep_text)

    def finish(self) -> Part:
        run, part = self.run, self.part
        if self._tracker.steps:
            times = [step.seconds for step in run.steps if step.seconds is not None]
            run.spent = self._tracker.spend(max(times, default=None))
            if run.claimed is None and run.steps[-1].claim:
                run.claimed = True
        if self._content is not None:
            part.identity = self._content.hexdigest()
        part.parent_id, part.child_ids = self.parent_id, self.child_ids
        return part
