import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from stopwise import (
    AgentLoop,
    Breaker,
    BreakerOpen,
    Budget,
    Estimate,
    MaxCost,
    MaxSeconds,
    MaxSteps,
    MaxToolCalls,
    Policy,
    Step,
    StopwiseError,
    ToolCall,
    Usage,
    Verdict,
    current_run,
)
from stopwise.verify import Command
from tests.live.agents import counter, work

DIME = Estimate(cost_usd=0.1)


def test_a_batch_is_cut_at_the_limit_and_every_call_gets_a_result():
    def step(state):
        asked = [ToolCall("get", (state.version, n)) for n in range(8)]
        allowed, held = current_run().before_tools(asked).split(asked)
        calls = [ToolCall(call.name, call.arguments, "value") for call in allowed] + held
        return state.append("results", *(call.result for call in calls)), Step(calls=calls)

    outcome = AgentLoop(step, policy=Policy(MaxToolCalls(14))).run_sync()
    refusal = "Not run: the run was stopped, because it reached its limit of 14 tool calls."
    assert outcome.state["results"] == ["value"] * 14 + [refusal] * 2
    assert (outcome.status, outcome.spent.tool_calls, outcome.overshoot) == ("stopped", 14, {})


def test_an_estimate_is_reserved_and_without_one_the_overshoot_is_reported():
    policy = Policy(MaxCost(0.25))
    assert AgentLoop(counter(), policy=policy, estimate=lambda state: DIME).run_sync().spent.cost_usd == 0.2
    assert AgentLoop(counter(), policy=policy).run_sync().overshoot == {"cost_usd": 0.05}
    priced = Estimate(model="gpt-4o", input_tokens=60_000, max_output_tokens=10_001)
    assert policy.start().before_call(priced).stop


@pytest.mark.parametrize("shared_by", ["budget", "parent"])
def test_five_sub_agents_with_a_dime_left(shared_by):
    async def slow(state):
        await asyncio.sleep(0.02)
        return state, work(1), "done"

    async def main():
        with (
            Policy(MaxCost(10)).start() if shared_by == "parent" else Policy().start(budget=Budget(10)) as run
        ):
            run.observe(work(0, cost=9.9))
            loop = AgentLoop(slow, estimate=lambda state: DIME)
            outcomes = await asyncio.gather(*(loop.run() for _ in range(5)))
            return sorted(outcome.status for outcome in outcomes), run.spent.cost_usd

    assert asyncio.run(main()) == (["stopped"] * 4 + ["unverified"], 10)


@pytest.mark.parametrize("estimate", [DIME, None])
def test_one_budget_across_threads(estimate):
    budget = Budget(5)
    loop = AgentLoop(counter(), budget=budget, estimate=lambda state: estimate)
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: loop.run_sync(), range(8)))
    spent = round(sum(outcome.spent.cost_usd for outcome in outcomes), 6)
    assert 5 <= spent <= (5 if estimate else 5.8)
    assert budget.left == {"cost_usd": pytest.approx(5 - spent)}
    assert {outcome.decision.rule for outcome in outcomes} == {"budget"}


def test_a_shared_budget_stops_a_loop_that_only_observes():
    run = Policy().start(budget=Budget(tokens=250))
    assert [run.observe(work(n)).stop for n in range(3)] == [False, False, True]
    assert run.finish().overshoot == {"shared_tokens": 80}
    with pytest.raises(StopwiseError, match="no price is known"):
        Policy().start(budget=Budget(1)).observe(Step(model="acme-1", usage=Usage(1, 1)))


def test_an_async_call_is_cancelled_at_the_deadline_and_its_reservation_counts():
    cancelled = []

    async def hangs(state):
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.append(True)

    outcome = AgentLoop(hangs, policy=Policy(MaxSeconds(0.3)), estimate=lambda state: DIME).run_sync()
    assert (outcome.decision.rule, outcome.abandoned, cancelled) == ("max_seconds", False, [True])
    assert (outcome.spent.cost_usd, outcome.spent.estimated) == (0.1, True)


def test_a_sync_call_is_abandoned_at_the_deadline_and_may_run_no_more_tools():
    released, asked = threading.Event(), []

    def hangs(state):
        released.wait()
        asked.append(current_run().before_tools([1]).allowed_calls)

    outcome = AgentLoop(hangs, policy=Policy(MaxSeconds(0.3))).run_sync()
    assert (outcome.status, outcome.abandoned) == ("stopped", True)
    released.set()
    while not asked:
        time.sleep(0.01)
    assert asked == [0]


def test_a_call_that_ignores_cancellation_does_not_hold_the_caller():
    released = threading.Event()

    async def stubborn(state):
        while not released.is_set():
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                continue

    assert AgentLoop(stubborn, policy=Policy(MaxSeconds(0.2))).run_sync().abandoned
    released.set()


def test_a_verifiers_process_is_ended_at_the_deadline(tmp_path):
    check = Command(["bash", "-c", "echo $$ > pid; exec sleep 60"], cwd=tmp_path)
    outcome = AgentLoop(counter(1), policy=Policy(MaxSeconds(1.5)), verify=check).run_sync()
    assert (outcome.status, outcome.partial) == ("stopped", "answer 1")
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_the_breaker_opens_for_one_tenant_and_later_lets_one_run_try():
    breaker = Breaker(2, cooldown=0.5)

    def start(tenant="a"):
        return Policy().start(breaker=breaker, workflow="triage", tenant=tenant)

    early = start()
    for _ in range(2):
        start().finish(error=OSError())
    early.finish("a late success does not close it")
    with pytest.raises(BreakerOpen, match="'a/triage'"):
        start()
    assert start("b").finish("fine")
    for error in (OSError(), None):
        time.sleep(0.55)
        trial = start()
        with pytest.raises(BreakerOpen):
            start()
        trial.finish("answer", error)
    assert all(start().finish("fine") for _ in range(3))


def test_usage_of_zero_counts_as_missing():
    run = Policy(MaxCost(0.01)).start()
    steps = (Step(text=f"{n} " * 500, model="gpt-4o", usage=Usage(0, 0)) for n in range(20))
    assert any(run.observe(step).stop for step in steps)
    assert run.spent.estimated


@pytest.mark.parametrize("slow", ["estimate", "verify"])
def test_every_sync_function_is_abandoned_at_the_deadline(slow):
    released = threading.Event()
    outcome = AgentLoop(
        counter(), policy=Policy(MaxSeconds(0.2)), **{slow: lambda state: released.wait()}
    ).run_sync()
    released.set()
    assert (outcome.decision.rule, outcome.abandoned) == ("max_seconds", True)


def test_a_closing_call_or_fallback_that_is_abandoned_is_reported():
    released = threading.Event()

    def step(state):
        if any(note.kind == "closing" for note in state.notes):
            released.wait()
        return counter()(state)

    policy = Policy(MaxSteps(2) | MaxSeconds(0.5), closing_call=True)
    closed = AgentLoop(step, policy=policy).run_sync()
    fell_back = AgentLoop(
        step, policy=policy, verify=lambda state: Verdict.violation("no"), fallback=lambda *_: released.wait()
    ).run_sync()
    released.set()
    assert (closed.decision.rule, closed.abandoned) == ("max_steps", True)
    assert (fell_back.status, fell_back.abandoned) == ("violated", True)


def test_amounts_that_would_pass_any_limit_are_refused():
    for make in (lambda: Estimate(cost_usd=float("nan")), lambda: Usage(-1), lambda: Step(cost_usd=-1)):
        with pytest.raises(StopwiseError, match="from 0 up"):
            make()
