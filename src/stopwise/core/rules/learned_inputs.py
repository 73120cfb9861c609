"""What the learned rule reads from a step. Fitting and live runs both use this, and it sees no later step."""

from math import log, log1p
from typing import Any

from stopwise.core.content import as_bytes
from stopwise.core.rule import Memory
from stopwise.core.rules.soft_cap import Measure
from stopwise.core.signals import Signals

LEVELS = ("steps", "spend", "step_spend", "context_size", "prompt_size")
TRAITS = (
    "output_size",
    "text_size",
    "argument_size",
    "result_size",
    "errors",
    "repeated_calls",
    "repeated_results",
    "empty_results",
    "searches",
    "stale_results",
    "steps_without_calls",
    "human_turns",
    "claims",
)
FIGURES = (*LEVELS, *(f"{trait}.{span}" for span in ("now", "lately", "overall") for trait in TRAITS))
LATELY = 0.3
"""The newest step's part in a `lately` figure."""

FADING = (0.5, 0.27, 0.15, 0.08)
"""What the terms of the newest step count for, and those of the steps before it."""
TOOLS = "tools"
"""The one kind of term that is in a recording with no text."""
# Words are taken from this many characters at each end of a text, which bounds the time that a step takes.
OWN_TEXT_END = 400
TOOL_TEXT_END = 120
MOST_CALLS_READ = 3

_LOWER_CASE_WORDS = bytes(
    byte if byte > 127 else ord(chr(byte).lower() if chr(byte).isalnum() else " ") for byte in range(256)
)


def log_spend(amount: float, measure: Measure) -> float:
    """Dollars are counted in millionths, about the price of a token, so that spending nothing gives 0."""
    return log1p(max(amount, 0) * (1e6 if measure == "cost_usd" else 1))


def figures(signals: Signals, memory: Memory, measure: Measure) -> list[float]:
    """The values of `FIGURES` after this step. Sizes are logarithms."""
    calls, usage = signals.calls, signals.usage
    arguments = results = 0
    error = repeat = same_result = empty = search = False
    for call in calls:
        arguments += call.argument_tokens
        results += call.result_tokens
        error |= call.error
        repeat |= call.repeat
        same_result |= call.result <= signals.tool_calls - len(calls)
        empty |= call.empty
        search |= call.search
    sizes = map(log1p, (usage.output_tokens, signals.text_tokens, arguments, results))
    stale = 0 if signals.novelty is None else 1 - signals.novelty
    now = [
        *sizes,
        error,
        repeat,
        same_result,
        empty,
        search,
        stale,
        not calls,
        signals.after_human,
        signals.claim,
    ]

    spent = getattr(signals, measure)
    count, spent_before, lately, overall = memory.get("figures") or (0, 0, now, now)
    count += 1
    lately = [old + (new - old) * LATELY for old, new in zip(lately, now, strict=True)]
    overall = [old + (new - old) / count for old, new in zip(overall, now, strict=True)]
    memory["figures"] = [count, spent, lately, overall]
    return [
        log(signals.steps),
        log_spend(spent, measure),
        log_spend(spent - spent_before, measure),
        log1p(usage.input_tokens),
        log1p(signals.prefix_tokens),
        *now,
        *lately,
        *overall,
    ]


def terms(signals: Signals, with_words: bool) -> dict[str, set[str]]:
    """The tools called and, by where they stand, the distinct words that the agent wrote."""
    found = {TOOLS: {call.tool for call in signals.calls}}
    if with_words and (step := signals.content) is not None:
        calls = step.calls[:MOST_CALLS_READ]
        found["reply_words"] = _words([step.text], OWN_TEXT_END)
        found["argument_words"] = _words([call.arguments for call in calls], TOOL_TEXT_END)
    return found


def share_of_each(found: set[str]) -> float:
    """What one term counts for, so that a long text weighs no more than a short one."""
    return float(max(len(found), 1) ** -0.5)


def _words(values: list[Any], end: int) -> set[str]:
    ends = []
    for value in values:
        text = value if isinstance(value, str) else as_bytes(value)
        ends += [text[:end], text[-end:]] if len(text) > 2 * end else [text]
    return set(b" ".join(map(as_bytes, ends)).translate(_LOWER_CASE_WORDS).decode(errors="ignore").split())
