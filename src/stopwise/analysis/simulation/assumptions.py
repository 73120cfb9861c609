"""Everything that the simulator assumes. The defaults describe a research agent that searches and reads."""

import math
from typing import Annotated

from msgspec import Meta, Struct, ValidationError, convert, structs

from stopwise.core.errors import InputError

Tokens = Annotated[int, Meta(ge=0, le=10**8)]
Steps = Annotated[int, Meta(ge=1, le=2000)]
Caps = Annotated[tuple[Steps, ...], Meta(min_length=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=1e6)]
Speed = Annotated[float, Meta(ge=0.001, le=1e12)]
MOST_RUNS = 10**7


def _about(description: str) -> Meta:
    return Meta(description=description)


class Assumptions(Struct, frozen=True, kw_only=True):
    tasks: Annotated[int, Meta(ge=1), _about("tasks to draw")] = 50_000
    seed: Annotated[int, Meta(ge=0), _about("seed of the random draws")] = 0

    system_tokens: Annotated[Tokens, _about("system prompt, sent with every call")] = 900
    schema_tokens: Annotated[Tokens, _about("tool schemas, sent with every call")] = 2100
    output_tokens: Annotated[Tokens, _about("what the model writes at each step")] = 480
    search_tokens: Annotated[Tokens, _about("search results that each step adds")] = 1800
    document_tokens: Annotated[Tokens, _about("documents that each step adds")] = 1400
    closing_call: Annotated[bool, _about("every run pays for one more call, to write the answer")] = True

    input_price: Annotated[Amount, _about("dollars per million input tokens")] = 5.0
    output_price: Annotated[Amount, _about("dollars per million output tokens")] = 25.0
    caching: Annotated[bool, _about("each call reads the previous call's input from the cache")] = False
    cache_read: Annotated[Amount, _about("a cache read's price, as a multiple of the input price")] = 0.1
    cache_write: Annotated[Amount, _about("a cache write's price, as a multiple of the input price")] = 1.25

    unresolvable: Annotated[Share, _about("share of tasks that no run can resolve")] = 0.06
    dries_up: Annotated[tuple[Steps, Steps], _about("steps after which their evidence dries up")] = (3, 6)
    needs: Annotated[
        tuple[tuple[Steps, Steps, Share], ...],
        _about("steps that the other tasks need, in bands, each with its share of them"),
    ] = ((2, 4, 0.55), (5, 8, 0.30), (9, 16, 0.15))
    overrun: Annotated[Amount, _about("mean steps taken past the need")] = 1.5

    caps: Annotated[Caps, _about("step caps to compare")] = (25, 15, 10, 6, 4)
    window: Annotated[Steps, _about("steps without new evidence at which the stagnation stop acts")] = 2
    stagnation_overrun: Annotated[Amount, _about("mean steps past the need under the stagnation stop")] = 0.2
    catches: Annotated[Share, _about("share of unresolvable tasks that it catches")] = 0.9
    wrong_stops: Annotated[Share, _about("share of long tasks that it stops wrongly")] = 0.05
    long_task: Annotated[Steps, _about("steps needed from which a task is long")] = 6
    backstop: Annotated[Steps, _about("the step cap behind the stagnation stop")] = 25

    call_seconds: Annotated[Amount, _about("seconds for each model call, before any token")] = 0.5
    input_speed: Annotated[Speed, _about("input tokens a second")] = 25_000.0
    output_speed: Annotated[Speed, _about("output tokens a second")] = 60.0
    tool_seconds: Annotated[Amount, _about("seconds for each tool call")] = 2.0
    tool_calls: Annotated[Amount, _about("tool calls in each step, one after another")] = 1.0

    retries: Annotated[int, Meta(ge=0, le=100), _about("times that a stopped task is run again")] = 0
    cheap_share: Annotated[Share, _about("share of the calls that go to a cheap model")] = 0.0
    cheap_input_price: Annotated[Amount, _about("its dollars per million input tokens")] = 1.0
    cheap_output_price: Annotated[Amount, _about("its dollars per million output tokens")] = 5.0
    cheap_waste: Annotated[float, Meta(ge=0, le=0.99), _about("share of its steps that get nowhere")] = 0.0

    @classmethod
    def described(cls) -> dict[str, str]:
        return {field.name: field.type.__metadata__[-1].description for field in structs.fields(cls)}

    def checked(self) -> "Assumptions":
        try:
            valid = convert(structs.asdict(self), Assumptions)
        except ValidationError as error:
            cause, _, place = str(error).partition(" - at `$.")
            raise InputError(f"{place.rstrip('`')} cannot be used: {cause}") from None
        if any(low > high for low, high, *_ in (valid.dries_up, *valid.needs)):
            raise InputError("a range of steps must give its lower end first")
        if not math.isclose(total := sum(share for *_, share in valid.needs), 1, abs_tol=1e-6):
            raise InputError(f"the shares in needs must add up to 1, not to {total:g}")
        if valid.tasks * (valid.retries + 1) > MOST_RUNS:
            raise InputError(f"tasks and their retries may come to {MOST_RUNS:,} runs at most")
        return valid
