"""Reading speed beside ccusage, on generated Claude Code logs: python -m benchmarks.reading

It needs npm, and 7 GB in the temporary folder.
"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.claude_code_logs import generate

PEER = "ccusage@20.0.24"
SAMPLE_SECONDS = 0.02


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The most resident memory that the command and all its processes had at one time."""
    output: dict


def timed(command, environment):
    with tempfile.TemporaryFile() as output:
        before, began, most = sum(os.times()[2:4]), time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, env=environment)
        family, polls = [process], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                if polls % 10 == 0:
                    family = [process, *process.children(recursive=True)]
                most = max(most, sum(member.memory_info().rss for member in family))
            polls += 1
            time.sleep(SAMPLE_SECONDS)
        seconds, cpu_seconds = time.perf_counter() - began, sum(os.times()[2:4]) - before
        if process.returncode:
            sys.exit(f"{command} failed")
        output.seek(0)
        return Timing(seconds, cpu_seconds, most / 1e6, json.load(output))


def audit(scratch, *words):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    return timed([sys.executable, "-m", "stopwise", "audit", *map(str, words), "--json"], environment)


def ccusage(scratch, folder):
    """With an empty home, so that it sees the generated logs and no others."""
    (scratch / "home").mkdir(exist_ok=True)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(scratch / "home"),
        "CLAUDE_CONFIG_DIR": str(folder),
    }
    return timed(
        [scratch / "node_modules/.bin/ccusage", "claude", "daily", "--offline", "--json"], environment
    )


def best_of(repeats, *runs):
    """They take turns, so that a busy moment falls on all alike."""
    rounds = [[run() for run in runs] for _ in range(repeats)]
    return [min(timings, key=lambda timing: timing.seconds) for timings in zip(*rounds, strict=True)]


def compare(scratch, name, folder, true, repeats):
    peer, costs, full = best_of(
        repeats,
        lambda: ccusage(scratch, folder),
        lambda: audit(scratch, folder, "--costs-only"),
        lambda: audit(scratch, folder),
    )
    theirs = peer.output["totals"]
    found = [(theirs["totalTokens"] - theirs["outputTokens"], theirs["outputTokens"])]
    found += [(ours.output["input_tokens"], ours.output["output_tokens"]) for ours in (costs, full)]
    if set(found) != {(true["input_tokens"], true["output_tokens"])}:
        sys.exit(f"the token totals differ on {name}: {found}, and {true} were generated")
    cells = [
        f"{each.seconds:.2f} s ({each.cpu_seconds:.1f}), {each.megabytes:,.0f} MB"
        for each in (peer, costs, full)
    ]
    ratios = [f"{peer.seconds / ours.seconds:.2f}" for ours in (costs, full)]
    print("|", " | ".join([name, cells[0], cells[1], ratios[0], cells[2], ratios[1]]), "|", flush=True)


def in_one_file(folder, target):
    (target / "projects/app").mkdir(parents=True)
    with (target / "projects/app/all.jsonl").open("wb") as whole:
        # In the order of writing, as a collector would append them.
        for path in sorted(folder.rglob("*.jsonl"), key=lambda path: path.stat().st_mtime_ns):
            whole.write(path.read_bytes())
    return target


@contextmanager
def cluster():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local:
        yield local.scheduler_address


def on_a_cluster(scratch, folder, size):
    print("\n| On two Dask workers | Time | Workers' CPU a GB | Client's CPU a GB | Client's memory |")
    print("|---|---|---|---|---|")

    def workers_cpu():
        return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))

    with cluster() as address:
        audit(scratch, next(folder.rglob("*.jsonl")), "--scheduler", address)
        for name, flags in (("`audit --costs-only`", ["--costs-only"]), ("`audit`", [])):
            before = workers_cpu()
            run = audit(scratch, folder, "--scheduler", address, *flags)
            a_gigabyte = [f"{cpu * 1e9 / size:.1f} s" for cpu in (workers_cpu() - before, run.cpu_seconds)]
            print(f"| {name} | {run.seconds:.1f} s | {' | '.join(a_gigabyte)} | {run.megabytes:,.0f} MB |")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--megabytes", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        subprocess.run(["npm", "install", "--silent", "--prefix", scratch, PEER], check=True)
        small = scratch / "small"
        true = generate(small, 1)
        audit(scratch, small)  # writes the bytecode
        print("| Logs | ccusage | `audit --costs-only` | Times as fast | `audit` | Times as fast |")
        print("|---|---|---|---|---|---|")
        compare(scratch, "one session", small, true, 5)
        for megabytes in args.megabytes:
            many = scratch / f"many-{megabytes}"
            true = generate(many, megabytes * 10**6)
            name = f"{megabytes:,} MB, {true['steps']:,} steps"
            compare(scratch, f"{name}, {len(list(many.rglob('*.jsonl'))):,} files", many, true, args.repeats)
            one = in_one_file(many, scratch / "one")
            compare(scratch, f"{name}, one file", one, true, args.repeats)
            shutil.rmtree(one)
        on_a_cluster(scratch, many, true["bytes"])


if __name__ == "__main__":
    main()
