"""Forms that cross the process's edge: providers' messages, recordings, policy files and prices."""

from stopwise.wire.responses import step_from

__all__ = ["step_from"]
