"""Where the money went, from logs."""

from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np
from msgspec import structs

from stopwise.analysis.auditing.attribution import attribute
from stopwise.analysis.auditing.caching import caching
from stopwise.analysis.auditing.changes import changes
from stopwise.analysis.auditing.policies import try_policies
from stopwise.analysis.auditing.rates import Rates
from stopwise.analysis.auditing.result import Audit, Claims, RunCost
from stopwise.analysis.auditing.tools import tool_costs
from stopwise.analysis.breakdown import Split, Spread, profile
from stopwise.analysis.headline import Result, known, needed_steps, spent_by
from stopwise.analysis.ledger import Ledger, day_of
from stopwise.core.errors import InputError
from stopwise.core.events import Verified
from stopwise.core.verdict import COMPLETE
from stopwise.logs.run import LoggedRun, Logs

__all__ = ["GROUPINGS", "Audit", "audit"]

MOST_COSTLIEST = 10
UNNAMED = "(not logged)"
GROUPINGS: dict[str, Callable[[LoggedRun], str | None]] = {
    "model": lambda run: max(
        models := Counter(map(attrgetter("model"), run.steps)), key=models.__getitem__, default=None
    ),
    "workflow": lambda run: run.workflow,
    "day": lambda run: day_of(run.started_at or next((step.ended_at for step in run.steps), None)),
}


def audit(logs: Logs, *, by: str | None = None, costs_only: bool = False) -> Audit:
    """With `by`, `groups` holds an audit of each model's, workflow's or day's runs as well.

    `costs_only` leaves out all that needs more than each call's usage and price.
    """
    if by is not None and by not in GROUPINGS:
        raise InputError(f"runs can be grouped by {', '.join(GROUPINGS)}, but not by {by!r}")
    if not logs.runs:
        raise InputError("there are no runs to audit")
    groups: dict[str, list[LoggedRun]] = {}
    for run in logs.runs if by else ():
        groups.setdefault(GROUPINGS[by or ""](run) or UNNAMED, []).append(run)
    alone = structs.replace(logs, skipped=[], unmatched_labels=[], duplicates=0)
    audits = {
        name: audit(structs.replace(alone, runs=groups[name]), costs_only=costs_only)
        for name in sorted(groups)
    }

    ledger = Ledger(logs.runs)
    costs = _costs(logs, ledger, audits, phases=not costs_only)
    return costs if costs_only else _in_full(costs, logs, ledger)


def _costs(logs: Logs, ledger: Ledger, groups: dict[str, Audit], *, phases: bool) -> Audit:
    runs, spend = ledger.runs, ledger.run_spend
    seconds = runs.per_task(np.array([run.spent.seconds for run in logs.runs], float))
    needed_spend = None
    if any(run.resolved and run.needed_steps for run in logs.runs):
        amount = attrgetter("cost_usd" if ledger.unit == "usd" else "tokens")
        needed_spend = np.array([amount(spent_by(run, needed_steps(run))) for run in logs.runs], float)
    cost = known(runs.cost_usd.sum())
    return Audit(
        **structs.asdict(runs.headline()),
        runs=len(logs.runs),
        resolved_runs=int((runs.result == Result.RESOLVED).sum()),
        unresolved_runs=int((runs.result == Result.UNRESOLVED).sum()),
        steps=len(ledger.steps),
        input_tokens=int(ledger["usage.input_tokens"].sum()),
        cache_read_tokens=int(ledger["usage.cache_read_tokens"].sum()),
        cache_write_tokens=int(ledger["usage.cache_write_tokens"].sum()),
        output_tokens=int(ledger["usage.output_tokens"].sum()),
        cost_usd=cost,
        priced_cost_usd=float(np.nansum(ledger["step_cost_usd"])) if cost is None else cost,
        spend_unit=ledger.unit,
        spend=float(spend.sum()),
        task_spend=Spread.of(runs.per_task(spend)),
        task_seconds=Spread.of(seconds[~np.isnan(seconds)]),
        split=Split.of(runs.result, spend, needed_spend),
        attribution=attribute(ledger, phases=phases),
        costliest=[
            RunCost(
                run_id=logs.runs[index].run_id,
                steps=logs.runs[index].spent.steps,
                spend=float(spend[index]),
                result=Result(runs.result[index]).name.lower(),
            )
            for index in np.argsort(-spend, kind="stable")[:MOST_COSTLIEST].tolist()
        ],
        skipped=logs.skipped,
        unmatched_labels=logs.unmatched_labels,
        duplicates=logs.duplicates,
        groups=groups,
    )


def _in_full(costs: Audit, logs: Logs, ledger: Ledger) -> Audit:
    trials = try_policies(logs.runs, ledger.runs)
    rates = Rates(ledger, logs.prices)
    tools, cache = tool_costs(ledger, rates), caching(ledger, rates)
    prefix, tool_output = ledger["prefix_tokens"], ledger["tool_output_tokens"]
    stages = {
        "prefix_tokens": prefix,
        "history_tokens": ledger["usage.input_tokens"] - prefix - tool_output,
        "tool_output_tokens": tool_output,
        "output_tokens": ledger["usage.output_tokens"],
    }
    return structs.replace(
        costs,
        profile=profile(
            ledger.column("steps")[ledger.own],
            {name: amounts[ledger.own] for name, amounts in (stages | {"spend": ledger.spend}).items()},
            np.array([needed_steps(run) for run in logs.runs if run.resolved], np.intp),
        ),
        stage_tokens={name: int(amounts.sum()) for name, amounts in stages.items()},
        tools=tools,
        caching=cache,
        claims=_claims(logs.runs),
        loops=trials.loops,
        policies=trials.policies,
        tail=trials.tail,
        changes=changes(costs.spend, costs.split, trials, cache, tools),
    )


def _claims(runs: Sequence[LoggedRun]) -> Claims:
    judged = [run.resolved for run in runs if run.claimed and run.resolved is not None]
    checked = [
        record.status is COMPLETE
        for run in runs
        for record in run.records
        if type(record) is Verified and record.claimed and not record.fault
    ]
    return Claims(
        judged=len(judged), wrong=judged.count(False), checked=len(checked), refused=checked.count(False)
    )
