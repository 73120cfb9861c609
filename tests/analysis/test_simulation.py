import pytest

from stopwise.analysis import simulate
from stopwise.core.errors import InputError


def near(figure):
    return pytest.approx(figure, rel=0.03)


@pytest.fixture(scope="module")
def result():
    return simulate()


@pytest.mark.parametrize(
    ("policy", "rate", "cost"),
    [
        ("cap-25", 0.940, 1.303),
        ("cap-15", 0.923, 1.022),
        ("cap-10", 0.834, 0.861),
        ("cap-6", 0.658, 0.693),
        ("cap-4", 0.517, 0.571),
        ("stagnation", 0.922, 0.728),
    ],
)
def test_reference_figures(result, policy, rate, cost):
    found = result.policies[policy]
    assert (found.resolution_rate, found.cost_per_resolved_usd) == near((rate, cost))


def test_reference_steps_split_and_time(result):
    assert (result.profile[0].spend, result.profile[11].spend) == near((0.027, 0.229))
    fifth = result.profile[4]
    assert 4 * fifth.tool_output_tokens / (
        fifth.prefix_tokens + fifth.history_tokens + fifth.tool_output_tokens
    ) == near(0.72)
    base, watched = result.policies["cap-25"], result.policies["stagnation"]
    assert (base.split.unresolved, base.split.overrun, base.split.needed) == near((0.326, 0.200, 0.474))
    assert 1 - watched.task_seconds.p50 / base.task_seconds.p50 == near(0.15)
    assert min(result.caps, key=lambda cap: cap.cost_per_resolved_usd or 9).max_steps == 4


@pytest.mark.parametrize(
    ("changes", "costs"),
    [
        ({"caching": True}, {"cap-25": 0.434, "stagnation": 0.303}),
        ({"closing_call": False}, {"cap-25": 1.12, "cap-15": 0.85, "stagnation": 0.58}),
    ],
)
def test_reference_variants(changes, costs):
    policies = simulate(**changes).policies
    assert {name: policies[name].cost_per_resolved_usd for name in costs} == near(costs)


CERTAIN = {
    "tasks": 10,
    "unresolvable": 0,
    "needs": [(3, 3, 1)],
    "overrun": 0,
    "closing_call": False,
    "caps": [5, 2],
}
THREE_STEPS = (3000 + 6680 + 10_360) * 5e-6 + 3 * 480 * 25e-6


def test_a_world_without_luck_can_be_worked_out_by_hand():
    enough, short, _ = simulate(**CERTAIN).policies.values()
    assert (enough.resolution_rate, enough.cost_per_resolved_usd) == (1, pytest.approx(THREE_STEPS))
    assert enough.task_seconds.p50 == pytest.approx(3 * (0.5 + 8 + 2) + 20_040 / 25_000)
    assert (short.resolution_rate, short.cost_per_resolved_usd, short.lost_share) == (0, None, 1)


def test_only_stopped_tasks_are_retried_and_every_try_is_paid_for():
    once, retried = simulate(**CERTAIN).policies, simulate(**CERTAIN, retries=2).policies
    assert retried["cap-5"].cost_usd == once["cap-5"].cost_usd
    assert (retried["cap-2"].runs, retried["cap-2"].p99_cost_usd) == (
        30,
        pytest.approx(3 * once["cap-2"].p99_cost_usd),
    )


def test_retries_win_back_wrong_stops(result):
    retried = simulate(retries=2).policies["stagnation"]
    assert retried.resolution_rate == pytest.approx(result.policies["cap-25"].resolution_rate, abs=0.003)


def test_a_cheap_model_saves_by_its_share_and_breaks_the_cache():
    def cost(**changes):
        return simulate(**CERTAIN, **changes).policies["cap-5"].cost_usd

    assert cost(cheap_share=0.5) == pytest.approx(10 * THREE_STEPS * (0.5 + 0.5 / 5))
    assert cost(caching=True, cheap_share=0.5, cheap_input_price=5, cheap_output_price=25) > 1.1 * cost(
        caching=True
    )


def test_a_cheap_model_that_wastes_steps_loses_tasks_to_a_cap():
    wasteful = simulate(**CERTAIN | {"tasks": 20_000, "caps": [3]}, cheap_share=0.5, cheap_waste=0.4)
    assert wasteful.policies["cap-3"].resolution_rate == near(0.8**3)


def test_the_seed_fixes_the_result():
    assert simulate(tasks=500) == simulate(tasks=500)
    assert simulate(tasks=500).policies != simulate(tasks=500, seed=1).policies


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks": 0}, "tasks cannot be used"),
        ({"unresolvable": 6}, "unresolvable cannot be used"),
        ({"overrun": float("nan")}, "overrun cannot be used"),
        ({"needs": [(2, 4, 0.5)]}, "add up to 1"),
        ({"dries_up": (6, 3)}, "lower end first"),
        ({"tasks": 10**9}, "at most"),
        ({"taks": 1}, "no assumption called 'taks'"),
    ],
)
def test_bad_assumptions_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        simulate(**changes)
