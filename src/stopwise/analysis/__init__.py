"""Audit, replay, tune and simulate as functions. Each loads its libraries when it is first asked for."""

from importlib import import_module
from typing import Any

# No module has the name of a function, since importing that module would take the function's place.
_HOMES = {
    "audit": "auditing",
    "replay": "replaying",
    "simulate": "simulation",
    "tune": "tuning",
}
__all__ = ["audit", "replay", "simulate", "tune"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
