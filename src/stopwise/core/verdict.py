"""What a verifier says of a snapshot."""

from enum import StrEnum
from typing import Any

from msgspec import Struct, structs


class VerdictStatus(StrEnum):
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    VIOLATION = "violation"


COMPLETE, INCOMPLETE, VIOLATION = VerdictStatus


class Verdict(Struct, frozen=True, omit_defaults=True):
    status: VerdictStatus
    reason: str = ""
    """For a person. Equal reasons mean that an answer was refused for the same cause."""
    feedback: str = ""
    """For the model. The reason is sent where there is none."""
    metadata: dict[str, Any] = {}
    verifier: str = ""
    fault: bool = False
    """The verifier raised or timed out, so nothing is known. The status is then `INCOMPLETE`."""
    guard: bool = False
    """It comes from verifiers that only look for violations, so its `COMPLETE` verifies nothing."""

    def __post_init__(self) -> None:
        structs.force_setattr(self, "status", VerdictStatus(self.status.lower()))

    @classmethod
    def complete(cls, reason: str = "", **metadata: Any) -> "Verdict":
        return cls(COMPLETE, reason, metadata=metadata)

    @classmethod
    def incomplete(cls, reason: str, feedback: str = "", **metadata: Any) -> "Verdict":
        return cls(INCOMPLETE, reason, feedback, metadata)

    @classmethod
    def violation(cls, reason: str, **metadata: Any) -> "Verdict":
        return cls(VIOLATION, reason, metadata=metadata)

    def __bool__(self) -> bool:
        """Only `COMPLETE` is true, so that `if verdict:` cannot pass a refusal."""
        return self.status is COMPLETE
