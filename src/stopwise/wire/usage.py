"""Token counts as providers report them."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct, convert

from stopwise.core.step import Usage

# The upper bound is far above any call, and keeps sums within 64 bits.
Count = Annotated[int, Meta(ge=0, le=10**12)] | None
Dollars = Annotated[float, Meta(ge=0, le=1e9)] | None


def reported(
    sent: int | None,
    output: int | None,
    *,
    read: int = 0,
    written: int = 0,
    written_1h: int = 0,
    reasoning: int = 0,
    total: int = 0,
    cached_apart: bool = False,
) -> Usage | None:
    """Writers differ on whether cached and reasoning tokens are inside the main counts.

    The total settles it where there is one. Otherwise `cached_apart` does, and what cannot fit is beside.
    No call has an empty input, so 0, which some proxies send, means unknown.
    """
    # Where nothing but the total is known, it is taken for input, as an agent's tokens nearly all are.
    estimated = not (sent or output) if total else sent is None or output is None
    output = output or 0
    sent = sent or max(total - output, 0)
    cached, rest = read + written, total - sent - output
    explained = total and rest in (0, cached, reasoning, cached + reasoning)
    if explained:
        cached_apart = rest not in (0, reasoning)
    beside = cached if cached_apart or cached > sent else 0
    if explained or (total and not output):
        output += max(rest - beside, 0)
    elif reasoning > output:
        output += reasoning
    sent += beside
    return Usage(sent, output, read, written, min(written_1h, written), estimated) if sent else None


def cost_beside(record: Mapping[str, object]) -> float | None:
    """The dollars that a program wrote next to a call or a conversation. 0 stands for an unknown price."""
    costs = (record.get(name) for name in ("cost_usd", "total_cost_usd", "response_cost"))
    cost: float | None = convert(next(filter(None, costs), None), Dollars, strict=False)
    return cost


class _Details(Struct, gc=False):
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    reasoning_tokens: Count = None


class _CacheCreation(Struct, gc=False):
    ephemeral_1h_input_tokens: Count = None


_NO_DETAILS = _Details()


class AnthropicUsage(Struct, gc=False):
    """Its input count leaves out what was read from the cache or written to it."""

    input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation: _CacheCreation | None = None
    output_tokens: Count = None

    def usage(self) -> Usage | None:
        read, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        hour = self.cache_creation.ephemeral_1h_input_tokens or 0 if self.cache_creation else 0
        sent, output = (self.input_tokens or 0) + read + written, self.output_tokens
        # These counts need no settling, and this runs for every call in a Claude Code log.
        hour = hour if hour < written else written
        return Usage(sent, output or 0, read, written, hour, output is None) if sent else None


class AnyUsage(AnthropicUsage, gc=False):
    """The `usage` of any of the three APIs. Gateways mix their fields, so one shape holds them all."""

    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    reasoning_tokens: Count = None
    thinking_tokens: Count = None
    prompt_cache_hit_tokens: Count = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None
    cost: Dollars | dict[str, object] = None

    @property
    def cost_usd(self) -> float | None:
        """What a gateway says that it charged. It says 0 where the user's own key paid."""
        return None if isinstance(self.cost, dict) else self.cost or None

    def usage(self) -> Usage | None:
        cached_apart = self.cache_read_input_tokens or self.cache_creation_input_tokens
        if cached_apart and self.prompt_tokens is None and self.input_tokens_details is None:
            return super().usage()
        sent = self.prompt_tokens or self.input_tokens or 0
        cache = self.prompt_tokens_details or self.input_tokens_details or _NO_DETAILS
        thought = self.completion_tokens_details or self.output_tokens_details or _NO_DETAILS
        output = self.output_tokens if self.completion_tokens is None else self.completion_tokens
        reasoning = thought.reasoning_tokens or self.reasoning_tokens or self.thinking_tokens or 0
        read = cache.cached_tokens or self.cache_read_input_tokens or self.prompt_cache_hit_tokens or 0
        written = cache.cache_write_tokens or self.cache_creation_input_tokens or 0
        hour = self.cache_creation.ephemeral_1h_input_tokens or 0 if self.cache_creation else 0
        total = self.total_tokens or 0
        rest = total - sent - (output or 0)
        if sent and rest > 0 and not cached_apart and rest - read - written not in (0, reasoning):
            reasoning = rest  # Gemini's thinking shows only in the total
        return reported(
            sent, output, read=read, written=written, written_1h=hour, reasoning=reasoning, total=total
        )
