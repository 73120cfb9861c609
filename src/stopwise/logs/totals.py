"""Keeping a run's running totals right when sub-agents are added to it, or replayed steps taken out."""

from collections.abc import Sequence
from math import inf

from msgspec import structs

from stopwise.core.signals import Signals
from stopwise.core.tracker import Tracker
from stopwise.logs.run import LoggedRun


def recount(run: LoggedRun, steps: Sequence[Signals]) -> None:
    """Give the run these steps, with totals that include what its sub-agents had spent by each.

    A sub-agent's call counts from the first step that ended after it or, without times, at the last step.
    """
    owed = [step for child in run.children for member in child.family() for step in member.steps]
    owed.sort(key=lambda step: step.ended_at or inf, reverse=True)
    total = Tracker()
    counted = []
    for step in steps:
        due = inf if step is steps[-1] else step.ended_at or 0
        while owed and (owed[-1].ended_at or inf) <= due:
            _charge(total, owed.pop())
        _charge(total, step)
        counted.append(
            structs.replace(step, tokens=total.tokens, cost_usd=total.cost_usd, estimated=total.estimated)
        )
    for step in owed:
        _charge(total, step)
    replaced = {id(old): new for old, new in zip(run.steps, counted, strict=False)}
    run.records = [replaced.get(id(record), record) for record in run.records]
    run.steps = counted
    run.spent = structs.replace(
        run.spent, tokens=total.tokens, cost_usd=total.cost_usd, estimated=total.estimated
    )


def _charge(total: Tracker, step: Signals) -> None:
    total.charge(step.usage.tokens, step.step_cost_usd, step.usage.estimated)


def keep_only(run: LoggedRun, kept: Sequence[Signals]) -> None:
    """Number these steps and their calls from 1, as if the run had had no others."""
    dropped = run.steps[: kept[0].steps - 1]
    skipped_seconds = (dropped[-1].seconds or 0.0) if dropped else 0.0
    calls: dict[int, int] = {}
    results: dict[int, int] = {}
    texts: dict[int, int] = {}
    steps = []
    tool_calls = errors = 0
    for number, step in enumerate(kept, 1):
        renumbered = []
        for call in step.calls:
            tool_calls += 1
            errors += call.error
            first, result = (
                calls.setdefault(call.call, tool_calls),
                results.setdefault(call.result, tool_calls),
            )
            renumbered.append(structs.replace(call, call=first, result=result, repeat=first != tool_calls))
        first_text = texts.setdefault(step.same_text_as or step.steps, number)
        steps.append(
            structs.replace(
                step,
                steps=number,
                tool_calls=tool_calls,
                errors=errors,
                calls=tuple(renumbered),
                same_text_as=None if first_text == number else first_text,
                seconds=None if step.seconds is None else max(step.seconds - skipped_seconds, 0.0),
            )
        )
    run.started_at = run.started_at and run.started_at + skipped_seconds
    run.spent = structs.replace(run.spent, steps=len(steps), tool_calls=tool_calls, seconds=steps[-1].seconds)
    recount(run, steps)
