"""Dollars for tokens. Rates come from the user or from genai-prices, which is loaded on first need."""

import time
from collections.abc import Mapping

from msgspec import Struct, ValidationError, convert

from stopwise.core.errors import InputError
from stopwise.core.step import Estimate, Usage

# Some prices change with the hour of the day, always on a half hour.
RATE_SECONDS = 1800


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. Cached input costs the same as other input unless it has its own rate."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    per_call: float = 0.0
    """Dollars for each call, whatever its size."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if (rate := getattr(self, name)) is not None and not 0 <= rate < float("inf"):
                raise InputError(f"the {name} price must be a number from 0 up, not {rate}")

    def cost(self, usage: Usage) -> float:
        """The counts may also be arrays."""
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        write_1h = write if self.cache_write_1h is None else self.cache_write_1h
        fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        per_million = (
            fresh * (fresh > 0) * self.input
            + usage.cache_read_tokens * read
            + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * write
            + usage.cache_write_1h_tokens * write_1h
            + usage.output_tokens * self.output
        )
        return per_million / 1e6 + self.per_call


Tiers = tuple[tuple[int, Price], ...]
"""Prices by the input size above which each holds, largest first. Empty for an unknown model."""
OwnPrices = Mapping[str, Price | Mapping[str, float]]


class Prices:
    """The user's own prices by exact model name, and the price table for the rest."""

    def __init__(self, own: OwnPrices | None = None) -> None:
        self.own: dict[str, Price] = {}
        for model, price in (own or {}).items():
            try:
                self.own[model] = price if isinstance(price, Price) else convert(price, Price)
            except ValidationError as error:
                raise InputError(f"the price of {model!r} cannot be used: {error}") from None

    def tiers(self, model: str, when: float | None = None) -> Tiers:
        """The rates at this Unix time, or now."""
        if model in self.own:
            return ((-1, self.own[model]),)
        key = model, int(time.time() if when is None else when) // RATE_SECONDS
        tiers = LOOKED_UP.get(key)
        if tiers is None:
            from stopwise.wire.price_table import tiers_of

            tiers = LOOKED_UP[key] = tiers_of(model, key[1] * RATE_SECONDS)
        return tiers

    def price(self, model: str, input_tokens: int = 0, when: float | None = None) -> Price | None:
        for above, price in self.tiers(model, when):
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


LOOKED_UP: dict[tuple[str, int], Tiers] = {}
"""By model and half hour. A short-lived process can fill it from its own store, and skip the import."""
