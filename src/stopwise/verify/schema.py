"""Checks the answer, or a part of the state, against a Pydantic model, a dataclass or a JSON Schema."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from stopwise.core.errors import InputError
from stopwise.core.frozen import freeze
from stopwise.core.state import State
from stopwise.core.verdict import Verdict
from stopwise.verify.base import Verifier
from stopwise.verify.calling import call
from stopwise.verify.predicates import value_at

MOST_PROBLEMS_SHOWN = 10

Problems = Callable[[Any], list[str]]


class Schema(Verifier):
    """Checks the answer, on a claim. With `of`, a key or a function, it checks that part of every state.

    Text that holds JSON, bare or in a code fence, is read as that JSON.
    """

    def __init__(self, schema: Any, *, of: str | Callable[[State], Any] | None = None) -> None:
        self.of, self.every_step = of, of is not None
        self.problems = _json_schema(schema) if isinstance(schema, Mapping) else _python_type(schema)

    async def check(self, state: State) -> Verdict:
        if self.of is None:
            what, value = "the answer", state.answer
        elif isinstance(self.of, str):
            what, value = self.of, value_at(state, self.of)
        else:
            what, value = "the state", await call(self.of, state, timed=self.timeout is not None)
        if value is None:
            return Verdict.incomplete(f"{what} is missing")
        problems = self.problems(freeze(value))
        if problems and isinstance(value, str):
            with suppress(msgspec.DecodeError):
                problems = self.problems(msgspec.json.decode(re.sub(r"\A```\w*|```\Z", "", value.strip())))
        if not problems:
            return Verdict.complete()
        shown = "; ".join(problems[:MOST_PROBLEMS_SHOWN])
        return Verdict.incomplete(f"{what} does not fit its schema: {shown}", problems=problems)


def _python_type(kind: Any) -> Problems:
    import pydantic

    adapter = pydantic.TypeAdapter(kind)

    def problems(value: Any) -> list[str]:
        try:
            adapter.validate_json(msgspec.json.encode(value), by_name=True)
        except pydantic.ValidationError as error:
            return [_at(problem["loc"], problem["msg"]) for problem in error.errors()]
        return []

    return problems


def _json_schema(schema: Mapping[str, Any]) -> Problems:
    import jsonschema
    import referencing

    if "properties" in schema or "required" in schema:  # which, by the standard, any text would satisfy
        schema = {"type": "object", **schema}
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise InputError(f"this is not a valid JSON Schema: {error.message}") from None
    # With an empty registry, a remote $ref is an error rather than a download.
    validator = kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)
    # Without the value itself, the same mistake gives the same reason.
    return lambda value: [
        _at(error.absolute_path, error.message.removeprefix(f"{error.instance!r} "))
        for error in validator.iter_errors(value)
    ]


def _at(path: Iterable[Any], message: str) -> str:
    place = ".".join(map(str, path))
    return f"{place}: {message[:200]}" if place else message[:200]
