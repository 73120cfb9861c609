"""What the engine answers to each event."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct, structs

from stopwise.core.step import ToolCall


class Action(StrEnum):
    CONTINUE = "continue"
    NUDGE = "nudge"
    STOP = "stop"


class Decision(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag="decision"):
    """Continue, nudge or stop, with the rule and the figures behind it."""

    action: Action = Action.CONTINUE
    step: int = 0
    """The steps taken when it was made."""
    rule: str | None = None
    reason: str = ""
    """For a person."""
    text: str = ""
    """For the model: the nudge or, on a stop that leaves room for a closing call, the request for it."""
    score: float | None = None
    limit: float | None = None
    hard: bool = False
    shadow: Action | None = None
    """In shadow mode, what would have been done. `action` is then to continue."""
    allowed_calls: int | None = None
    """From `before_tools`: how many calls of the batch may run. `None` means all."""

    @property
    def stop(self) -> bool:
        return self.action is Action.STOP

    @property
    def nudge(self) -> bool:
        return self.action is Action.NUDGE

    @property
    def closing(self) -> bool:
        """The run stops, and one call without tools may still ask for a partial answer."""
        return self.action is Action.STOP and bool(self.text)

    @property
    def not_run_result(self) -> str:
        """The result for a tool call that was held back, which keeps the history valid."""
        return f"Not run: the run was stopped, because {self.reason}."

    def split(self, calls: Sequence[ToolCall]) -> tuple[list[ToolCall], list[ToolCall]]:
        """The calls that may run, and the rest, each with a result which says that it did not."""
        allowed = len(calls) if self.allowed_calls is None else self.allowed_calls
        held = [structs.replace(call, result=self.not_run_result, ran=False) for call in calls[allowed:]]
        return list(calls[:allowed]), held

    def __bool__(self) -> bool:
        """True for a stop, so that `if run.observe(step): break` does what it says."""
        return self.stop


CONTINUE = Decision()
