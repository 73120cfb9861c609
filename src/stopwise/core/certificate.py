"""What tuning showed about a policy, kept in its file."""

from msgspec import Struct


class Certificate(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """With this `confidence`, the policy loses at most `loss_bound` on tasks drawn like the logged ones."""

    max_loss: float
    confidence: float
    loss_bound: float
    tasks: int = 0
    """The tasks with a resolved run on which the bound was shown."""
    saved_share: float | None = None
    models: tuple[str, ...] = ()
    """The models and tools in the logs. The bound says nothing of others."""
    tools: tuple[str, ...] = ()
