"""What policies would have saved and lost on logged runs."""

from collections.abc import Mapping, Sequence

import numpy as np

from stopwise.analysis.headline import Column, Result, Runs, ratio
from stopwise.analysis.loss import Evidence, evidence
from stopwise.analysis.replaying.drift import Drift
from stopwise.analysis.replaying.intervals import CONFIDENCE, lost_interval, saved_intervals
from stopwise.analysis.replaying.result import Replay, Replayed, Stops
from stopwise.analysis.replaying.routing_plan import routing_plan
from stopwise.analysis.sweep import FINISHES, Sweep, sweep
from stopwise.core.errors import InputError
from stopwise.core.policy import PolicyData
from stopwise.core.routing import Router
from stopwise.core.rule import Rule
from stopwise.logs.run import Logs

Policies = PolicyData | Sequence[PolicyData] | Mapping[str, PolicyData]


def replay(
    logs: Logs, policies: Policies | None = None, *, router: Router | None = None, labelled_only: bool = False
) -> Replay:
    """Replay one policy, several, or several by name; by default, `Policy()`."""
    named = _named(policies)
    runs = [run for run in logs.runs if not (labelled_only and run.unlabelled)]
    if not runs:
        raise InputError(
            "no run has a label, so none is left to replay" if logs.runs else "there are no runs"
        )
    listed = list(named.values())
    swept, known, logged = sweep(runs, listed, logs.workers), evidence(runs), Runs.of(runs)
    intervals, drift = (
        saved_intervals(logged.task, swept.spend, swept.saved),
        Drift(runs, known, logs.workers),
    )

    saved_shares, replayed = swept.saved_share, []
    for row, (name, policy) in enumerate(named.items()):
        after, saved = swept.stopped_after[row], swept.saved[row]
        lost = known.lost(after)
        lost_share = at_most = interval = None
        if (share := known.lost_share(after)) is not None:
            lost_share, maybe_lost = float(share), lost | known.stopped_short(after) & known.unknown
            at_most = _weighted_share(maybe_lost, known.resolved | maybe_lost, known)
            interval = lost_interval(logged.task, known.weight * known.resolved, lost_share)
        under_policy = logged.under_policy(lost, swept.saved_usd[row], swept.saved_tokens[row])
        replayed.append(
            Replayed(
                name=name,
                policy=policy,
                saved_share=float(saved_shares[row]),
                saved_interval=intervals[row],
                saved_share_in_shadow=_weighted_share(saved, swept.spend, known) if known.censored else None,
                lost_share=lost_share,
                lost_interval=interval,
                lost_share_at_most=at_most,
                stopped_by=_stopped_by(swept, row),
                headline=under_policy.headline(),
                certificate=drift.standing(policy.certificate, after) if policy.certificate else None,
                stops=Stops(runs, swept, row, lost),
            )
        )
    return Replay(
        runs=len(runs),
        steps=sum(len(run.steps) for run in runs),
        resolved_runs=int((known.resolved & (known.weight > 0)).sum()),
        cut_short_runs=int(known.unknown.sum()),
        unlabelled_runs=int((logged.result == Result.UNLABELLED).sum()),
        left_out_runs=len(logs.runs) - len(runs),
        censored=known.censored,
        has_sub_agents=any(run.children for run in runs),
        spend=float(swept.spend.sum()),
        spend_unit=swept.unit,
        estimated=logged.estimated,
        confidence=CONFIDENCE,
        as_logged=logged.headline(),
        policies=replayed,
        routing=routing_plan(runs, router, logs.prices.cost, named, logs.workers) if router else None,
        faults=swept.faults,
    )


def _named(policies: Policies | None) -> dict[str, PolicyData]:
    if policies is None:
        return {"Policy()": PolicyData()}
    if isinstance(policies, Mapping):
        named = dict(policies)
    elif isinstance(policies, PolicyData | Rule | str):
        named = {"policy": policies}
    else:
        named = {f"policy {number}": policy for number, policy in enumerate(policies, 1)}
    if not named or not all(isinstance(policy, PolicyData) for policy in named.values()):
        raise InputError(
            "replay takes one or more policies, such as Policy(MaxSteps(15)) or Policy.load(path)"
        )
    return named


def _weighted_share(part: Column, whole: Column, known: Evidence) -> float | None:
    return ratio(float(part @ known.weight), float(whole @ known.weight))


def _stopped_by(swept: Sweep, row: int) -> dict[str, int]:
    counts = np.bincount(swept.rule_index[row][swept.stopped_after[row] != FINISHES])
    return {swept.rule_names[index]: int(counts[index]) for index in np.argsort(-counts) if counts[index]}
