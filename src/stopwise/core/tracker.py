"""Turns steps into signals, one at a time."""

from collections.abc import Callable

from msgspec import Struct, field

from stopwise.core.content import as_bytes, tokens_in
from stopwise.core.context import Context
from stopwise.core.signals import CallSignals, Signals, Spend
from stopwise.core.step import Step, Usage

Pricer = Callable[[str, Usage, float | None], float | None]
"""From a model, its usage and the Unix time of the call to dollars, or to `None` if the price is unknown."""


def add_dollars(total: float | None, more: float | None) -> float | None:
    # Rounded, so that eight calls at $0.10 reach a limit of $0.80. `round(x, 10)` is four times slower.
    return None if total is None or more is None else round((total + more) * 1e10) / 1e10


class Tracker(Struct, kw_only=True):
    """The running totals and the context of one run. It is plain data, so it can be stored between steps."""

    steps: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost_usd: float | None = 0.0
    estimated: bool = False
    errors: int = 0
    prefix_tokens: int = 0
    context_tokens: int = 0
    tool_output_tokens: int = 0
    context: Context = field(default_factory=Context)

    @classmethod
    def after(cls, spent: Spend) -> "Tracker":
        """A tracker for a run that resumes with this much spent."""
        return cls(
            steps=spent.steps,
            tool_calls=spent.tool_calls,
            tokens=spent.tokens,
            cost_usd=spent.cost_usd,
            estimated=spent.estimated,
            context_tokens=spent.tokens // max(spent.steps, 1),
        )

    def spend(self, seconds: float | None) -> Spend:
        return Spend(
            steps=self.steps,
            tool_calls=self.tool_calls,
            tokens=self.tokens,
            cost_usd=self.cost_usd,
            seconds=seconds,
            estimated=self.estimated,
        )

    def charge(self, tokens: int, cost_usd: float | None, estimated: bool = False) -> None:
        """Count a model call, this run's own or a sub-agent's."""
        self.tokens += tokens
        self.cost_usd = add_dollars(self.cost_usd, cost_usd)
        self.estimated |= estimated

    def measure(
        self, step: Step, price: Pricer, *, seconds: float | None = None, keep_text: bool = False
    ) -> Signals:
        """The signals after this step. `seconds` is the time since the run began."""
        if step.after_compaction or self.context.overfull:
            self.context = Context()
        context = self.context
        self.steps += 1

        calls: list[CallSignals] = []
        chunks = new_chunks = result_tokens = argument_tokens = 0
        for call in step.calls:
            if call.ran:
                self.tool_calls += 1
                seen = context.add_call(call, self.tool_calls)
                calls.append(seen)
                chunks += seen.chunks
                new_chunks += seen.new_chunks
                result_tokens += seen.result_tokens
                argument_tokens += seen.argument_tokens
                self.errors += seen.error

        text, text_tokens, first_text = b"", 0, self.steps
        if step.text or not step.calls:
            text = as_bytes(step.text)
            text_tokens, first_text = tokens_in(len(text)), context.add_text(text, self.steps)
        usage = step.usage or self._estimate(step, text_tokens + argument_tokens)
        cost = step.cost_usd
        if cost is None and step.model is not None:
            cost = price(step.model, usage, step.ended_at)
        self.charge(usage.input_tokens + usage.output_tokens, cost, usage.estimated)

        if not 0 < self.prefix_tokens <= usage.input_tokens:
            self.prefix_tokens = usage.input_tokens
        tool_output = min(self.tool_output_tokens, usage.input_tokens - self.prefix_tokens)
        self.tool_output_tokens = result_tokens
        self.context_tokens = usage.input_tokens + usage.output_tokens + result_tokens
        return Signals(
            steps=self.steps,
            tool_calls=self.tool_calls,
            tokens=self.tokens,
            cost_usd=self.cost_usd,
            seconds=seconds,
            estimated=self.estimated,
            usage=usage,
            model=step.model,
            step_cost_usd=cost,
            ended_at=step.ended_at,
            prefix_tokens=self.prefix_tokens,
            tool_output_tokens=tool_output,
            text_tokens=text_tokens,
            calls=tuple(calls),
            errors=self.errors,
            novelty=new_chunks / chunks if chunks else None,
            same_text_as=None if first_text == self.steps else first_text,
            text_novelty=None if step.calls else context.text_novelty(text),
            claim=step.claim,
            after_human=step.after_human,
            after_compaction=step.after_compaction,
            content=step if keep_text else None,
        )

    def _estimate(self, step: Step, output_tokens: int) -> Usage:
        """Usage for a call that reported none, on the assumption that it re-sent the whole history."""
        history = self.prefix_tokens if step.after_compaction else self.context_tokens
        sent = history + tokens_in(len(step.prompt))
        return Usage(max(sent, 1), max(output_tokens, 1), estimated=True)
