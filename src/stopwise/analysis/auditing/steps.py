"""Tokens by stage, and cost, at each step of a run."""

from collections.abc import Sequence

import numpy as np

from stopwise.analysis.breakdown import STAGES, Point, profile
from stopwise.analysis.headline import needed_steps
from stopwise.analysis.ledger import Ledger
from stopwise.logs.run import LoggedRun

# No real run gets this far, and a damaged step number must not size an array.
LAST_STEP = 1_000_000


class StepTally:
    """The totals count sub-agents' calls. The profile does not, since they have step numbers of their own."""

    def __init__(self, runs: Sequence[LoggedRun]) -> None:
        self.stage_tokens = dict.fromkeys(STAGES, 0)
        self._runs = runs
        self._sums = np.zeros((len(STAGES) + 2, 0))

    def add(self, ledger: Ledger) -> None:
        for stage in STAGES:
            self.stage_tokens[stage] += int(ledger.stages[stage].sum())
        place = np.clip(ledger["steps"][ledger.own], 1, LAST_STEP).astype(np.intp) - 1
        amounts = [column[ledger.own] for column in (*map(ledger.stages.__getitem__, STAGES), ledger.spend)]
        sums = np.array([np.bincount(place, each) for each in (None, *amounts)], float)
        longer, shorter = sorted((self._sums, sums), key=np.size, reverse=True)
        longer[:, : shorter.shape[1]] += shorter
        self._sums = longer

    def profile(self) -> list[Point]:
        runs, *sums = self._sums
        needed = np.array([min(needed_steps(run), LAST_STEP) for run in self._runs if run.resolved], np.intp)
        return profile(runs, dict(zip((*STAGES, "spend"), sums, strict=True)), needed)
