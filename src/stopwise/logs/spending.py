"""The steps of a run that was read for its costs alone, as a table of numbers."""

from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, filterfalse
from math import isnan, nan
from sys import intern
from typing import Any

from msgspec.structs import astuple

from stopwise.core.signals import Signals, Spend
from stopwise.core.step import Usage
from stopwise.logs.run import LoggedRun
from stopwise.logs.totals import seconds_between, with_totals

COLUMNS = (*(f"usage.{name}" for name in Usage.__struct_fields__), "step_cost_usd", "ended_at")
"""Named as in `Signals`. What is unknown is NaN."""


def _known(number: float) -> float | None:
    return None if isnan(number) else number


class Spending(Sequence[Signals]):
    """It takes a tenth of the memory of `Signals`, and builds those only if someone asks for a step."""

    def __init__(self) -> None:
        self.numbers = array("d")
        self.models: list[str | None] = []
        self.started_at: float | None = None
        self.children: Sequence[LoggedRun] = ()

    def add(self, usage: Usage, model: str | None, cost_usd: float | None, ended_at: float | None) -> None:
        self.numbers.fromlist([*astuple(usage), nan if cost_usd is None else cost_usd, ended_at or nan])
        self.models.append(model and intern(model))

    @classmethod
    def joined(cls, runs: Sequence[LoggedRun]) -> "Spending | None":
        """All the runs' own steps in one table, if each run has one."""
        whole = cls()
        for run in runs:
            if not isinstance(run.steps, cls):
                return None
            whole.numbers += run.steps.numbers
            whole.models += run.steps.models
        return whole

    def column(self, name: str) -> "array[float]":
        return self.numbers[COLUMNS.index(name) :: len(COLUMNS)]

    def keep_only(self, wanted: Sequence[bool]) -> None:
        flags = chain.from_iterable([flag] * len(COLUMNS) for flag in wanted)
        self.numbers = array("d", compress(self.numbers, flags))
        self.models = list(compress(self.models, wanted))

    def settle(self, run: LoggedRun) -> None:
        """Work out what the run spent, once its start and its sub-agents are known."""
        self.started_at, self.children = run.started_at, run.children
        self.__dict__.pop("_signals", None)
        below = [child.spent for child in self.children]
        cost = sum(self.column("step_cost_usd")) + sum(
            nan if each.cost_usd is None else each.cost_usd for each in below
        )
        tokens = sum(self.column("usage.input_tokens")) + sum(self.column("usage.output_tokens"))
        times = filterfalse(isnan, self.column("ended_at"))
        run.spent = Spend(
            steps=len(self),
            tokens=int(tokens) + sum(each.tokens for each in below),
            cost_usd=_known(round(cost, 10)),
            seconds=seconds_between(self.started_at, max(times, default=None)),
            estimated=any(self.column("usage.estimated")) or any(each.estimated for each in below),
        )

    @cached_property
    def _signals(self) -> list[Signals]:
        rows = zip(self.models, *map(self.column, COLUMNS), strict=True)
        steps = [
            Signals(
                steps=number,
                seconds=seconds_between(self.started_at, _known(ended_at)),
                usage=Usage(int(sent), int(output), int(read), int(written), int(long), bool(estimated)),
                model=model,
                step_cost_usd=_known(cost),
                ended_at=_known(ended_at),
            )
            for number, (model, sent, output, read, written, long, estimated, cost, ended_at) in enumerate(
                rows, 1
            )
        ]
        return with_totals(steps, self.children)[0]

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, index: Any) -> Any:
        return self._signals[index]

    def __iter__(self) -> Iterator[Signals]:
        return iter(self._signals)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)
