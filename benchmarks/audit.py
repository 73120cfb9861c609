"""How long audit and simulate take: through the command on small inputs, and on a million steps once read."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from benchmarks.corpora import corpora
from benchmarks.replay import copies, real_runs
from stopwise.analysis import audit, simulate, steps_frame
from stopwise.analysis.frames import write_frame
from stopwise.logs import Logs
from stopwise.report.page import write_audit_page

STEPS = 1_000_000
REPEATS = 7


def command(name: str, *words: object) -> None:
    """The median of several runs, after one that compiles the modules."""
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    walls, cpus = [], []
    for _ in range(REPEATS + 1):
        began, used = time.perf_counter(), sum(os.times()[2:4])
        line = [sys.executable, "-m", "stopwise", *map(str, words)]
        subprocess.run(line, env=env, stdout=subprocess.DEVNULL, check=True)
        walls.append(time.perf_counter() - began)
        cpus.append(sum(os.times()[2:4]) - used)
    print(
        f"| {name} | {statistics.median(walls[1:]):.2f} s | {statistics.median(cpus[1:]):.2f} s | |",
        flush=True,
    )


def function(name: str, work: Callable[[], object], *, memory: bool = False) -> None:
    began, used = time.perf_counter(), time.process_time()
    work()
    wall, cpu, peak = time.perf_counter() - began, time.process_time() - used, ""
    if memory:  # a second run, since tracing slows it
        tracemalloc.start()
        work()
        peak = f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
        tracemalloc.stop()
    print(f"| {name} | {wall:.2f} s | {cpu:.2f} s | {peak} |", flush=True)


def main(scratch: Path) -> None:
    print("| Job | Wall time | CPU time | Memory on top of the logs |\n|---|---:|---:|---:|")
    small = min((path for corpus in corpora() for path in (corpus / "runs").iterdir()), key=os.path.getsize)
    command("`stopwise audit`, one small file", "audit", small)
    command("`stopwise audit --html`, one small file", "audit", small, "--html", scratch / "small.html")
    command("`stopwise simulate`, 50,000 tasks, six policies", "simulate")
    function("`simulate()`, the same", simulate)
    function("`simulate()`, 500,000 tasks", lambda: simulate(tasks=500_000))

    runs = real_runs()
    tenth = Logs(runs=list(copies(runs, STEPS // 10)))
    audit(Logs(runs=runs))  # loads the price table
    function(f"`audit()`, {STEPS // 10:,} steps", lambda: audit(tenth), memory=True)
    logs = Logs(runs=list(copies(runs, STEPS)))
    function(f"`audit()`, {STEPS:,} steps in {len(logs.runs):,} runs", lambda: audit(logs), memory=True)
    function("The same with `costs_only`", lambda: audit(logs, costs_only=True), memory=True)
    result = audit(logs)
    function("Their page", lambda: write_audit_page(scratch / "large.html", logs, result))
    function("Their steps to Parquet", lambda: write_frame(steps_frame(logs), scratch / "steps.parquet"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
