"""Values as exporters write them: under one of several names, and often as text."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

from stopwise.core.errors import InputError
from stopwise.core.step import Usage
from stopwise.wire.messages import parsed
from stopwise.wire.usage import output_with_reasoning

Record = dict[str, Any]

# Far above any call, and it keeps sums within 64 bits.
_MOST = 1e12
_VERDICTS = {
    **dict.fromkeys(("true", "yes", "y", "pass", "passed", "correct", "success", "resolved"), 1.0),
    **dict.fromkeys(("false", "no", "n", "fail", "failed", "incorrect", "failure", "unresolved"), 0.0),
}


def first(record: Mapping[str, Any], *names: str) -> Any:
    for name in names:
        if (value := record.get(name)) is not None and value != "":
            return value
    return None


def text(value: Any) -> str | None:
    """A name or an id, which some write as a number."""
    return str(value) or None if isinstance(value, str | int) else None


def decoded(value: Any) -> Any:
    """The data in JSON text, also where that was encoded twice."""
    if isinstance(value, str) and value.startswith(('"{', '"[')):
        twice = parsed(f"[{value}]")
        value = twice[0] if isinstance(twice, list) else value
    return parsed(value)


def within(value: Any, *path: str) -> Record:
    """The object at this path, or an empty one."""
    value = decoded(value)
    for name in path:
        value = decoded(value.get(name)) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def amount(value: Any) -> float:
    """A count or a cost. One that is missing is 0."""
    try:
        if 0 <= (number := float(value or 0)) <= _MOST:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{str(value)[:40]!r} is not a number of tokens or dollars")


def score(value: Any) -> float | None:
    """A number, or 1 or 0 for a word that says pass or fail."""
    try:
        return number if isfinite(number := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return _VERDICTS.get(str(value).strip().lower())


def usage_of(
    sent: Any,
    output: Any,
    *,
    read: Any = None,
    written: Any = None,
    written_1h: Any = None,
    reasoning: Any = None,
    total: Any = None,
    cached_apart: bool = False,
) -> Usage | None:
    """Writers differ on whether cached and reasoning tokens are inside the main counts.

    The total settles it where there is one. Otherwise `cached_apart` does, and what cannot fit is beside.
    Usage that lacks its input or its output is marked as an estimate.
    """
    partial = (sent is None or output is None) and not total
    sent, output, read, written, written_1h, reasoning, total = (
        round(amount(count)) if count else 0
        for count in (sent, output, read, written, written_1h, reasoning, total)
    )
    cached, beyond = read + written, total - sent - output
    if total and beyond in (0, cached, reasoning, cached + reasoning):
        cached_apart = beyond not in (0, reasoning)
        output += beyond - cached * cached_apart
    else:
        output = output_with_reasoning(output, reasoning)
    if cached_apart or cached > sent:
        sent += cached
    if not sent and not output:
        return Usage(total, estimated=True) if total else None  # an agent's tokens are nearly all input
    return Usage(sent, output, read, written, min(written_1h, written), partial)
