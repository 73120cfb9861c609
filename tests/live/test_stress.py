"""A thousand runs at once on one budget, breaker and folder, with everything going wrong."""

import asyncio
import random
import threading
import time
from collections import Counter

import psutil
import pytest

from stopwise import (
    AgentLoop,
    Breaker,
    BreakerOpen,
    Budget,
    Estimate,
    MaxSeconds,
    MaxSteps,
    Policy,
    Step,
    ToolCall,
    Usage,
    Verdict,
)
from stopwise.logs import read_logs
from stopwise.verify import Check, Command

RUNS, DOLLARS, CALL = 1000, 30, 0.01
FATES = ["fine"] * 4 + [
    "model",
    "tool",
    "verifier",
    "hung verifier",
    "violation",
    "cancel",
    "deadline",
    "disk",
    "command",
]


def test_a_thousand_concurrent_runs(tmp_path):
    chance = random.Random(0)
    fates = [chance.choice(FATES) for _ in range(RUNS)]
    budget, breaker = Budget(DOLLARS), Breaker(3)
    billed, steps, passed, tasks = Counter(), Counter(), set(), {}
    for index in (index for index, fate in enumerate(fates) if fate == "disk"):
        (tmp_path / f"{index}.jsonl").symlink_to("/dev/full")

    async def step(state):
        index, n = state["index"], state.version + 1
        fate = fates[index]
        billed[index] += 1
        await asyncio.sleep(chance.random() / 100)
        if n == 2 and fate == "model":
            raise ConnectionError
        if n == 2 and fate in ("cancel", "deadline"):
            if fate == "cancel":
                tasks[index].cancel()
            await asyncio.sleep(60)
        steps[index] += 1
        calls = [ToolCall(f"tool-{index}", n, n, error=fate == "tool")]
        return state, Step(calls=calls, usage=Usage(index + 1, n), cost_usd=CALL), "done" if n >= 3 else None

    async def verifier(state):
        fate = fates[state["index"]]
        if fate == "verifier":
            raise RuntimeError
        if fate == "hung verifier":
            await asyncio.sleep(60)
        if fate == "violation" and state.version == 2:
            return Verdict.violation("no")
        if state.claimed and fate != "tool":
            passed.add((state["index"], state.version))
            return True
        return False

    async def one(index):
        await asyncio.sleep(index / RUNS)
        fate, check = fates[index], Check(verifier, timeout=0.2)
        policy = Policy(MaxSteps(5) | MaxSeconds(0.5 if fate == "deadline" else 600))
        verify = check & Command("sleep 60", timeout=0.2) if fate == "command" else check
        loop = AgentLoop(step, policy=policy, verify=verify, estimate=lambda state: Estimate(cost_usd=CALL))
        shared = {"budget": budget, "breaker": breaker, "record": tmp_path, "workflow": f"w{index % 10}"}
        return await loop.run({"index": index}, run_id=str(index), **shared)

    async def main():
        tasks.update({index: asyncio.create_task(one(index)) for index in range(RUNS)})
        results = await asyncio.gather(*tasks.values(), return_exceptions=True)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return results

    threads, children = set(threading.enumerate()), set(psutil.Process().children())
    results = asyncio.run(main())
    time.sleep(0.1)
    assert set(threading.enumerate()) <= threads
    assert set(psutil.Process().children()) <= children

    assert billed.total() * CALL <= DOLLARS
    assert budget.left["cost_usd"] == pytest.approx(DOLLARS - billed.total() * CALL)
    ends = Counter(getattr(result, "status", type(result)) for result in results)
    assert set(ends) - {BreakerOpen} == {"verified", "stopped", "violated", "failed", asyncio.CancelledError}
    for index, result in enumerate(results):
        if getattr(result, "status", None) == "verified":
            assert fates[index] in ("fine", "disk", "deadline")
            assert (index, result.state.version) in passed

    files = [path for path in tmp_path.iterdir() if not path.is_symlink()]
    logged = {int(run.run_id): run for run in read_logs(files).runs}
    for index in (index for index in steps if fates[index] != "disk"):
        expected = [(index + 1, n, f"tool-{index}") for n in range(1, steps[index] + 1)]
        assert [
            (s.usage.input_tokens, s.usage.output_tokens, s.calls[0].tool) for s in logged[index].steps
        ] == expected
        assert type(logged[index].records[-1]).__name__ == "Ended"
