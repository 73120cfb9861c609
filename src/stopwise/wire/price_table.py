"""Reads one model's rates out of genai-prices, whose import and arithmetic are too slow for every step."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from genai_prices.data import providers
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, StartDateConstraint, TieredPrices

from stopwise.wire.rates import DAY_SECONDS, RATE_SECONDS, Price, Schedule, Tiers

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
# What may follow a listed name and still mean that model: a date, a revision or a release stage.
_REVISION = re.compile(
    r"(?:[-@_.:]?(?:\d{8}|\d{4}-\d\d-\d\d|\d\d-\d\d(?:\d\d)?|\d{3,4}|v\d+(?::\d+)?|latest|preview|exp)|\[1m\])*"
)
_ROUTE_NAMES = {"bedrock": "aws", "gemini": "google", "vertex_ai": "google", "models": "google"}


def schedule_of(name: str) -> Schedule:
    """Empty for an unknown model."""
    model = _find(name.strip().lower())
    if model is None:
        return []
    constraints = [each.constraint for each in model.prices] if isinstance(model.prices, list) else []
    dates = {each.start_date for each in constraints if isinstance(each, StartDateConstraint)}
    starts = [datetime(date.year, date.month, date.day, tzinfo=UTC).timestamp() for date in dates]
    return [(start, _day_from(model, start)) for start in sorted({0, *starts}, reverse=True)]


def is_as_installed() -> bool:
    return get_snapshot().providers is providers


def claude_models() -> list[str]:
    return [model.id for model in get_snapshot().find_provider(None, "anthropic", None).models]


def _day_from(model: ModelInfo, start: float) -> list[Tiers]:
    times = (datetime.fromtimestamp(start + seconds, UTC) for seconds in range(0, DAY_SECONDS, RATE_SECONDS))
    day = list(map(model.get_prices, times))
    return list(map(_tiers, day[:1] if all(listed is day[0] for listed in day) else day))


def _tiers(listed: ModelPrice) -> Tiers:
    rates = {ours: rate for ours, theirs in _RATES.items() if (rate := getattr(listed, theirs)) is not None}
    if not rates and vars(listed):  # priced by something other than tokens
        return ()
    starts = {tier.start for rate in rates.values() if isinstance(rate, TieredPrices) for tier in rate.tiers}
    base = {"input": 0.0, "output": 0.0, "per_call": float(_above(listed.requests_kcount or 0, 0)) / 1000}
    return tuple(
        (start, Price(**base | {key: _above(rate, start) for key, rate in rates.items()}))
        for start in sorted({-1, *starts}, reverse=True)
    )


def _above(rate: Any, start: int) -> float:
    if not isinstance(rate, TieredPrices):
        return float(rate)
    return float(next((tier.price for tier in reversed(rate.tiers) if tier.start <= start), rate.base))


def _find(name: str) -> ModelInfo | None:
    for provider, reference in _readings(name):
        with suppress(LookupError):
            _, model = get_snapshot().find_provider_model(reference, None, provider, None)
            if _names_exactly(model.match, reference):
                return model
    return None


def _readings(name: str) -> Iterator[tuple[str | None, str]]:
    """The ways to read a name such as `openai/gpt-4o` or `anthropic:claude-sonnet-4-5`."""
    if routed := re.fullmatch(r"([a-z_-]+)[/:](.+)", name):
        yield _ROUTE_NAMES.get(routed[1], routed[1]), routed[2]
        yield "openrouter", name
    else:
        yield None, name
        if re.match(r"(?:[a-z-]+\.){1,2}[a-z]", name):
            yield "aws", name


def _names_exactly(clause: Any, name: str) -> bool:
    """The table matches by prefix, which would price `some-model-acme` as `some-model`."""
    fields = vars(clause)
    if members := fields.get("or_") or fields.get("and_"):
        return (any if "or_" in fields else all)(_names_exactly(member, name) for member in members)
    if not clause.is_match(name):
        return False
    stem = fields.get("starts_with") or fields.get("contains")
    return stem is None or _REVISION.fullmatch(name.partition(stem.lower())[2]) is not None
