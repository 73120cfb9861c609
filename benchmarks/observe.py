"""What guarding a live step costs, early and late in a run, and how long the import takes."""

import asyncio
import random
import statistics
import string
import subprocess
import sys
import tempfile
import time

import numpy as np
from msgspec import structs

from benchmarks.corpora import corpora
from benchmarks.detectors import detectors
from benchmarks.timing import ENVIRONMENT, header, row
from stopwise import AgentLoop, MaxCost, MaxSteps, Policy, Step, ToolCall, Usage
from stopwise.analysis.tuning.fitting import Fit
from stopwise.analysis.tuning.prior import PRIOR
from stopwise.analysis.tuning.sample import Sample
from stopwise.analysis.tuning.table import Table
from stopwise.logs import read_logs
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
    outputs = (subprocess.check_output([sys.executable, "-c", code], env=ENVIRONMENT) for _ in range(15))
    return 1000 * statistics.median(map(float, outputs))


def microseconds_a_step(policy, runs):
    began = time.process_time()
    for logged in runs:
        with policy.start() as run:
            for step in logged.steps:
                run.observe(step.content)
    return 1e6 * (time.process_time() - began) / sum(len(run.steps) for run in runs)


def learned_rule_table():
    header("What a tuned rule adds", "With words", "Without")
    for corpus in corpora():
        runs = read_logs(corpus / "runs", labels=corpus / "labels.csv", keep_text=True).runs
        table = Table(Sample.of(runs), with_words=True)
        learned = (Fit(table, np.ones(len(table.task), bool), PRIOR, words).rule() for words in (True, False))
        # A limit that is never reached, so that every step is scored.
        policies = [Policy(MaxSteps(1000)), *(Policy(structs.replace(rule, limit=1e9)) for rule in learned)]
        bare, *with_rule = (min(microseconds_a_step(each, runs) for _ in range(3)) for each in policies)
        row(corpus.name, *(f"{each - bare:.0f} µs" for each in with_rule))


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
    print(f"\nA 50 MB result: {huge / 1000:.0f} ms. `import stopwise`: {import_milliseconds():.0f} ms.\n")
    learned_rule_table()


if __name__ == "__main__":
    main()
