"""Made-up workloads, in which what makes a run fail is known."""

from collections.abc import Callable
from random import Random

from msgspec import Struct, structs

from stopwise.core.step import Step, ToolCall, Usage
from stopwise.core.tracker import Tracker
from stopwise.logs.run import LoggedRun


class Plan(Struct, frozen=True):
    """How one run goes."""

    resolved: bool
    steps: int
    error_rate: float = 0.1
    loops_from: int | None = None
    says: str = "working on it"


def length_tells(difficulty: float, luck: Random) -> Plan:
    """Hard tasks take longer and fail more often, and nothing else sets them apart."""
    return Plan(luck.random() > difficulty**2, 2 + int(luck.lognormvariate(0.6 + 1.5 * difficulty, 0.4)))


def loops_tell(difficulty: float, luck: Random) -> Plan:
    """Failing runs are no longer than others, but most of them end in a loop."""
    resolved, steps = luck.random() > 0.6 * difficulty, 3 + int(luck.lognormvariate(1.5, 0.6))
    if resolved:
        return Plan(True, steps, loops_from=steps - 3 if luck.random() < 0.1 else None)
    return Plan(False, steps, loops_from=2 if luck.random() < 0.7 else None)


def errors_tell(difficulty: float, luck: Random) -> Plan:
    """Runs that will fail meet more errors from the start."""
    resolved = luck.random() > 0.7 * difficulty
    return Plan(resolved, 3 + int(luck.lognormvariate(1.5, 0.5)), 0.1 if resolved else 0.6)


def words_tell(difficulty: float, luck: Random) -> Plan:
    """Only what the agent writes shows which runs will fail."""
    resolved = luck.random() > 0.7 * difficulty
    return Plan(
        resolved, 3 + int(luck.lognormvariate(1.5, 0.5)), says="fine so far" if resolved else "baffled"
    )


def steps_of(plan: Plan, luck: Random) -> list[Step]:
    steps, context = [], luck.randint(900, 1100)
    for number in range(plan.steps):
        call = ToolCall("read", {"page": number}, f"page {number}\n" * 9)
        if plan.loops_from is not None and number >= plan.loops_from:
            call = ToolCall("read", {"page": "index"}, "the index\n" * 9)
        elif luck.random() < plan.error_rate:
            call = structs.replace(call, result=f"Error: page {number} is locked")
        usage = Usage(context, luck.randint(40, 120))
        context += luck.randint(200, 600)
        cost = (3 * usage.input_tokens + 15 * usage.output_tokens) / 1e6
        steps.append(Step(text=plan.says, calls=[call], usage=usage, model="made-up", cost_usd=cost))
    return steps


def logged(
    steps: list[Step], run_id: str, task_id: str, resolved: bool | None, text: bool = False
) -> LoggedRun:
    tracker = Tracker()
    signals = [tracker.measure(step, lambda *_: None, keep_text=text) for step in steps]
    spent = tracker.spend(None)
    return LoggedRun(
        run_id=run_id, task_id=task_id, source="", format="", steps=signals, spent=spent, resolved=resolved
    )


def make_tasks(
    kind: Callable[[float, Random], Plan],
    count: int,
    seed: int = 0,
    *,
    tries: tuple[int, int] = (1, 1),
    same_luck: bool = False,
    text: bool = False,
) -> list[list[LoggedRun]]:
    """The runs of a task share its difficulty and, with `same_luck`, go exactly alike."""
    random, tasks = Random(seed), []
    for task in range(count):
        difficulty, first, runs = random.random(), random.random(), []
        for attempt in range(random.randint(*tries)):
            luck = Random(first if same_luck else random.random())
            plan = kind(difficulty, luck)
            runs.append(logged(steps_of(plan, luck), f"{task}.{attempt}", str(task), plan.resolved, text))
        tasks.append(runs)
    return tasks
