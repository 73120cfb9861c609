"""What the prompt cache saved, and where input that was sent a step earlier was paid for in full again."""

import numpy as np
from msgspec import Struct

from stopwise.analysis.auditing.rates import Rates
from stopwise.analysis.headline import Column
from stopwise.analysis.ledger import Ledger, before

# Providers cache no less than this, and in blocks, so a smaller shortfall is not a miss.
LEAST_CACHED_TOKENS = 1024
# The shortest life that the main providers give a cache entry.
CACHE_SECONDS = 300


class Miss(Struct, frozen=True, kw_only=True):
    cause: str
    """`never_cached`, `model_changed`, `pause`, `broken` (less was read than a step before) or `behind`."""
    steps: int
    tokens: int
    cost_usd: float | None
    """An estimate of what reading them from the cache would have saved."""


class Caching(Struct, frozen=True, kw_only=True):
    saved_usd: float | None
    """Against the same calls with no cache, less the premium on writes. It can be below 0."""
    misses: list[Miss]


def caching(ledger: Ledger, rates: Rates) -> Caching | None:
    """`None` where no call reported its usage, since nothing is then known of the cache."""
    measured = ledger.column("usage.estimated") == 0
    if not measured.any():
        return None
    sent, read = ledger["usage.input_tokens"], ledger["usage.cache_read_tokens"]
    saved = read * (rates.fresh - rates.read) - (sent - read) * (rates.uncached - rates.fresh)
    touched = read + ledger["usage.cache_write_tokens"] > 0

    # Where the history is rewritten, it is unknown how much of the input stayed the same.
    missed = before(sent) - read
    extends = ledger.appends & ~ledger.fresh & (sent >= before(sent))
    misses = extends & measured & before(measured) & (missed >= LEAST_CACHED_TOKENS)
    never = (np.bincount(ledger.agent, touched) == 0)[ledger.agent]
    loss = missed * (rates.uncached - rates.read)
    # To start caching is to start paying the premium on what each step adds.
    premium = np.where(never, (sent - np.where(misses, missed, 0)) * (rates.write - rates.fresh), 0)

    def dollars(amounts: Column, rows: Column) -> float | None:
        return float(amounts[rows].sum()) if ledger.unit == "usd" and rates.listed[rows].all() else None

    found = []
    for cause, holds in {
        "never_cached": never,
        "model_changed": ledger.models.numbers != before(ledger.models.numbers),
        "pause": ledger["ended_at"] - before(ledger["ended_at"]) > CACHE_SECONDS,
        "broken": read <= before(read) - LEAST_CACHED_TOKENS,
        "behind": misses,
    }.items():
        rows, misses = misses & holds, misses & ~holds
        if rows.any():
            cost = dollars(loss, rows)
            if cost is not None and cause == "never_cached":
                cost = max(cost - float(premium[np.isin(ledger.agent, ledger.agent[rows])].sum()), 0)
            found.append(
                Miss(cause=cause, steps=int(rows.sum()), tokens=int(missed[rows].sum()), cost_usd=cost)
            )
    return Caching(saved_usd=dollars(saved, touched), misses=sorted(found, key=lambda miss: -miss.tokens))
