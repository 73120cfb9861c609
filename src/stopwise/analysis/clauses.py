"""Where each clause of a policy, alone, stops each of many runs.

Scores are taken once and compared with a limit in numpy. The engine decides at the steps that this finds.
"""

from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stopwise.core.allowance import GROWTH
from stopwise.core.engine import Engine
from stopwise.core.errors import InputError
from stopwise.core.events import CallAhead
from stopwise.core.policy import PolicyData
from stopwise.core.rule import Rule
from stopwise.core.rules.limits import Limit
from stopwise.logs.run import LoggedRun

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

NEVER = 2**62
"""A *moment* is 2n for a stop after a run's nth step, 2n + 1 for one before its next call, or this."""
# The engine rounds dollars, so a sum a hair under a limit is put to it too.
NEARLY = 1 - 1e-6


def scoring(rule: Rule) -> list[object]:
    """All that a rule's scores depend on. Settings need not be hashable, so this is only compared."""
    settings = (name for name in rule.__struct_fields__ if name not in ("limit", "patience"))
    return [type(rule), *(getattr(rule, name) for name in settings)]


class Clauses:
    """The steps of all runs laid end to end, with each distinct rule's scores."""

    def __init__(self, runs: Sequence[LoggedRun], rules: Sequence[Rule]) -> None:
        self.runs = runs
        self.starts = np.cumsum([0, *(len(run.steps) for run in runs)])
        self.faults: dict[int, str] = {}
        """By run, a soft rule that raised there. Its scores on that run are missing."""
        self._scorings: list[list[object]] = []
        self._moments: dict[tuple[int, float, int, bool], Ints] = {}
        self._ahead: dict[str, tuple[Ints, Ints, Floats]] = {}
        distinct = []
        for rule in rules:
            if (key := scoring(rule)) not in self._scorings:
                self._scorings.append(key)
                distinct.append(rule)
        self._scores = self._take_scores(distinct)

    def moments(self, rule: Rule, closing_call: bool) -> Ints:
        """For each run, the moment at which this clause stops it, by its steps and estimates alone."""
        column = self._scorings.index(scoring(rule))
        closing_call = closing_call and isinstance(rule, Limit)
        key = column, rule.limit, rule.grace, closing_call
        if key not in self._moments:
            scores = self._scores[column]
            alone = PolicyData(rule, closing_call=closing_call, warn_at=None, backstop=None)
            moments = self._moments[key] = np.full(len(self.runs), NEVER)
            if rule.grace:
                found = self._after_nudges(alone, scores)
            else:
                reached = self._first(scores >= rule.limit)
                moments[reached > 0] = 2 * reached[reached > 0]
                found = self._sooner(alone, scores) if isinstance(rule, Limit) else iter(())
            for index, moment in found:
                moments[index] = min(moment, moments[index])
        return self._moments[key]

    def _take_scores(self, rules: Sequence[Rule]) -> list[Floats]:
        columns = [array("d") for _ in rules]
        # Run by run, so that each run's steps come from memory once and then from the processor's cache.
        for index, run in enumerate(self.runs):
            for rule, column in zip(rules, columns, strict=True):
                refuse_if_lacking(rule, run)
                try:
                    column.fromlist(rule.scores(run.steps))
                except Exception as error:
                    if rule.hard:
                        raise
                    self.faults[index] = f"rule {rule.name} raised {type(error).__name__}"
                    column.fromlist([np.nan] * len(run.steps))
        return [np.frombuffer(column) for column in columns]

    def _first(self, flags: Flags) -> Ints:
        """For each run, its first flagged step, counted from 1. It is 0 where there is none."""
        flagged = np.append(np.flatnonzero(flags), len(flags))
        first = flagged[np.searchsorted(flagged, self.starts[:-1])]
        return np.where(first < self.starts[1:], first - self.starts[:-1] + 1, 0)

    def _after_nudges(self, alone: PolicyData, scores: Floats) -> Iterator[tuple[int, int]]:
        (rule,) = alone.clauses
        fires = scores >= rule.limit
        often = np.diff(np.searchsorted(np.flatnonzero(fires), self.starts)) > rule.grace
        places = np.flatnonzero(fires | self._after_human)
        bounds = np.searchsorted(places, self.starts)
        for index in np.flatnonzero(often).tolist():
            engine, steps = Engine(alone), self.runs[index].steps
            own = places[bounds[index] : bounds[index + 1]]
            for at, score in zip((own - self.starts[index]).tolist(), scores[own].tolist(), strict=True):
                engine.after_step(steps[at], (score,))
                if engine.state.stop is not None:
                    yield index, 2 * (at + 1)
                    break

    def _sooner(self, alone: PolicyData, used: Floats) -> Iterator[tuple[int, int]]:
        """Stops short of a limit, because the next call, or that and a closing call, might not fit."""
        (limit,) = alone.limits
        near = np.full(len(self.runs), NEVER)
        owners, taken, asked = self._calls_ahead(limit.measure)
        needed = asked[:, 1]
        if alone.closing_call:
            grown = np.diff(used, prepend=0)
            firsts = self.starts[:-1][np.diff(self.starts) > 0]
            grown[firsts] = used[firsts]
            guess = np.append(GROWTH * np.maximum(grown, 0), 1)
            first = self._first(used + 2 * guess[:-1] >= limit.limit * NEARLY)
            near[first > 0] = first[first > 0]
            needed = 2 * np.maximum(needed, guess[np.where(taken > 0, self.starts[owners] + taken - 1, -1)])
        tight = asked[:, 0] + needed >= limit.limit * NEARLY
        np.minimum.at(near, owners[tight], taken[tight])
        for index in np.flatnonzero(near < NEVER).tolist():
            if (moment := self._play_from(alone, index, int(near[index]))) is not None:
                yield index, moment

    def _play_from(self, alone: PolicyData, index: int, start: int) -> int | None:
        engine, steps, ahead = Engine(alone), self.runs[index].steps, self._calls[index]
        if start > 1:
            engine.state.allowance.note_step(alone, steps[start - 2])
        for taken in range(start, len(steps) + 1):
            if taken:
                engine.after_step(steps[taken - 1], ())
            if engine.state.stop is not None:
                return 2 * taken
            for call in ahead.get(taken, ()):
                if engine.feed(call).stop:
                    return 2 * taken + 1
        return None

    def _calls_ahead(self, measure: str) -> tuple[Ints, Ints, Floats]:
        """For each announced call: its run, the steps before it, and what was used and is asked for."""
        if measure not in self._ahead:
            rows = [
                (index, taken, getattr(call.spent, measure), getattr(call, measure, None) or 0)
                for index, ahead in enumerate(self._calls)
                for taken, calls in ahead.items()
                for call in calls
            ]
            table = np.array(rows, dtype=float).reshape(-1, 4)
            self._ahead[measure] = table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:]
        return self._ahead[measure]

    @cached_property
    def _calls(self) -> list[dict[int, list[CallAhead]]]:
        """For each run, the calls that were announced, by the number of steps before them."""
        calls: list[dict[int, list[CallAhead]]] = [{} for _ in self.runs]
        for run, ahead in zip(self.runs, calls, strict=True):
            for record in run.records:
                if type(record) is CallAhead:
                    ahead.setdefault(record.spent.steps, []).append(record)
        return calls

    @cached_property
    def _after_human(self) -> Flags:
        return np.array([step.after_human for run in self.runs for step in run.steps], dtype=bool)


def refuse_if_lacking(rule: Rule, run: LoggedRun) -> None:
    # What a log lacks, it lacks from the start or, as with a price, from some step to the end.
    if run.steps and (rule.lacks(run.steps[0]) or rule.lacks(run.steps[-1])):
        missing = next(filter(None, map(rule.lacks, run.steps)))
        cause = f"rule {rule.name} cannot be replayed on run {run.run_id!r}, because it needs {missing}"
        raise InputError(cause, run.source)
