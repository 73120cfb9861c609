"""A policy inside the framework that you already use. Each module here has one class, `Stopwise`."""

from stopwise.adapters.unfinished import Unfinished
from stopwise.adapters.watching import watch

__all__ = ["Unfinished", "watch"]
