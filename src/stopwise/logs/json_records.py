"""The JSON objects in a file: one a line, in arrays, or pretty-printed."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from functools import cache, partial
from io import BufferedReader
from itertools import chain
from typing import Any, Generic, TypeVar

import msgspec

from stopwise.core.errors import InputError
from stopwise.logs import files

T = TypeVar("T")

# After this many blank or damaged lines in a row, or a hundred times as many in all, the rest is no log.
MOST_BAD_LINES = 10_000
# Decoded, each takes up to 100 bytes. Real records of the largest size have about half as many.
MOST_VALUES = 20_000_000
# An array of conversations, each an array of messages, has two around a record.
MOST_ARRAYS = 3
# A shorter line is decoded as fast as it is looked at.
LONG_LINE_BYTES = 1400
TOO_DEEP = "the record is nested too deeply; the limit is about 900 levels"

_UNREADABLE = (ValueError, RecursionError)
_PRETTY = re.compile(rb"\s*(?:\[\s*)*(?:\[|\{)[ \t\r]*\n|\s*\[[^\n]*,[ \t\r]*\n|\s*\{[^\n]*\n[ \t]+[^\s{]")
_NEXT_DOCUMENT = re.compile(rb"(?<=\n[}\]])(?=\s*[{\[])")


@cache
def _decoder(shape: Any) -> Callable[[Any], Any]:
    return msgspec.json.Decoder(shape, strict=False).decode


class Records(Generic[T]):
    """Decodes records into `shape`, and tells `skip` the line and cause of each that does not fit."""

    def __init__(
        self,
        shape: type[T],
        skip: Callable[[str, int], object],
        line: int = 0,
        unwanted: re.Pattern[bytes] | None = None,
    ) -> None:
        self.line = line
        self.index: int | None = None
        """The record's place in its array, if it is in one."""
        self._decode: Callable[[Any], T] = _decoder(shape)  # type: ignore[arg-type]
        self._skip = skip
        self._bad_in_a_row = self._bad_in_all = 0
        self._unwanted = unwanted and unwanted.match

    def of(self, stream: BufferedReader) -> Iterator[T]:
        lines = iter(partial(stream.readline, files.MOST_RECORD_BYTES), b"")
        first = next(lines, b"")
        ends = first if len(first) < 200 else first[:100] + first[-100:]
        if _PRETTY.match(ends.removeprefix(BOM_UTF8) + stream.peek(1)[:200]):
            return self._of_documents(first + files.read_whole(stream))
        return self.of_lines(chain([first], lines))

    def of_lines(self, lines: Iterator[bytes]) -> Iterator[T]:
        decode, unwanted = self._decode, self._unwanted
        large = min(MOST_VALUES, files.MOST_RECORD_BYTES)
        for data in lines:
            self.line += 1
            if unwanted and len(data) > LONG_LINE_BYTES and unwanted(data) and data[-2:] == b"}\n":
                continue
            try:
                record = decode(data) if len(data) < large else None
            except _UNREADABLE:
                record = None
            if record is None:
                yield from self._of_odd(data)
            else:
                self._bad_in_a_row = 0
                yield record

    def _of_documents(self, data: bytes) -> Iterator[T]:
        self.line += 1
        several = data.find(b"\n}\n{") >= 0 or data.find(b"\n}\r\n{") >= 0 or data.find(b"\n]\n[") >= 0
        for document in _NEXT_DOCUMENT.split(data) if several else [data]:
            body = document.lstrip()
            self.line += document.count(b"\n", 0, len(document) - len(body))
            yield from self._of_odd(body)
            self.line += body.count(b"\n") if several else 0

    def _of_odd(self, data: bytes) -> Iterator[T]:
        """What is not simply one record: nothing, an array, loose or very large JSON, or damage."""
        if len(data) >= files.MOST_RECORD_BYTES:
            raise files.too_large()
        data = data.removeprefix(BOM_UTF8).strip()
        if len(data) > MOST_VALUES and data.count(b",") > MOST_VALUES:
            raise InputError(f"a record has more than the limit of {MOST_VALUES:,} values")
        if not data:
            self._bad(None, self.line)
        elif (valid := self._valid(data)) is not None:
            yield from self._of_value(valid, None)
            self.index = None

    def _valid(self, data: bytes) -> bytes | None:
        try:
            _decoder(msgspec.Raw)(data)
            data.decode()
            return data
        except _UNREADABLE:
            pass
        try:
            return _tidied(data)
        except json.JSONDecodeError as error:
            cut_short = (
                error.pos >= len(error.doc) or error.msg.startswith("Unterminated") or data[-1] not in b"}],"
            )
            cause = (
                "it ends in the middle of a record"
                if cut_short and data.startswith((b"{", b"["))
                else f"it is not valid JSON ({error.msg.lower()}, column {error.colno})"
            )
            self._bad(cause, self.line + error.lineno - 1)
        except RecursionError:
            self._bad(TOO_DEEP, self.line)
        except ValueError as error:
            self._bad(f"it is not valid JSON ({error})", self.line)
        return None

    def _of_value(self, data: Any, index: int | None, depth: int = 0) -> Iterator[T]:
        if depth < MOST_ARRAYS and bytes(memoryview(data)[:1]) == b"[":
            for place, item in enumerate(_decoder(list[msgspec.Raw])(data)):
                yield from self._of_value(item, place, depth + 1)
            return
        try:
            record = self._decode(data)
        except _UNREADABLE as error:
            which = "the record" if index is None else f"record {index + 1} of the array"
            deep = isinstance(error, RecursionError)
            self._bad(TOO_DEEP if deep else f"{which} does not fit its format: {error}", self.line)
        else:
            self.index, self._bad_in_a_row = index, 0
            yield record

    def _bad(self, cause: str | None, line: int) -> None:
        self._bad_in_a_row += 1
        if self._bad_in_a_row > MOST_BAD_LINES:
            raise InputError(f"{MOST_BAD_LINES:,} lines or values in a row hold no record")
        self._bad_in_all += cause is not None
        if self._bad_in_all > 100 * MOST_BAD_LINES:
            raise InputError(f"{100 * MOST_BAD_LINES:,} lines or values hold no record")
        if cause is not None:
            self._skip(cause, line)


def _tidied(data: bytes) -> bytes:
    """Python writes NaN and JavaScript writes half an emoji, and the fast decoder takes neither."""
    value = json.loads(data.decode(errors="replace"), parse_constant=lambda _: None, strict=False)
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
