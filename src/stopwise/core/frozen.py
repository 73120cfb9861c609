"""Immutable data that still is a `dict` or a `list`, so that provider clients and validators accept it."""

from typing import Any, NoReturn

import msgspec

from stopwise.core.content import plain


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("the state is immutable; make a new one with state.set(...) or state.append(...)")


class FrozenDict(dict[Any, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies are ordinary, since libraries copy what they are about to change.
        return dict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None), FrozenDict, FrozenList})


def _as_data(value: Any) -> Any:
    if hasattr(value, "__fspath__"):
        return str(value)
    if isinstance(data := plain(value), str):
        raise TypeError(f"the state holds data that can be stored, and a {type(value).__name__} is not that")
    return data


def freeze(value: Any) -> Any:
    """The value as immutable JSON-like data. Models and dataclasses become dicts; tuples and sets, lists."""
    if type(value) in _IMMUTABLE:
        return value
    if isinstance(value, dict):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return FrozenList(map(freeze, value))
    return freeze(msgspec.to_builtins(value, builtin_types=[bytes], enc_hook=_as_data))
