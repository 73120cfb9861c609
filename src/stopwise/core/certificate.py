"""What tuning showed about a policy, kept in its file."""

from msgspec import Struct


class Certificate(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    max_loss: float
    confidence: float
    loss_bound: float
