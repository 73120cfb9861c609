"""Spend by task, workflow, model, day and phase. Each way of dividing it adds up to the whole."""

import numpy as np
from msgspec import Struct

from stopwise.analysis.headline import Column, known, ratio
from stopwise.analysis.ledger import Ledger, Names


class Part(Struct, frozen=True, kw_only=True, gc=False):
    name: str | None
    """`None` gathers the steps for which the log does not say."""
    runs: int
    steps: int
    tokens: int
    cost_usd: float | None
    share: float | None
    """Of all spend, in the audit's `spend_unit`."""


def attribute(ledger: Ledger, *, phases: bool) -> dict[str, list[Part]]:
    """The parts of each, costliest first, except that days are in order."""
    parts = {
        "task": _by_run(ledger, Names(run.task_id for run in ledger.logged)),
        "workflow": _by_run(ledger, Names(run.workflow for run in ledger.logged)),
        "model": _by_step(ledger, ledger.models),
        "day": sorted(_by_step(ledger, ledger.days), key=lambda part: (part.name is None, part.name)),
    }
    return parts | ({"phase": _by_step(ledger, ledger.phases)} if phases else {})


def _by_run(ledger: Ledger, names: Names) -> list[Part]:
    steps = np.bincount(ledger.run, minlength=len(ledger.logged))
    return _parts(ledger, names, names.sums(), names.sums(steps), ledger.runs.tokens, ledger.runs.cost_usd)


def _by_step(ledger: Ledger, names: Names) -> list[Part]:
    kinds = max(len(names.distinct), 1)
    pairs = ledger.run.astype(np.int64) * kinds + names.numbers
    pairs = np.unique(pairs[np.diff(pairs, prepend=-1) != 0])
    runs = np.bincount(pairs % kinds, minlength=kinds)
    return _parts(ledger, names, runs, names.sums(), ledger.tokens, ledger["step_cost_usd"])


def _parts(
    ledger: Ledger, names: Names, runs: Column, steps: Column, tokens: Column, cost: Column
) -> list[Part]:
    tokens, cost = names.sums(tokens), names.sums(cost)
    spend = cost if ledger.unit == "usd" else tokens
    total = float(ledger.run_spend.sum())
    return [
        Part(
            name=names.distinct[index],
            runs=int(runs[index]),
            steps=int(steps[index]),
            tokens=int(tokens[index]),
            cost_usd=known(cost[index]),
            share=ratio(spend[index], total),
        )
        for index in np.argsort(-spend, kind="stable").tolist()
    ]
