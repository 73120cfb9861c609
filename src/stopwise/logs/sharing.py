"""Figures that a log gives only for a whole run, shared among its steps."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from msgspec.structs import replace

from stopwise.core.step import Step, Usage
from stopwise.core.tracker import Pricer, Tracker


def shares(total: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers in these proportions that add up to the total."""
    reached = list(accumulate(weights if any(weights) else [1] * len(weights)))
    return [
        now - before for before, now in pairwise([0, *(round(total * at / reached[-1]) for at in reached)])
    ]


def with_run_totals(
    steps: list[Step], price: Pricer, *, usage: Usage | None = None, cost_usd: float | None = None
) -> list[Step]:
    """Each total stands only where no step has such a figure, as it may hold calls that are not here."""
    if usage and not any(step.usage for step in steps):
        guesses = _guesses(steps)
        sent = shares(usage.input_tokens, [guess.input_tokens for guess in guesses])
        output = shares(usage.output_tokens, [guess.output_tokens for guess in guesses])
        read, written = shares(usage.cache_read_tokens, sent), shares(usage.cache_write_tokens, sent)
        steps = [
            replace(step, usage=Usage(*counts, 0, len(steps) > 1))
            for step, counts in zip(steps, zip(sent, output, read, written, strict=True), strict=True)
        ]
    if not cost_usd or any(step.cost_usd for step in steps):
        return steps
    usages = [step.usage for step in steps if step.usage]
    usages = usages if len(usages) == len(steps) else _guesses(steps)
    if usage and usage.input_tokens != sum(each.input_tokens for each in usages):
        return steps
    listed = [
        (step.model and price(step.model, each, step.ended_at)) or 0
        for step, each in zip(steps, usages, strict=True)
    ]
    billionths = shares(round(cost_usd * 1e9), listed if all(listed) else [each.tokens for each in usages])
    return [replace(step, cost_usd=part / 1e9) for step, part in zip(steps, billionths, strict=True)]


def _guesses(steps: Sequence[Step]) -> list[Usage]:
    tracker = Tracker()
    return [tracker.measure(step, lambda *_: None).usage for step in steps]
