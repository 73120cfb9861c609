"""What guarding a live step costs, early and late in a run, and how long the import takes."""

import asyncio
import os
import random
import statistics
import string
import subprocess
import sys
import tempfile
import time

from benchmarks.detectors import detectors
from stopwise import AgentLoop, MaxCost, MaxSteps, Policy, Step, ToolCall, Usage
from stopwise.verify import RequiredKeys

POLICY = Policy(Policy().rules | MaxSteps(10**6) | MaxCost(10**6))
chance = random.Random(0)
WORDS = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(5000)]


def output(size):
    lines = (f"{n:4}  {' '.join(chance.choices(WORDS, k=7))}" for n in range(size // 30))
    return "\n".join(lines)[:size]


def fresh_step(n, size=2048):
    call = ToolCall(chance.choice(["read", "search", "bash"]), {"path": f"src/{n}.py"}, output(size))
    return Step(text=output(200), calls=[call], model="gpt-4o", usage=Usage(9000, 80, 8000))


def microseconds(steps, **options):
    run, taken = POLICY.start(**options), []
    for step in steps:
        began = time.perf_counter_ns()
        run.observe(step)
        taken.append((time.perf_counter_ns() - began) / 1000)
    return taken


def around(runs, step):
    return f"{statistics.median(taken for run in runs for taken in run[step - 5 : step + 5]):.0f} µs"


def loop_microseconds(steps):
    async def agent(state):
        return (
            state.append("steps", state.version),
            steps[state.version],
            "done" if state.version == len(steps) - 1 else None,
        )

    began = time.perf_counter()
    asyncio.run(AgentLoop(agent, policy=POLICY, verify=RequiredKeys("task")).run({"task": "count"}))
    return (time.perf_counter() - began) / len(steps) * 1e6


def import_milliseconds():
    code = "import time; began = time.perf_counter(); import stopwise; print(time.perf_counter() - began)"
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    return (
        statistics.median(
            float(subprocess.check_output([sys.executable, "-c", code], env=env)) for _ in range(15)
        )
        * 1000
    )


def main():
    steps = [fresh_step(n) for n in range(10_005)]
    same_call = [
        Step(calls=[ToolCall("tail", "log", step.calls[0].result)], model="gpt-4o", usage=step.usage)
        for step in steps
    ]
    print("| A step with 2 KB of tool output | At step 10 | At step 10,000 | Mean |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "`observe`": (steps, {}),
            "`observe`, one call whose output changes": (same_call, {}),
            "`observe`, recording": (steps, {"record": folder}),
        }
        for name, (script, options) in cases.items():
            runs = [microseconds(script, **options) for _ in range(8)][1:]
            mean = statistics.median(statistics.mean(run) for run in runs)
            print(f"| {name} | {around(runs, 10)} | {around(runs, 10_000)} | {mean:.0f} µs |")
    print(f"| `AgentLoop`, async, with a verifier | | | {loop_microseconds(steps):.0f} µs |")
    for name, detector in detectors().items():
        if "rebuilt" not in name:
            detector(steps[:20])
            began = time.perf_counter()
            detector(steps[:200])
            print(f"| {name}, over 200 steps | | | {(time.perf_counter() - began) / 200 * 1e6:.0f} µs |")
    huge = microseconds([fresh_step(0), Step(calls=[ToolCall("read", 1, output(10**6) * 50)], cost_usd=0)])[1]
    print(f"\nA 50 MB result: {huge / 1000:.0f} ms. `import stopwise`: {import_milliseconds():.0f} ms.")


if __name__ == "__main__":
    main()
