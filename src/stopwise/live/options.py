"""The settings of a run, which `Policy.start`, `AgentLoop` and every adapter take alike."""

from typing import TYPE_CHECKING, TypedDict, cast

from stopwise.core.policy import PolicyData
from stopwise.core.routing import Router
from stopwise.live.breaker import Breaker
from stopwise.live.budget import Budget
from stopwise.wire.files import StrPath
from stopwise.wire.prices import OwnPrices

if TYPE_CHECKING:
    from stopwise.live.run import Run


class RunOptions(TypedDict, total=False):
    task_id: str | None
    run_id: str | None
    """Made up when not given."""
    workflow: str | None
    """A tag by which audit groups runs and the breaker counts them."""
    tenant: str | None
    """The breaker keeps each tenant's runs apart."""
    record: StrPath | None
    """A folder for the recording."""
    record_text: bool
    """Record prompts, arguments, results and feedback too."""
    prices: OwnPrices | None
    budget: Budget | None
    breaker: Breaker | None
    router: Router | None
    parent: "Run | None"
    """The run whose sub-agent this is. By default, the one in whose step or `with` block it starts."""


_INHERITED = ("task_id", "workflow", "tenant", "record", "record_text", "prices", "budget")


def inheriting(own: RunOptions, parents: RunOptions) -> RunOptions:
    inherited = {key: value for key, value in parents.items() if key in _INHERITED}
    return cast(RunOptions, inherited | {key: value for key, value in own.items() if value is not None})


def policy_or_default(given: PolicyData | None) -> PolicyData:
    if not isinstance(given, PolicyData | None):
        raise TypeError(f"this takes a Policy, such as Policy({given!r})")
    return given or PolicyData()


def refuse_unknown(options: RunOptions) -> None:
    """A misspelt `budget=` must not leave a run without one."""
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(
            f"unknown option {min(unknown)!r}; the options are {', '.join(RunOptions.__annotations__)}"
        )
    for name, kind in (("budget", Budget), ("breaker", Breaker), ("router", Router)):
        if not isinstance(options.get(name), kind | None):
            raise TypeError(f"{name}= takes a {kind.__name__}, not {options.get(name)!r}")
