"""The runs that tuning draws on, as arrays, and what a limit on any score would do to them."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Self

import numpy as np
from msgspec import Struct, structs

from stopwise.analysis.clauses import Flags, Floats, Ints
from stopwise.analysis.loss import Evidence, evidence
from stopwise.analysis.sweep import FINISHES, SpendUnit
from stopwise.core.rule import Rule
from stopwise.core.rules.soft_cap import Measure
from stopwise.logs.run import LoggedRun

FEW_RESOLVED = 10


class Sample(Struct, frozen=True, kw_only=True):
    """Some arrays have an entry a run; the others, like all scores, an entry a step, with runs end to end."""

    runs: Sequence[LoggedRun]
    known: Evidence
    unit: SpendUnit
    task: Ints
    spend: Floats
    starts: Ints
    """Where each run's steps begin."""
    run_at: Ints
    step_at: Ints
    left_at: Floats
    """What the run spent after this step."""
    open_at: Flags
    """The run went on after this step, so a stop here changes something."""

    @classmethod
    def of(cls, runs: Sequence[LoggedRun]) -> Self:
        """Every run must have a step."""
        costs = [run.spent.cost_usd for run in runs]
        unit: SpendUnit = "usd" if any(costs) and None not in costs else "tokens"
        spent = attrgetter("cost_usd" if unit == "usd" else "tokens")
        spend = np.array([spent(run.spent) for run in runs], dtype=float)
        so_far = np.array([spent(step) for run in runs for step in run.steps], dtype=float)
        lengths = np.array([len(run.steps) for run in runs])
        run_at = np.repeat(np.arange(len(runs)), lengths)
        open_at = np.append(run_at[1:] == run_at[:-1], False)
        return cls(
            runs=runs,
            known=evidence(runs),
            unit=unit,
            task=np.unique([run.task_id for run in runs], return_inverse=True)[1],
            spend=spend,
            starts=np.cumsum(lengths) - lengths,
            run_at=run_at,
            step_at=np.array([step.steps for run in runs for step in run.steps]),
            left_at=(spend[run_at] - so_far) * open_at,
            open_at=open_at,
        )

    @property
    def measure(self) -> Measure:
        return "cost_usd" if self.unit == "usd" else "tokens"

    @property
    def weight(self) -> Floats:
        return self.known.weight

    @property
    def resolved_runs(self) -> int:
        return int(np.count_nonzero(self.weight[self.known.resolved]))

    @property
    def is_scant(self) -> bool:
        """So few runs resolved that a comparison of rules, or a high quantile, is mostly noise."""
        return self.resolved_runs < FEW_RESOLVED

    @property
    def fitted_at(self) -> Flags:
        """The steps that a model can learn from."""
        return self.open_at & (self.weight > 0)[self.run_at]

    @property
    def has_text(self) -> bool:
        return all(step.content is not None for run in self.runs for step in run.steps)

    def reweighted(self, factor: Floats | Flags) -> Self:
        """With a factor of 0, a run counts for nothing."""
        return structs.replace(self, known=structs.replace(self.known, weight=self.weight * factor))

    def scores(self, rule: Rule) -> Floats:
        """Runs of no weight are not scored."""
        scores = np.full(len(self.step_at), -np.inf)
        for index in np.flatnonzero(self.weight).tolist():
            steps, start = self.runs[index].steps, self.starts[index]
            scores[start : start + len(steps)] = rule.scores(steps)
        return scores

    def peaks(self, scores: Floats) -> Floats:
        """Each run's highest score short of its needed steps. A limit above it does not lose the run."""
        early = self.step_at < self.known.needed[self.run_at]
        return np.maximum.reduceat(np.where(early, scores, -np.inf), self.starts)

    def stops(self, scores: Floats, limit: float) -> Ints:
        """The step after which each run stops, or `FINISHES`."""
        never = np.iinfo(int).max
        first = np.minimum.reduceat(
            np.where((scores >= limit) & self.open_at, self.step_at, never), self.starts
        )
        return np.where(first == never, FINISHES, first)

    def saved(self, stops: Ints) -> Floats:
        """For each run."""
        return np.add.reduceat(self.left_at * (self.step_at == stops[self.run_at]), self.starts)

    def share_of_spend(self, amounts: Floats) -> float:
        return float(amounts @ self.weight / (self.spend @ self.weight or 1))

    def saved_share(self, stops: Ints) -> float:
        return self.share_of_spend(self.saved(stops))

    def lost_share(self, stops: Ints) -> float:
        return float(self.known.lost_share(stops) or 0)

    def highest_kept(self, scores: Floats, shares: Sequence[float]) -> Floats:
        """For each share, the score above which a limit loses no more than it of these resolved runs."""
        counted = self.known.resolved & (self.weight > 0)
        if not counted.any():
            return np.full(len(shares), -np.inf)
        peaks, weight = self.peaks(scores)[counted], self.weight[counted]
        order = np.argsort(-peaks)
        lost = np.cumsum(weight[order]) / weight.sum()
        first_kept = np.searchsorted(lost[:-1], np.add(shares, 1e-9))
        return peaks[order][first_kept]
