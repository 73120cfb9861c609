"""Guarding a run as it happens: clocks, files and locks around the engine."""
