"""Spend by task, workflow, model, day and phase. Each way of dividing it adds up to the whole."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct

from stopwise.analysis.headline import Column, Runs, known, ratio
from stopwise.analysis.ledger import USAGE, Ledger, Names, Totals
from stopwise.logs.run import LoggedRun


class Part(Struct, frozen=True, gc=False):
    name: str | None
    """`None` gathers the steps for which the log does not say."""
    runs: int
    steps: int
    tokens: int
    cost_usd: float | None
    share: float | None
    """Of all spend, in the audit's `spend_unit`."""


class Attribution:
    def __init__(self, *, phases: bool) -> None:
        self.usage = dict.fromkeys(USAGE, 0)
        self.priced_cost_usd = 0.0
        self._steps: list[Column] = []
        self._by = {what: Totals() for what in ("model", "day", *["phase"] * phases)}

    def add(self, ledger: Ledger) -> None:
        for name in USAGE:
            self.usage[name] += int(ledger[f"usage.{name}"].sum())
        self.priced_cost_usd += float(np.nansum(ledger["step_cost_usd"]))
        self._steps.append(np.bincount(ledger.run, minlength=len(ledger.runs)))
        for what, totals in self._by.items():
            names: Names = getattr(ledger, f"{what}s")
            # One step of each run stands for the run, under every name that it has.
            stands = np.zeros(len(ledger.run))
            stands[np.unique(ledger.run * len(names.distinct) + names.numbers, return_index=True)[1]] = 1
            totals.add(names, stands, None, ledger.tokens, ledger["step_cost_usd"])

    @property
    def steps(self) -> Column:
        """Of each run, with its sub-agents."""
        return np.concatenate(self._steps)

    def parts(self, logged: Sequence[LoggedRun], runs: Runs) -> dict[str, list[Part]]:
        """The parts of each, costliest first, except that days are in order."""
        whole = {
            "task": Names(run.task_id for run in logged),
            "workflow": Names(run.workflow for run in logged),
        }
        parts = {
            what: _parts(names.distinct, names.sums(None, self.steps, runs.tokens, runs.cost_usd), runs)
            for what, names in whole.items()
        }
        for what, totals in self._by.items():
            parts[what] = _parts(totals, np.array([*totals.values()]), runs)
        parts["day"].sort(key=lambda part: (part.name is None, part.name))
        return parts


def _parts(names: Iterable[str | None], sums: Column, all_runs: Runs) -> list[Part]:
    priced, whole = all_runs.unit == "usd", float(all_runs.spend.sum())
    parts = [
        Part(name, int(runs), int(steps), int(tokens), known(cost), ratio(cost if priced else tokens, whole))
        for name, (runs, steps, tokens, cost) in zip(names, sums.tolist(), strict=True)
    ]
    return sorted(parts, key=lambda part: -(part.share or 0))
