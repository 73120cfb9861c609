"""A cap that acts only after a step, exactly as it does on logs."""

from typing import Literal

from stopwise.core.rule import Memory, Rule
from stopwise.core.rules.limits import Limit, MaxCost, MaxSteps, MaxTokens
from stopwise.core.signals import Signals

Measure = Literal["steps", "tokens", "cost_usd"]

_LIMITS: dict[Measure, Limit] = {"steps": MaxSteps(1), "tokens": MaxTokens(1), "cost_usd": MaxCost(1)}


class SoftCap(Rule, frozen=True, kw_only=True):
    """Stops once the run has used `limit` steps, tokens or dollars.

    A hard limit also refuses a call that might pass it, so it stops live runs sooner than logs show. This
    does not, and shadow and holdout runs go past it, so its loss can be certified and then watched.
    """

    measure: Measure = "cost_usd"

    forgets = False

    def __post_init__(self) -> None:
        type(_LIMITS[self.measure])(self.limit)  # which refuses a limit that is no amount

    def score(self, signals: Signals, memory: Memory) -> float:
        # Unknown spend raises a TypeError here, which switches a soft rule off and takes no run down.
        return float(getattr(signals, self.measure))

    def explain(self, signals: Signals, memory: Memory, score: float) -> str:
        return f"it reached its cap of {amount(self.limit, self.measure)}"

    def lacks(self, signals: Signals) -> str | None:
        return lacks_measure(signals, self.measure)

    @property
    def grace(self) -> int:
        return 0


def amount(value: float, measure: Measure) -> str:
    return _LIMITS[measure].amount(value)


def lacks_measure(signals: Signals, measure: Measure) -> str | None:
    return _LIMITS[measure].lacks(signals)
