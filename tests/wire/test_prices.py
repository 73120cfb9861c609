from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from stopwise import Price, StopwiseError, Usage
from stopwise.wire.prices import Prices

WHEN = datetime(2026, 3, 1, 12, tzinfo=UTC)
USAGES = [Usage(1000, 200), Usage(17_903, 50, 17_817), Usage(400_000, 900, 100_000, 50_000, 20_000)]


def test_costs_equal_the_price_librarys_own():
    compared = 0
    for provider in providers:
        for model in provider.models if provider.id in ("anthropic", "openai", "google", "deepseek") else ():
            for usage in USAGES:
                ours = Prices().cost(f"{provider.id}/{model.id}", usage, WHEN.timestamp())
                if ours is None or not model.is_match(model.id):
                    continue
                counts = {
                    name: getattr(usage, name) for name in usage.__struct_fields__ if name != "estimated"
                }
                theirs = model.calc_price(
                    genai_prices.Usage(**counts), provider, genai_request_timestamp=WHEN
                )
                assert ours == pytest.approx(float(theirs.total_price)), model.id
                compared += 1
    assert compared > 300


def test_cache_writes_cost_by_their_life():
    def cost(*counts):
        return Prices().cost("claude-haiku-4-5-20251001", Usage(*counts))

    assert cost(1000, 0, 0, 1000) == pytest.approx(1.25 * cost(1000, 0))
    assert cost(1000, 0, 0, 1000, 1000) == pytest.approx(2 * cost(1000, 0))


@pytest.mark.parametrize("name", ["openai/gpt-4o", "openai:gpt-4o", "GPT-4o", "gpt-4o-2024-08-06"])
def test_a_name_may_carry_its_provider_or_date(name):
    assert Prices().price(name).input == 2.5


@pytest.mark.parametrize(
    "name", ["acme-1", "gpt-4o-acme", "claude-sonnet-4-5-acme", "acme/gpt-4o", "", "ollama/llama3"]
)
def test_no_price_is_guessed_from_a_similar_name(name):
    assert Prices().price(name) is None


def test_own_prices_win():
    prices = Prices({"gpt-4o": Price(1, 2), "acme-1": {"input": 3, "output": 0, "cache_read": 1}})
    assert prices.cost("gpt-4o", Usage(10**6, 10**6)) == 3
    assert prices.cost("acme-1", Usage(2 * 10**6, 5, 10**6)) == 4
    with pytest.raises(StopwiseError, match="inptu"):
        Prices({"acme-1": {"inptu": 3, "output": 1}})
