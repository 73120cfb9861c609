"""What each adapter adds to its framework's own time per step.

    python -m benchmarks.adapters [FRAMEWORK ...]

The row for pydantic-ai-harness needs that package.
"""

import gc
import importlib
import importlib.util
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from benchmarks import adapters_agents
from tests.adapters.driver import NO_TELEMETRY

FRAMEWORKS = {
    "langchain": "LangChain",
    "pydantic_ai": "Pydantic AI",
    "openai_agents": "OpenAI Agents",
    "smolagents": "smolagents",
    "strands": "Strands",
    "google_adk": "Google ADK",
}
SECONDS = {10: 3, 200: 10}
FEWEST_ROUNDS = 3


def guards(framework):
    found = {"stopwise": importlib.import_module(f"stopwise.adapters.{framework}").Stopwise()}
    if framework == "pydantic_ai":
        from pydantic_ai.capabilities import AbstractCapability

        if importlib.util.find_spec("pydantic_ai_harness"):
            from pydantic_ai_harness.detect_loops import DetectLoops

            found["pydantic-ai-harness"] = DetectLoops()
        found["a capability that does nothing"] = type("Idle", (AbstractCapability,), {})()
    if framework == "langchain":
        found["middleware that does nothing"] = adapters_agents.idle_middleware()
    return found


def microseconds_a_step(run, steps):
    gc.collect()
    began = time.process_time()
    answer = run()
    took = time.process_time() - began
    assert answer == "42", answer
    return took / steps * 1e6


def rows(framework):
    build, attached = getattr(adapters_agents, framework), {None: None} | guards(framework)
    cells = {name: [] for name in attached if name}
    for steps, seconds in SECONDS.items():
        runs = {name: build(steps, guard) for name, guard in attached.items()}
        if steps == min(SECONDS):
            for run in runs.values():
                run()
            gc.freeze()  # the imports' objects would only slow the collection between runs
        times = {name: [] for name in runs}
        until = time.process_time() + seconds * len(runs) / 2
        while time.process_time() < until or len(times[None]) < FEWEST_ROUNDS:
            for name in list(runs)[:: 1 if len(times[None]) % 2 else -1]:
                times[name].append(microseconds_a_step(runs[name], steps))
        own = median(times[None])
        for name, row in cells.items():
            added = median(guarded - plain for guarded, plain in zip(times[name], times[None], strict=True))
            row += [f"{own:,.0f} µs", f"{added:+,.0f} µs ({added / own:+.1%})"]
    return [f"| {FRAMEWORKS[framework]} | {name} | {' | '.join(row)} |" for name, row in cells.items()]


def main():
    os.environ.update(NO_TELEMETRY)
    print("| Framework | With | Its own, 10 steps | Added | Its own, 200 steps | Added |")
    print("|---|---|--:|--:|--:|--:|")
    # A process each, so that no framework pays for another's imports.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for found in pool.map(rows, sys.argv[1:] or FRAMEWORKS):
            print(*found, sep="\n", flush=True)


if __name__ == "__main__":
    main()
