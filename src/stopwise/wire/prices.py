"""Dollars for tokens. Rates come from the user or from genai-prices, which is loaded on first need."""

import time
from collections.abc import Mapping

from msgspec import ValidationError, convert

from stopwise.core.errors import InputError
from stopwise.core.step import Estimate, Usage
from stopwise.wire.rates import Price, Schedule, tiers_at

OwnPrices = Mapping[str, Price | Mapping[str, float]]


class Prices:
    """The user's own prices by exact model name, and the price table for the rest."""

    def __init__(self, own: OwnPrices | None = None) -> None:
        self.own: dict[str, Price] = {}
        self._schedules: dict[str, Schedule] = {}
        for model, price in (own or {}).items():
            try:
                self.own[model] = price if isinstance(price, Price) else convert(price, Price)
            except ValidationError as error:
                raise InputError(f"the price of {model!r} cannot be used: {error}") from None

    def schedule(self, model: str) -> Schedule:
        if model in self.own:
            return [(0, [((-1, self.own[model]),)])]
        from stopwise.wire.price_cache import schedule_of

        return schedule_of(model)

    def price(self, model: str, input_tokens: int = 0, when: float | None = None) -> Price | None:
        """The rates for a call of this size at this Unix time, or now."""
        if (schedule := self._schedules.get(model)) is None:
            schedule = self._schedules[model] = self.schedule(model)
        for above, price in tiers_at(schedule, time.time() if when is None else when):
            if input_tokens > above:
                return price
        return None

    def cost(self, model: str, usage: Usage, when: float | None = None) -> float | None:
        price = self.price(model, usage.input_tokens, when)
        return None if price is None else price.cost(usage)

    def most(self, estimate: Estimate, model: str | None = None) -> float | None:
        """The most that a call may cost: nothing read from the cache, and all written there for an hour."""
        model = estimate.model or model
        if estimate.cost_usd is not None or model is None:
            return estimate.cost_usd
        price = self.price(model, estimate.input_tokens)
        if price is None:
            return None
        written = estimate.input_tokens if (price.cache_write or 0) > price.input else 0
        return price.cost(Usage(estimate.input_tokens, estimate.max_output_tokens, 0, written, written))
