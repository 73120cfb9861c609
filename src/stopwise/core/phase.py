"""What kind of work a step is, judged from signals alone."""

from enum import StrEnum

from stopwise.core.signals import Signals

# Longer arguments carry an edit, a script or a message, which the model had to compose.
LOOKUP_ARGUMENT_TOKENS = 48


class Phase(StrEnum):
    PLAN = "plan"
    """The first step, the first after a person spoke, or thinking with no tool call."""
    SEARCH = "search"
    READ = "read"
    """Short calls that bring something back: opening, listing and filtering."""
    ACT = "act"
    """Calls that carry something written, or that change something and bring nothing back."""
    ANSWER = "answer"


def phase_of(step: Signals) -> Phase:
    """The phase of a step that has been taken."""
    if step.claim:
        return Phase.ANSWER
    return Phase.PLAN if step.steps == 1 or step.after_human else _work(step)


def coming_phase(last: Signals | None) -> Phase:
    """A guess at the next step's phase: work goes on as it was. An answer cannot be seen coming."""
    if last is None or any(call.error for call in last.calls):
        return Phase.PLAN
    if last.claim:
        return Phase.ANSWER
    work = _work(last)
    found = work is Phase.SEARCH and not all(call.empty for call in last.calls)
    return Phase.READ if found else work


def _work(step: Signals) -> Phase:
    if not step.calls:
        return Phase.PLAN
    work = Phase.READ
    for call in step.calls:
        acknowledged = call.empty and not call.error
        if call.search:
            work = Phase.SEARCH
        elif acknowledged or call.argument_tokens > LOOKUP_ARGUMENT_TOKENS:
            return Phase.ACT
    return work
