"""What one token of each kind cost at each step."""

import numpy as np

from stopwise.analysis.headline import Column
from stopwise.analysis.ledger import Ledger
from stopwise.core.step import Usage
from stopwise.wire.prices import Prices

# One token of fresh input, of a cache read, of a write, of a one-hour write, and of output.
_ONE_OF_EACH = (Usage(1), Usage(1, 0, 1), Usage(1, 0, 0, 1), Usage(1, 0, 0, 1, 1), Usage(0, 1))


class Rates:
    """A model's list prices give the proportions, and are scaled to add up to what each step cost.

    A logged cost, a discount or a long-context rate thus carries through. Where there are no list prices,
    all tokens of a step count alike.
    """

    def __init__(self, ledger: Ledger, prices: Prices) -> None:
        self._model = ledger.models.numbers
        self._table = np.ones((len(_ONE_OF_EACH), len(ledger.models.distinct)))
        listed = np.zeros(len(ledger.models.distinct), bool)
        _, firsts = np.unique(self._model, return_index=True)
        for number, row in enumerate(firsts.tolist() if ledger.unit == "usd" else ()):
            step = ledger.steps[row]
            if step.model and (price := prices.price(step.model, step.usage.input_tokens, step.ended_at)):
                self._table[:, number] = [price.cost(usage) - price.per_call for usage in _ONE_OF_EACH]
                listed[number] = True
        self.listed: Column = listed[self._model]

        read, written = ledger["usage.cache_read_tokens"], ledger["usage.cache_write_tokens"]
        for_an_hour = ledger.column("usage.cache_write_1h_tokens")
        fresh, reading, writing, writing_1h, output = self._table
        uncached = np.maximum(ledger["usage.input_tokens"] - read - written, 0) * fresh[self._model]
        uncached += (written - for_an_hour) * writing[self._model] + for_an_hour * writing_1h[self._model]
        whole = uncached + read * reading[self._model] + ledger["usage.output_tokens"] * output[self._model]
        self._scale = divide(ledger.spend, whole)
        self.uncached: Column = divide(uncached * self._scale, ledger["usage.input_tokens"] - read)
        """What the step paid for a token that it did not read from the cache, writes included."""

    @property
    def fresh(self) -> Column:
        return self._rate(0)

    @property
    def read(self) -> Column:
        return self._rate(1)

    @property
    def write(self) -> Column:
        return self._rate(2)

    def _rate(self, kind: int) -> Column:
        rate: Column = self._table[kind][self._model] * self._scale
        return rate


def divide(part: Column, whole: Column) -> Column:
    quotient: Column = np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
    return quotient
