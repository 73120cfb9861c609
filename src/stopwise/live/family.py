"""What a run lends to its sub-agents: its own dollar and token limits, as a budget."""

import threading
from collections.abc import Callable
from typing import TypeVar

from stopwise.core.policy import PolicyData
from stopwise.live.budget import Budget, Ledger
from stopwise.live.progress import Progress

T = TypeVar("T")


class OwnLimits(Budget):
    """Holds only reservations. What is spent stands in the run's totals, to which sub-agents add first."""

    def __init__(self, policy: PolicyData, progress: Progress, lock: threading.RLock) -> None:
        self.ledger, self._policy, self._progress, self._run_lock = Ledger(), policy, progress, lock
        self.refresh()

    def refresh(self) -> None:
        """Take up a grant."""
        shared = [limit for limit in self._policy.limits if limit.measure in ("tokens", "cost_usd")]
        loosest_first = sorted(shared, key=lambda limit: -limit.limit)
        self.limits = {
            limit.measure: self._progress.engine.allowance.ceiling(limit) for limit in loosest_first
        }

    def settle(self, ticket: str | None, tokens: int = 0, cost_usd: float = 0.0) -> dict[str, float]:
        return super().settle(ticket)

    def _change(self, change: Callable[[Ledger], T]) -> T:
        with self._run_lock:
            spent = self._progress.tracker
            self.ledger.tokens, self.ledger.cost_usd = spent.tokens, spent.cost_usd or 0.0
            return change(self.ledger)
