"""Replays a few plain policies over the audited runs, to find the loops and the worth of a cap."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs

from stopwise.analysis.breakdown import Tried
from stopwise.analysis.headline import Column, Result, Runs
from stopwise.analysis.loss import Evidence, evidence
from stopwise.analysis.sweep import FINISHES, Sweep, sweep
from stopwise.core.policy import DEFAULT_RULES, PolicyData
from stopwise.core.rule import AnyOf
from stopwise.core.rules import LongWait, MaxCost, MaxSteps, MaxTokens
from stopwise.logs.run import LoggedRun

DEFAULT = "default policy"
MOST_STEP_CAPS = 24
SPEND_CAP_PERCENTILES = (50, 60, 70, 80, 85, 90, 93, 95, 97, 99)
# A run has looped once a loop rule of the default policy fires, even if a nudge would have come first.
_LOOP_RULES = [
    structs.replace(rule, patience=0) for rule in DEFAULT_RULES.rules if not isinstance(rule, LongWait)
]


class Loop(Struct, frozen=True, kw_only=True):
    run_id: str
    rule: str
    step: int
    steps: int
    spend_after: float
    result: str


class Trials(Struct, frozen=True, kw_only=True):
    policies: list[Tried]
    """The default policy, then step caps from the lowest up, then caps on spend."""
    tail: Tried
    loops: list[Loop]


def try_policies(logged: Sequence[LoggedRun], runs: Runs) -> Trials:
    known = evidence(logged)
    needed = known.needed[known.resolved] if known.resolved.any() else known.needed
    p95 = max(int(np.percentile(needed, 95, method="inverted_cdf")), 1)
    named: dict[tuple[str, str, int | None], PolicyData] = {
        (DEFAULT, "", None): PolicyData(),
        **{
            (f"{cap}-step cap", f"--max-steps {cap}", cap): PolicyData(MaxSteps(cap))
            for cap in _caps(known.needed, p95)
        },
        **_spend_caps(runs),
    }
    swept = sweep(logged, [*named.values(), PolicyData(AnyOf.of(*_LOOP_RULES))])
    policies = [
        tried(name, runs, swept, known, row, flags=flags, max_steps=cap)
        for row, (name, flags, cap) in enumerate(named)
    ]
    loops = [
        Loop(
            run_id=logged[index].run_id,
            rule=rule,
            step=int(swept.stopped_after[-1, index]),
            steps=logged[index].spent.steps,
            spend_after=float(swept.saved[-1, index]),
            result=Result(runs.result[index]).key,
        )
        for index in np.flatnonzero(swept.stopped_after[-1] != FINISHES).tolist()
        if (rule := swept.rule(-1, index) or "") in {rule.name for rule in _LOOP_RULES}
    ]
    return Trials(
        policies=policies,
        tail=next(policy for policy in policies if policy.max_steps == p95),
        loops=sorted(loops, key=lambda loop: -loop.spend_after),
    )


def tried(
    name: str,
    runs: Runs,
    swept: Sweep,
    known: Evidence,
    row: int,
    *,
    flags: str | None = None,
    max_steps: int | None = None,
) -> Tried:
    stopped_after = swept.stopped_after[row]
    lost, stopped = known.lost(stopped_after), stopped_after != FINISHES
    left, unknown = swept.spend - swept.saved[row], np.full(len(lost), np.nan)
    after = structs.replace(
        runs,
        result=np.where(lost, Result.UNRESOLVED, runs.result).astype(np.int8),
        cost_usd=left if swept.unit == "usd" else unknown,
        tokens=unknown if swept.unit == "usd" else left,
    )
    failed, open_ended = (
        runs.result == Result.UNRESOLVED,
        ~known.resolved & (runs.result != Result.UNRESOLVED),
    )
    endings = {
        "resolved": known.resolved & ~lost,
        "lost": lost,
        "unresolved_stopped": failed & stopped,
        "unresolved": failed & ~stopped,
        "unknown_stopped": open_ended & stopped,
        "unknown": open_ended & ~stopped,
    }
    lost_share = known.lost_share(stopped_after)
    return Tried(
        **structs.asdict(after.headline()),
        name=name,
        saved_share=float(swept.saved[row].sum() / (swept.spend.sum() or 1)),
        lost_share=None if lost_share is None else float(lost_share),
        endings={ending: int(which.sum()) for ending, which in endings.items()},
        max_steps=max_steps,
        flags=flags,
    )


def _caps(lengths: Column, p95: int) -> list[int]:
    """Close together where most runs end, and on to the longest run, where a cap changes nothing."""
    longest = max(int(lengths.max()), 1)
    caps = np.arange(1, longest + 1)
    if longest > MOST_STEP_CAPS:
        caps = np.geomspace(max(np.percentile(lengths, 10), 1), longest, MOST_STEP_CAPS).round()
    return sorted({*caps.astype(int).tolist(), p95})


def _spend_caps(runs: Runs) -> dict[tuple[str, str, int | None], PolicyData]:
    spends = np.percentile(runs.spend, SPEND_CAP_PERCENTILES)
    caps = sorted({float(f"{spend:.2g}") for spend in spends if spend > 0})
    if runs.unit == "usd":
        texts = {np.format_float_positional(cap, min_digits=2): cap for cap in caps}
        return {
            (f"${text} cap", f"--max-cost {text}", None): PolicyData(MaxCost(cap))
            for text, cap in texts.items()
        }
    whole = [int(np.ceil(cap)) for cap in caps]
    return {(f"{cap:,}-token cap", f"--max-tokens {cap}", None): PolicyData(MaxTokens(cap)) for cap in whole}
