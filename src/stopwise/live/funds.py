"""A run's draw on the money that it shares: budgets, and the limits of the runs above it."""

from collections.abc import Iterable, Mapping
from typing import Protocol


class Source(Protocol):
    """A `Budget`, or a parent run's limits."""

    @property
    def limits(self) -> Mapping[str, float]: ...

    def reserve(self, tokens: int = 0, cost_usd: float = 0.0) -> str | None: ...

    def settle(self, ticket: str | None, tokens: int = 0, cost_usd: float = 0.0) -> dict[str, float]: ...


class Funds:
    """Reserves from all sources or from none. A source that cannot be reached counts as used up."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.tickets: dict[Source, str | None] = dict.fromkeys(sources)
        self.needs_price = any("cost_usd" in source.limits for source in self.tickets)
        self.overshoot: dict[str, float] = {}

    def reserve(self, tokens: int, cost_usd: float) -> str | None:
        """Why the call may not be made, or `None` if it may."""
        self.release()
        refusal = "the budget that it shares has no room for another call"
        for source in self.tickets:
            try:
                self.tickets[source] = source.reserve(tokens, cost_usd)
            except Exception as error:
                refusal = _unreachable(error)
            if self.tickets[source] is None:
                self.release()
                return refusal
        return None

    def release(self) -> None:
        if any(self.tickets.values()):
            self.settle(0, 0.0)

    def settle(self, tokens: int, cost_usd: float) -> str | None:
        """Count a call. Gives the reason why no other may follow, if there is one."""
        refusal = None
        for source, ticket in self.tickets.items():
            self.tickets[source] = None
            try:
                left = source.settle(ticket, tokens, cost_usd)
            except Exception as error:
                refusal = _unreachable(error)
                continue
            for measure, amount in left.items():
                if amount <= 0:
                    refusal = "the budget that it shares is used up"
                if amount < 0 and (tokens or cost_usd):
                    self.overshoot[f"shared_{measure}"] = -amount
        return refusal


def _unreachable(error: Exception) -> str:
    return f"the budget that it shares cannot be reached ({type(error).__name__})"
