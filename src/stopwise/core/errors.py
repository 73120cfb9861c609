"""Errors that a user can act on. The command prints these without a traceback."""

from typing import Any


class StopwiseError(Exception):
    """The base of every error that stopwise raises on purpose."""


class InputError(StopwiseError, ValueError):
    """A file, flag or setting that cannot be used, with its place where it has one."""

    def __init__(self, cause: str, file: object = None, line: int | None = None) -> None:
        self.cause = cause
        self.file = None if file is None else str(file)
        self.line = line
        place = self.file if line is None else f"{self.file}, line {line}"
        super().__init__(cause if file is None else f"{place}: {cause}")


class UnknownPrice(InputError):
    """A dollar limit met a model that has no price."""

    outcome: Any = None
    """From a loop: the run so far, which can resume under a policy with no dollar limit."""

    @classmethod
    def of(cls, model: str | None, limit: str) -> "UnknownPrice":
        if model is None:
            return cls(
                f"a model call has neither a model name nor a cost, so {limit} cannot be enforced; "
                "give it model= or cost_usd="
            )
        return cls(
            f"no price is known for model {model!r}, so {limit} cannot be enforced; "
            f"pass prices={{{model!r}: Price(input=..., output=...)}}, in dollars per million tokens"
        )
