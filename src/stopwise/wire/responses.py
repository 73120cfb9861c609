"""From a provider's response to a step."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct, ValidationError, convert, structs

from stopwise.core.errors import InputError
from stopwise.core.step import Step
from stopwise.wire.messages import Block, Message, Result, answered, result_of
from stopwise.wire.usage import AnyUsage

UNFINISHED = frozenset(
    {
        *("length", "content_filter", "error"),  # OpenAI chat
        *("incomplete", "failed", "cancelled", "in_progress", "queued"),  # OpenAI Responses
        *("max_tokens", "pause_turn", "refusal", "model_context_window_exceeded", "tool_use"),  # Anthropic
    }
)
"""The ways for a reply to end that do not mean that the model is done."""


class _Choice(Struct):
    message: Message
    finish_reason: str | None = None


class Response(Struct):
    """A chat completion has `choices`, a Responses response `output`, and an Anthropic message `content`."""

    id: str | None = None
    model: str | None = None
    usage: AnyUsage | None = None
    choices: list[_Choice] | None = None
    output: list[Message] | None = None
    content: list[Block | str] | None = None
    status: str | int | None = None
    stop_reason: str | None = None
    created: float | str | None = None
    created_at: float | str | None = None

    def messages(self) -> list[Message] | None:
        """What the model said, or `None` if this is no response."""
        if self.choices is not None:
            return [choice.message for choice in self.choices[:1]]
        return self.output if self.content is None else [Message("assistant", content=self.content)]

    def step(self, said: Sequence[Message] | None = None) -> Step:
        """The step before its tools have run. `said` stands in for the response's own messages."""
        said = (self.messages() or []) if said is None else said
        calls = [call for message in said for call in message.calls()]
        ending = self.choices[0].finish_reason if self.choices else self.stop_reason or self.status
        return Step(
            text="\n".join(filter(None, [message.text() for message in said])),
            calls=calls,
            usage=self.usage.usage() if self.usage else None,
            model=self.model or None,
            cost_usd=self.usage.cost_usd if self.usage else None,
            claim=bool(said) and not calls and ending not in UNFINISHED,
        )


def step_from(response: object, tool_results: Mapping[str, Any] | Iterable[object] = ()) -> Step:
    """The step for an OpenAI chat, OpenAI Responses or Anthropic response, as an SDK object or a dict.

    `tool_results` is a mapping from call id to result, or what you send back to the provider: `tool`
    messages, `function_call_output` items, or `tool_result` blocks, bare or in their `user` message.
    """
    try:
        reply = convert(response, Response, strict=False, from_attributes=True)
        results = _results(tool_results)
    except ValidationError as error:
        raise InputError(f"the response or its tool results cannot be read: {error}") from None
    if reply.messages() is None:
        raise InputError(
            f"this {type(response).__name__} has no choices, output or content, so it is not a response; "
            "from a stream, pass the final response"
        )
    step = reply.step()
    asked = {call.id for call in step.calls}
    if strays := [result.call_id for result in results if result.call_id not in {None, *asked}]:
        raise InputError(f"the response has no tool call with the id {strays[0]!r}, which a result names")
    return structs.replace(step, calls=answered(step.calls, results))


def _results(given: Mapping[str, Any] | Iterable[object]) -> list[Result]:
    if isinstance(given, Mapping):
        if "role" not in given and "type" not in given:
            return [
                Result(call_id, f"{type(value).__name__}: {value}", True)
                if isinstance(value, BaseException)
                else Result(call_id, result_of(value))
                for call_id, value in given.items()
            ]
        given = [given]
    results = []
    for item in given:
        if isinstance(item, str | bytes):
            raise InputError("a tool result must name its call: pass {call_id: result} or result messages")
        if convert(item, _Typed, from_attributes=True).type == "tool_result":
            item = {"role": "user", "content": [item]}
        results += convert(item, Message, from_attributes=True).results()
    return results


class _Typed(Struct):
    type: str | None = None
