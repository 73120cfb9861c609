"""A replayed router in words."""

from collections.abc import Iterator

from stopwise.analysis.replaying.result import Replay
from stopwise.analysis.replaying.routing_plan import Routed, RoutingPlan
from stopwise.core.routing import COSTS_MORE
from stopwise.report.figures import counted, dollars, share
from stopwise.report.parts import Table

NOT_MEASURED = "not measured"


def routing_table(result: Replay, plan: RoutingPlan) -> Table:
    def row(name: str, routed: Routed, lost: str) -> tuple[str, ...]:
        cheap = routed.calls_by_model.get(plan.cheap, 0) / (sum(routed.calls_by_model.values()) or 1)
        cost, saved = dollars(routed.cost_usd, result.estimated), share(routed.saved_share, result.estimated)
        return name, share(cheap), f"{routed.switches:,}", cost, saved, lost

    rows = [row("strong model only", plan.strong_only, ""), row("router alone", plan.alone, NOT_MEASURED)]
    for policy, routed in zip(result.policies, plan.with_policies, strict=True):
        lost = NOT_MEASURED if policy.lost_share is None else f"{share(policy.lost_share)} by stops"
        rows.append(row(f"with {policy.name}", routed, lost))
    columns = ("Plan", "Cheap calls", "Switches", "Cost", "Saved", "Lost")
    return Table(f"Routing between {plan.strong} and {plan.cheap}", columns, rows)


def routing_notes(plan: RoutingPlan) -> Iterator[str]:
    yield (
        f"The quality of {plan.cheap} is not measured by this: it is taken to do just what the log shows, "
        "in as many steps and tokens. Try the router on real tasks before you count on its saving."
    )
    if kept := plan.alone.calls_by_reason.get(COSTS_MORE):
        yield f"The router stayed on {plan.strong} for {counted(kept, 'easy step')}, as {COSTS_MORE}."
    if misjudged := plan.alone.misjudged_steps:
        yield (
            f"Of the {plan.alone.calls_by_model[plan.cheap]:,} calls to {plan.cheap}, {misjudged:,} went on "
            "to plan or act rather than search or read. A phase is guessed from the step before it."
        )
    if redone := plan.alone.redone_answers:
        yield f"The cost includes {counted(redone, 'answer')} that {plan.strong} gives again."
    if plan.logged_cost_usd is None:
        yield (
            f"What these runs cost is unknown, so routing is compared with {plan.strong} alone, "
            "and sub-agents with no price are left out."
        )
    elif abs(plan.strong_only.saved_share) > 0.01:
        yield (
            f"The logs' own models or prices are not those of {plan.strong}. "
            "For the router's own part, compare it with the strong model only."
        )
