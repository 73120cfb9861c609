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
from itertools import pairwise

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
FEWEST_ROUNDS = 4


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


def stretches(run):
    """CPU seconds up to the first model call, from each call to the next, and from the last to the end."""
    gc.collect()
    marks = adapters_agents.called_at
    marks[:] = [time.process_time()]
    answer = run()
    marks.append(time.process_time())
    assert answer == "42", answer
    return [later - earlier for earlier, later in pairwise(marks)]


def microseconds_a_step(rounds, steps):
    """Each stretch at its fastest, since whatever else the machine does only adds time."""
    return sum(map(min, zip(*rounds, strict=True))) / steps * 1e6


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
                times[name].append(stretches(runs[name]))
        own = microseconds_a_step(times[None], steps)
        for name, row in cells.items():
            added = microseconds_a_step(times[name], steps) - own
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
