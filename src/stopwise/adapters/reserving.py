"""Reserving tokens and dollars for model calls whose size the framework does not tell."""

from stopwise.core.content import tokens_in
from stopwise.core.step import Estimate, Usage
from stopwise.live.run import Run


class Reserving:
    def __init__(self, run: Run) -> None:
        self.run, self._longest_reply = run, 0

    def estimate(self, prompt: str, model: str | None, max_output: int | None, *, first: bool) -> Estimate:
        """A model with no output limit is taken to write as much as it has at most so far."""
        # A deployment's or a fallback chain's name has no price, but the model that then answers may.
        priced = model is not None and self.run.prices.price(model, 1) is not None
        history = 0 if first else self.run.progress.tracker.context_tokens
        return Estimate(
            input_tokens=history + tokens_in(len(prompt)),
            max_output_tokens=max_output or self._longest_reply,
            model=model if priced else None,
        )

    def replied(self, usage: Usage, model: str | None, *, tools_follow: bool) -> None:
        """A step is charged once its tools have run. Until then, sub-agents must not spend the same money."""
        self._longest_reply = max(self._longest_reply, usage.output_tokens)
        if tools_follow:
            tokens, dollars = self.run.progress.reserved or (0, None)
            cost = None if model is None else self.run.prices.cost(model, usage)
            if usage.tokens > tokens or (cost or 0) > (dollars or 0):
                self.hold(usage, model)

    def hold(self, usage: Usage, model: str | None) -> None:
        cost = None if model is None else self.run.prices.cost(model, usage)
        self.run.before_call(Estimate(input_tokens=usage.tokens, model=model, cost_usd=cost))
