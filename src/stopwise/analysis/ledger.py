"""Every step of some runs as columns. Each column is taken from the steps when it is first needed."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from stopwise.analysis.headline import Column, Runs
from stopwise.core.phase import phase_of
from stopwise.core.signals import Signals
from stopwise.logs.run import LoggedRun

DAY_SECONDS = 86_400
# A result's tokens are only estimated, and agents that keep their history still cut a long result at times.
KEPT_OF_A_RESULT = 0.5
MOST_STEPS_THAT_DROP = 0.2


class Names:
    """A column of names, as the distinct ones and a number for each row."""

    def __init__(self, names: Iterable[str | None]) -> None:
        rows = list(names)
        self.distinct = list(dict.fromkeys(rows))
        numbers = {name: number for number, name in enumerate(self.distinct)}
        self.numbers: Column = np.fromiter(map(numbers.__getitem__, rows), np.int32, len(rows))

    def taken(self, rows: Column) -> "Names":
        picked = Names(self.distinct)
        picked.numbers = self.numbers[rows]
        return picked

    def sums(self, amounts: Column | None = None) -> Column:
        return np.bincount(self.numbers, amounts, len(self.distinct))


class Ledger:
    """The runs' own steps come first, in order, and then those of their sub-agents."""

    def __init__(self, runs: Sequence[LoggedRun]) -> None:
        self.logged = runs
        self.runs = Runs.of(runs)
        self.unit: Literal["usd", "tokens"] = "tokens" if np.isnan(self.runs.cost_usd).any() else "usd"
        self.run_spend = self.runs.cost_usd if self.unit == "usd" else self.runs.tokens

        below = [
            (index, run) for index, top in enumerate(runs) for child in top.children for run in child.family()
        ]
        self.agents = [*runs, *(run for _, run in below)]
        self.steps: list[Signals] = list(chain.from_iterable(agent.steps for agent in self.agents))
        lengths = np.array([len(agent.steps) for agent in self.agents], np.intp)
        self.agent: Column = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        self.run: Column = np.array([*range(len(runs)), *(index for index, _ in below)], np.int32)[self.agent]
        self.own = slice(0, int(lengths[: len(runs)].sum()))
        self._firsts = (np.cumsum(lengths) - lengths)[lengths > 0]
        self._columns: dict[str, Column] = {}

    def __getitem__(self, field: str) -> Column:
        if field not in self._columns:
            self._columns[field] = self.column(field)
        return self._columns[field]

    def column(self, field: str) -> Column:
        """A field of `Signals`, such as `usage.input_tokens`, for one use."""
        return np.fromiter(map(attrgetter(field), self.steps), float, len(self.steps))

    @property
    def tokens(self) -> Column:
        tokens: Column = self["usage.input_tokens"] + self["usage.output_tokens"]
        return tokens

    @property
    def spend(self) -> Column:
        """What each step's own model call cost, in `unit`."""
        return self["step_cost_usd"] if self.unit == "usd" else self.tokens

    @cached_property
    def fresh(self) -> Column:
        """Whether a step starts from a new context: it is an agent's first, or follows a compaction."""
        fresh = self.column("after_compaction").astype(bool)
        fresh[self._firsts] = True
        return fresh

    @cached_property
    def calls(self) -> "Calls":
        return Calls(self.steps)

    @cached_property
    def appends(self) -> Column:
        """Whether a step's agent keeps its history, unlike one that sends only its latest result."""
        growth = self["usage.input_tokens"] - before(self["usage.input_tokens"])
        dropped = ~self.fresh & (growth < KEPT_OF_A_RESULT * before(self.calls.tokens_by_step))
        later_steps = np.bincount(self.agent, ~self.fresh)
        keeps: Column = np.bincount(self.agent, dropped) <= MOST_STEPS_THAT_DROP * later_steps
        return keeps[self.agent]

    @cached_property
    def models(self) -> Names:
        return Names(map(attrgetter("model"), self.steps))

    @cached_property
    def phases(self) -> Names:
        return Names(map(phase_of, self.steps))

    @cached_property
    def days(self) -> Names:
        """In UTC. A step with no time of its own belongs to the day on which its run began."""
        began = np.array([run.started_at for run in self.logged], float)[self.run]
        times = np.where(np.isnan(self["ended_at"]), began, self["ended_at"])
        days, rows = np.unique(times // DAY_SECONDS, return_inverse=True)
        return Names(day_of(day * DAY_SECONDS) for day in days.tolist()).taken(rows)


class Calls:
    """The tool calls of some steps, as columns."""

    def __init__(self, steps: Sequence[Signals]) -> None:
        batches = list(map(attrgetter("calls"), steps))
        self._calls = list(chain.from_iterable(batches))
        self.step: Column = np.repeat(
            np.arange(len(steps)), np.fromiter(map(len, batches), np.intp, len(steps))
        )
        self.tokens = self.column("result_tokens")
        self.tokens_by_step: Column = np.bincount(self.step, self.tokens, len(steps))

    def column(self, field: str) -> Column:
        return np.fromiter(map(attrgetter(field), self._calls), float, len(self._calls))

    def tools(self) -> Names:
        return Names(map(attrgetter("tool"), self._calls))


def day_of(time: Any) -> str | None:
    try:
        return datetime.fromtimestamp(time, UTC).date().isoformat()
    except (TypeError, ValueError, OverflowError, OSError):  # no time, or one that is no date
        return None


def before(column: Column) -> Column:
    """Each step's value at the step before it, which means nothing where the step is fresh."""
    return np.roll(column, 1)
