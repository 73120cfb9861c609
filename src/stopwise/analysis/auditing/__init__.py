"""Where the money went, from logs."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from statistics import mode

import numpy as np
from msgspec import structs

from stopwise.analysis.auditing.attribution import Attribution
from stopwise.analysis.auditing.caching import CacheTally
from stopwise.analysis.auditing.changes import changes
from stopwise.analysis.auditing.policies import try_policies
from stopwise.analysis.auditing.rates import Rates
from stopwise.analysis.auditing.result import Audit, Claims, RunCost
from stopwise.analysis.auditing.steps import StepTally
from stopwise.analysis.auditing.tools import ToolTally
from stopwise.analysis.breakdown import Split, Spread
from stopwise.analysis.headline import Result, Runs, known, needed_steps, spent_by
from stopwise.analysis.ledger import Ledger, day_of
from stopwise.core.errors import InputError
from stopwise.core.events import Verified
from stopwise.core.verdict import COMPLETE
from stopwise.logs.run import LoggedRun, Logs
from stopwise.logs.spending import Spending

__all__ = ["GROUPINGS", "Audit", "audit"]

MOST_COSTLIEST = 10
UNNAMED = "(not logged)"
GROUPINGS: dict[str, Callable[[LoggedRun], str | None]] = {
    "model": lambda run: mode(_models(run) or [None]),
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

    runs = Runs.of(logs.runs)
    parts, steps = Attribution(phases=not costs_only), StepTally(logs.runs)
    tools, cache = ToolTally(), CacheTally()
    for ledger in Ledger.batches(logs.runs, runs.unit):
        parts.add(ledger)
        if not costs_only and ledger.steps:
            rates = Rates(ledger, logs.prices)
            steps.add(ledger)
            tools.add(ledger, rates)
            cache.add(ledger, rates)
    costs = _costs(logs, runs, parts, audits)
    if costs_only:
        return costs
    trials, tool_costs, caching = try_policies(logs.runs, runs), tools.result(costs.spend), cache.result()
    return structs.replace(
        costs,
        profile=steps.profile(),
        stage_tokens=steps.stage_tokens,
        tools=tool_costs,
        caching=caching,
        claims=_claims(logs.runs),
        loops=trials.loops,
        policies=trials.policies,
        tail=trials.tail,
        changes=changes(costs.spend, costs.split, trials, caching, tool_costs),
    )


def _costs(logs: Logs, runs: Runs, parts: Attribution, groups: dict[str, Audit]) -> Audit:
    spend, cost = runs.spend, known(runs.cost_usd.sum())
    seconds = runs.per_task(np.array([run.spent.seconds for run in logs.runs], float))
    needed_spend = None
    if any(run.resolved and run.needed_steps for run in logs.runs):
        amount = attrgetter("cost_usd" if runs.unit == "usd" else "tokens")
        needed_spend = np.array([amount(spent_by(run, needed_steps(run))) for run in logs.runs], float)
    costliest = [
        RunCost(
            logs.runs[index].run_id,
            logs.runs[index].spent.steps,
            float(spend[index]),
            Result(runs.result[index]).key,
        )
        for index in np.argsort(-spend, kind="stable")[:MOST_COSTLIEST].tolist()
    ]
    return Audit(
        **structs.asdict(runs.headline()),
        runs=len(logs.runs),
        resolved_runs=int((runs.result == Result.RESOLVED).sum()),
        unresolved_runs=int((runs.result == Result.UNRESOLVED).sum()),
        steps=int(parts.steps.sum()),
        input_tokens=parts.usage["input_tokens"],
        cache_read_tokens=parts.usage["cache_read_tokens"],
        cache_write_tokens=parts.usage["cache_write_tokens"],
        output_tokens=parts.usage["output_tokens"],
        cost_usd=cost,
        priced_cost_usd=parts.priced_cost_usd if cost is None else cost,
        spend_unit=runs.unit,
        spend=float(spend.sum()),
        task_spend=Spread.of(runs.per_task(spend)),
        task_seconds=Spread.of(seconds[~np.isnan(seconds)]),
        split=Split.of(runs.result, spend, needed_spend),
        attribution=parts.parts(logs.runs, runs),
        costliest=costliest,
        **logs.unused(),
        groups=groups,
    )


def _models(run: LoggedRun) -> list[str | None]:
    return run.steps.models if isinstance(run.steps, Spending) else [step.model for step in run.steps]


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
