"""What past runs would have cost under a router, if each model had taken the very steps in the log."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

from msgspec import Struct

from stopwise.analysis.clauses import Ints
from stopwise.analysis.playback import decisions, records_of
from stopwise.analysis.sweep import FINISHES
from stopwise.core.decision import CONTINUE, Decision
from stopwise.core.errors import InputError
from stopwise.core.events import Event, HumanTurn
from stopwise.core.phase import phase_of
from stopwise.core.policy import PolicyData
from stopwise.core.routing import Route, Router, Routing, without_cache
from stopwise.core.signals import Signals
from stopwise.core.step import Usage
from stopwise.core.tracker import Pricer
from stopwise.logs.run import LoggedRun


class Routed(Struct, kw_only=True):
    policy: str | None
    """The stop rule that goes with the router, if any."""
    cost_usd: float = 0.0
    saved_share: float = 0.0
    calls_by_model: dict[str, int] = {}
    calls_by_reason: dict[str, int] = {}
    switches: int = 0
    redone_answers: int = 0
    misjudged_steps: int = 0
    """Those that went to the cheap model, and turned out to be of a phase that should not."""


class RoutingPlan(Struct, frozen=True, kw_only=True):
    cheap: str
    strong: str
    alone: Routed
    with_policies: list[Routed]
    other_models: list[str]
    """Those in the logs that are not priced as the strong one: part of the change is then not routing's."""
    quality_measured: bool = False


def routing_plan(
    runs: Sequence[LoggedRun],
    router: Router,
    price: Pricer,
    policies: Iterable[tuple[str, PolicyData, Ints]],
) -> RoutingPlan:
    """Each policy comes with its name and with where it stops each run."""
    if unpriced := next((run for run in runs if run.spent.cost_usd is None), None):
        cause = f"routing is priced in dollars, and run {unpriced.run_id!r} has a model with no known price"
        raise InputError(f"{cause}; give its price with --price", unpriced.source)
    logged = sum(run.spent.cost_usd or 0 for run in runs)

    def priced(name: str | None, policy: PolicyData | None, stops: Iterable[int]) -> Routed:
        routed = Routed(policy=name)
        models, reasons = Counter[str](), Counter[str]()
        for run, after in zip(runs, stops, strict=False):
            last = None if policy is None or after == FINISHES else after + policy.closing_call
            routed.cost_usd += _spend_elsewhere(run, last)
            before = None
            for step, route in _calls(run, router, price, policy):
                if last is not None and step.steps > last:
                    break
                switched = before is not None and before.model != route.model
                routed.cost_usd += _cost(step, route.model, price, switched=switched)
                routed.switches += switched
                routed.redone_answers += step.claim and route.draft
                hard = phase_of(step) not in router.cheap_phases and not step.claim
                routed.misjudged_steps += hard and route.model == router.cheap
                models[route.model] += 1
                reasons[route.reason] += 1
                before = route
        routed.saved_share = 1 - routed.cost_usd / logged if logged else 0.0
        routed.calls_by_model, routed.calls_by_reason = dict(models), dict(reasons.most_common())
        return routed

    def rate(model: str) -> float | None:
        """The same for one model under two names."""
        return price(model, Usage(1000, 1000), None)

    return RoutingPlan(
        cheap=router.cheap,
        strong=router.strong,
        alone=priced(None, None, repeat(FINISHES)),
        with_policies=[priced(name, policy, after.tolist()) for name, policy, after in policies],
        other_models=sorted(model for model in models_of(runs) if rate(model) != rate(router.strong)),
    )


def models_of(runs: Iterable[LoggedRun]) -> Counter[str]:
    return Counter(step.model for run in runs for step in run.steps if step.model is not None)


def _calls(
    run: LoggedRun, router: Router, price: Pricer, policy: PolicyData | None
) -> Iterator[tuple[Signals, Route]]:
    """A step whose answer is a draft comes twice, unless the log already has it twice."""
    answered: Iterable[tuple[Event, Decision]]
    if policy is None:
        answered = ((record, CONTINUE) for record in records_of(run) if isinstance(record, Event))
    else:
        answered = decisions(policy, records_of(run), as_recorded=False)
    routing = Routing()
    redone = {record.step for record in run.records if isinstance(record, Route) and record.draft}
    for event, decision in answered:
        if isinstance(event, Signals):
            if event.after_human:  # a live run hears of this before it asks for a route
                routing.see(router, HumanTurn(), CONTINUE)
            yield event, routing.route(router, price)
        routing.see(router, event, decision)
        if isinstance(event, Signals) and routing.drafted and event.steps not in redone:
            yield event, routing.route(router, price)
            routing.see(router, event, decision)


def _cost(step: Signals, model: str, price: Pricer, *, switched: bool) -> float:
    usage = without_cache(step.usage) if switched else step.usage
    if model == step.model and usage == step.usage and step.step_cost_usd is not None:
        return step.step_cost_usd
    cost = price(model, usage, step.ended_at)
    if cost is None:
        raise InputError(f"no price is known for the router's model {model!r}; give it with --price")
    return cost


def _spend_elsewhere(run: LoggedRun, last: int | None) -> float:
    """What sub-agents spent up to a step. They are not routed."""
    paid = [step for step in run.steps if last is None or step.steps <= last]
    total = run.spent if len(paid) == len(run.steps) else paid[-1] if paid else None
    return 0 if total is None else (total.cost_usd or 0) - sum(step.step_cost_usd or 0 for step in paid)
