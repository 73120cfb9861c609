"""Fits the weights that the learned rule starts from, and prints them as they stand in its `prior.py`."""

from collections.abc import Iterable

import numpy as np

from benchmarks.corpora import corpora, set_aside
from stopwise.analysis.tuning.fitting import BY_CONTEXT, LEAST_SPREAD, Prior
from stopwise.analysis.tuning.sample import Sample
from stopwise.analysis.tuning.table import Table
from stopwise.core.rules.learned_inputs import FIGURES
from stopwise.logs import read_logs
from stopwise.logs.run import LoggedRun

PENALTY = 1.0


def fit_prior(workloads: Iterable[list[LoggedRun]]) -> Prior:
    """One ridge regression over all the workloads, in which each counts once and has its own scale."""
    products, with_targets = [], []
    for runs in workloads:
        table = Table(Sample.of(runs), with_words=False)
        weight = table.weight / table.weight.sum()
        centred = table.figures - weight @ table.figures
        scaled = centred / np.maximum(np.sqrt(weight @ centred**2), LEAST_SPREAD)
        products.append(scaled.T * weight @ scaled)
        with_targets.append(scaled.T * weight @ (table.targets - centred @ BY_CONTEXT))
    weights = np.linalg.solve(np.mean(products, 0) + PENALTY * np.eye(len(FIGURES)), np.mean(with_targets, 0))
    return {
        name: (spend, failure)
        for name, (spend, failure) in zip(FIGURES, (weights.round(3) + 0).tolist(), strict=True)
    }


def main() -> None:
    workloads = []
    for corpus in corpora():
        aside = set_aside(corpus)
        runs = read_logs(corpus / "runs", labels=corpus / "labels.csv").runs
        workloads.append([run for run in runs if run.task_id not in aside])
    for name, weights in fit_prior(workloads).items():
        if any(weights):
            print(f'    "{name}": {weights},')


if __name__ == "__main__":
    main()
