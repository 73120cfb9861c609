"""A step that is still under way: the model has replied, and its tools' results are coming in."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from stopwise.adapters.media import at_token_size
from stopwise.core.content import as_bytes
from stopwise.core.decision import CONTINUE, Decision
from stopwise.core.step import Step, ToolCall, Usage


class Turn:
    def __init__(
        self, text: str, calls: Sequence[ToolCall], usage: Usage | None, model: str | None, leave: Decision
    ) -> None:
        self.text, self.usage, self.model = text, usage, model
        self.allowed, self.held = (calls, []) if leave is CONTINUE else leave.split(calls)
        self.results: dict[str | None, tuple[Any, bool | None]] = {}

    def as_step(self, prompt: str, answer: Any, claim: bool) -> Step:
        calls = [
            ToolCall(call.name, call.arguments, *self.results.get(call.id, ()), id=call.id)  # type: ignore[misc]
            for call in self.allowed
        ]
        # A typed answer comes with no text, and different ones must not look like one reply repeated.
        text = self.text or as_text(answer)
        return Step(
            text=text,
            calls=[*calls, *self.held],
            usage=self.usage,
            model=self.model,
            claim=claim,
            prompt=prompt,
        )


def as_measured(step: Step) -> Step:
    """Verifiers get a step's media whole, and the engine gets what they cost."""
    if all(isinstance(call.result, str) for call in step.calls):
        return step
    return replace(step, calls=[replace(call, result=at_token_size(call.result)) for call in step.calls])


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_bytes(value).decode(errors="replace")
