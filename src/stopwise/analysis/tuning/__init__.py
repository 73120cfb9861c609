"""Finds the policy that saves most for a given loss, and certifies it."""

from stopwise.analysis.tuning.result import Tuning
from stopwise.analysis.tuning.search import tune

__all__ = ["Tuning", "tune"]
