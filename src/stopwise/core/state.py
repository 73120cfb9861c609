"""An agent's state. It is immutable, so every version is a snapshot and none needs a copy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import is_
from typing import Any, Literal

from msgspec import Struct

from stopwise.core.frozen import FrozenList, freeze


class Note(Struct, frozen=True):
    """Something for the model to read before its next step."""

    kind: Literal["nudge", "warning", "feedback", "closing"]
    text: str
    source: str = ""
    """The rule or verifier that it comes from."""


class Change(Struct, frozen=True, omit_defaults=True):
    """The difference between two states."""

    replaced: dict[str, Any] = {}
    appended: dict[str, list[Any]] = {}
    removed: list[str] = []


class _Log:
    """The first `length` items of a list that only grows, and that later versions share."""

    __slots__ = ("items", "length")

    def __init__(self, items: list[Any], length: int) -> None:
        self.items, self.length = items, length

    def extended(self, more: Iterable[Any]) -> "_Log":
        added = list(map(freeze, more))
        items = self.items
        if len(items) == self.length:
            items.extend(added)
        # Another version, perhaps in another thread, got there first: this one branches off.
        end = self.length + len(added)
        if len(items) < end or not all(map(is_, items[self.length : end], added)):
            items = items[: self.length] + added
        return _Log(items, end)

    def starts(self, items: Sequence[Any]) -> bool:
        return len(items) >= self.length and all(map(is_, islice(self.items, self.length), items))


class State(Mapping[str, Any]):
    """A read-only mapping of JSON-like data. `set` and `append` give a new state.

    The loop fills in `version`, the number of steps behind it; `notes`, for the coming step; and, for
    verifiers, `claimed` and `answer`.
    """

    __slots__ = ("_values", "answer", "claimed", "notes", "version")
    _values: dict[str, Any]
    version: int
    notes: tuple[Note, ...]
    claimed: bool
    answer: Any

    def __init__(self, data: Mapping[str, Any] | None = None, /, **values: Any) -> None:
        stored = {key: _stored(None, value) for key, value in {**(data or {}), **values}.items()}
        _fill(self, stored, 0, (), False, None)

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        return FrozenList(islice(value.items, value.length)) if type(value) is _Log else value

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __setattr__(self, name: str, value: Any) -> None:
        raise TypeError("the state is immutable; make a new one with state.set(...) or state.append(...)")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (dict(self), self.version, self.notes, self.claimed, self.answer)

    def __repr__(self) -> str:
        return f"State({dict(self)!r}, version={self.version})"

    def set(self, data: Mapping[str, Any] | None = None, /, **values: Any) -> "State":
        changes = {**(data or {}), **values}
        return self._with(self._values | {k: _stored(self._values.get(k), v) for k, v in changes.items()})

    def append(self, key: str, *items: Any) -> "State":
        """Add to the list under `key`, in time that does not depend on its length."""
        log = self._values.get(key, _Log([], 0))
        if type(log) is not _Log:
            raise TypeError(f"cannot append to {key!r}, which is not a list")
        return self._with(self._values | {key: log.extended(items)})

    def becomes(self, data: Mapping[str, Any]) -> "State":
        """A state with exactly these values, which shares with this one all that has not changed."""
        if isinstance(data, State):
            return data
        return self._with({key: _stored(self._values.get(key), value) for key, value in data.items()})

    def stamped(
        self, version: int, *, notes: Sequence[Note] = (), claimed: bool = False, answer: Any = None
    ) -> "State":
        """The same values with the loop's own fields set."""
        shown = freeze(answer) if isinstance(answer, dict | list) else answer
        return _fill(object.__new__(State), self._values, version, tuple(notes), claimed, shown)

    def since(self, earlier: "State") -> Change:
        change = Change(removed=[key for key in earlier._values if key not in self._values])
        for key, value in self._values.items():
            old = earlier._values.get(key, change)
            if type(value) is type(old) is _Log and value.items is old.items and value.length >= old.length:
                if value.length > old.length:
                    change.appended[key] = value.items[old.length : value.length]
            elif value is not old:
                change.replaced[key] = self[key]
        return change

    def changed(self, change: Change) -> "State":
        state = self._with({key: value for key, value in self._values.items() if key not in change.removed})
        for key, items in change.appended.items():
            state = state.append(key, *items)
        return state.set(change.replaced)

    def _with(self, values: dict[str, Any]) -> "State":
        return _fill(object.__new__(State), values, self.version, self.notes, self.claimed, self.answer)


def _fill(state: State, *fields: Any) -> State:
    for name, value in zip(("_values", "version", "notes", "claimed", "answer"), fields, strict=True):
        object.__setattr__(state, name, value)
    return state


def _restored(data: dict[str, Any], version: int, notes: Sequence[Note], claimed: bool, answer: Any) -> State:
    return State(data).stamped(version, notes=notes, claimed=claimed, answer=answer)


def _stored(old: Any, value: Any) -> Any:
    if not isinstance(value, list | tuple):
        value = freeze(value)
        if not isinstance(value, list):
            return value
    if type(old) is _Log and old.starts(value):
        return old.extended(value[old.length :])
    return _Log([], 0).extended(value)
