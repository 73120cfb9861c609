"""MessagePack that also holds what Python allows and it does not: lone surrogates and huge integers."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_TEXT, _INTEGER, _PAIRS = 1, 2, 3


def packed(value: Any) -> bytes:
    try:
        return msgspec.msgpack.encode(value)
    except (UnicodeEncodeError, OverflowError):
        return msgspec.msgpack.encode(_escaped(msgspec.to_builtins(value, builtin_types=[bytes])))


def unpacked(data: bytes, kind: type[T]) -> T:
    return msgspec.convert(_decode(data), kind, builtin_types=[bytes])


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        return msgspec.msgpack.Ext(_TEXT, value.encode("utf-8", "surrogatepass"))
    if type(value) is int:
        return msgspec.msgpack.Ext(_INTEGER, b"%x" % value)
    if isinstance(value, dict):
        return msgspec.msgpack.Ext(_PAIRS, msgspec.msgpack.encode(_escaped(list(value.items()))))
    return list(map(_escaped, value)) if isinstance(value, list | tuple) else value


def _restored(code: int, data: memoryview) -> Any:
    if code == _PAIRS:
        return dict(_decode(bytes(data)))
    return bytes(data).decode("utf-8", "surrogatepass") if code == _TEXT else int(bytes(data), 16)


def _decode(data: bytes) -> Any:
    return msgspec.msgpack.decode(data, ext_hook=_restored)
