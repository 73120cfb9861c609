"""What the model is told after a step."""

from stopwise.core.decision import Decision
from stopwise.core.state import Note
from stopwise.core.verdict import INCOMPLETE, Verdict


class Feedback:
    """A refused claim is always answered. Other feedback is given once, until it changes."""

    def __init__(self) -> None:
        # The last feedback of all, and the last without a claim, which leaves out the commands'.
        self._told = "", ""

    def notes(self, decision: Decision, verdict: Verdict | None, claimed: bool) -> list[Note]:
        notes = []
        if decision.nudge:
            notes.append(Note("warning" if decision.hard else "nudge", decision.text, decision.rule or ""))
        if verdict is not None and (claimed or not verdict.fault):
            feedback = (verdict.feedback or verdict.reason) if verdict.status is INCOMPLETE else ""
            if claimed or (feedback and feedback not in self._told):
                notes.append(Note("feedback", feedback or "The task is not done yet.", verdict.verifier))
            self._told = feedback, self._told[1] if claimed else feedback
        return notes


def as_message(decision: Decision, refusal: Verdict | None) -> str:
    """Any nudge, and the feedback on a refused claim, for an agent that takes them as one message."""
    return "\n\n".join(note.text for note in Feedback().notes(decision, refusal, claimed=True))
