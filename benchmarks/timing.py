"""Timing commands and functions, and printing the tables."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 0.02
# As a user's would be: with bytecode cached, and outside any Claude Code project.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONDONTWRITEBYTECODE", "CLAUDE_PROJECT_DIR")
}


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    """With those of child processes."""


class Command(NamedTuple):
    words: list
    environment: dict = ENVIRONMENT

    def __call__(self):
        subprocess.run(self.words, env=self.environment, stdout=subprocess.DEVNULL, check=True)

    def watched(self):
        """Its output, and the most megabytes that it and its processes had resident at one time.

        Watching takes a share of a core, so these runs are not timed.
        """
        with tempfile.TemporaryFile() as output:
            process, most = psutil.Popen(self.words, stdout=output, env=self.environment), 0
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    most = max(most, sum(member.memory_info().rss for member in family))
                time.sleep(SAMPLE_SECONDS)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, self.words)
            output.seek(0)
            return output.read(), most / 1e6


def stopwise(*words):
    return Command([sys.executable, "-m", "stopwise", *map(str, words)])


def timed(work):
    began, used = time.perf_counter(), sum(os.times()[:4])
    work()
    return Timing(time.perf_counter() - began, sum(os.times()[:4]) - used)


def medians(repeats, *works):
    """They take turns, so that a busy moment falls on all alike."""
    rounds = [[timed(work) for work in works] for _ in range(repeats)]
    return [sorted(timings)[repeats // 2] for timings in zip(*rounds, strict=True)]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names):
    row(*names)
    print("|---" * len(names) + "|")
