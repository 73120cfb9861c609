"""How long `stopwise tune` takes on each corpus, and what the learned rule adds to a live step."""

import subprocess
import sys
import time

import numpy as np
from msgspec import structs

from benchmarks.corpora import corpora
from stopwise import MaxSteps, Policy
from stopwise.analysis.tuning.fitting import Fit
from stopwise.analysis.tuning.prior import PRIOR
from stopwise.analysis.tuning.sample import Sample
from stopwise.analysis.tuning.table import Table
from stopwise.logs import read_logs

REPEATS = 3


def microseconds_a_step(policy, runs):
    started = time.process_time()
    for logged in runs:
        with policy.start() as run:
            for step in logged.steps:
                run.observe(step.content)
    return 1e6 * (time.process_time() - started) / sum(len(run.steps) for run in runs)


def main():
    print("| Corpus | `stopwise tune`, s | Added to a step, µs | Without words, µs |\n|---|---|---|---|")
    for corpus in corpora():
        command = [
            sys.executable,
            "-m",
            "stopwise",
            "tune",
            corpus / "runs",
            "--labels",
            corpus / "labels.csv",
        ]
        started = time.perf_counter()
        subprocess.run([*command, "--max-loss", "0.1"], check=True, capture_output=True)
        seconds = time.perf_counter() - started

        runs = read_logs(corpus / "runs", labels=corpus / "labels.csv", keep_text=True).runs
        table = Table(Sample.of(runs), with_words=True)
        learned = (Fit(table, np.ones(len(table.task), bool), PRIOR, words).rule() for words in (True, False))
        # A limit that is never reached, so that every step is scored.
        policies = [Policy(MaxSteps(1000)), *(Policy(structs.replace(rule, limit=1e9)) for rule in learned)]
        bare, *with_rule = (min(microseconds_a_step(each, runs) for _ in range(REPEATS)) for each in policies)
        print(f"| {corpus.name} | {seconds:.1f} | {' | '.join(f'{each - bare:.0f}' for each in with_rule)} |")


if __name__ == "__main__":
    main()
