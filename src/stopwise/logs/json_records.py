"""The JSON objects in a file: one a line, in arrays, or pretty-printed."""

import json
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator
from functools import cache, partial
from io import BufferedReader
from typing import Any, Generic, TypeVar

import msgspec

from stopwise.core.errors import InputError
from stopwise.logs import files

T = TypeVar("T")

# After this many blank or damaged lines in a row, the rest is not a log.
MOST_BAD_LINES = 10_000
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
        skip: Callable[[str, int], None],
        line: int = 0,
        unwanted: re.Pattern[bytes] | None = None,
    ) -> None:
        self.line = line
        self.index: int | None = None
        """The record's place in its array, if it is in one."""
        self._decode: Callable[[Any], T] = _decoder(shape)  # type: ignore[arg-type]
        self._skip = skip
        self._unwanted = unwanted and unwanted.match

    def of(self, stream: BufferedReader) -> Iterator[T]:
        head = stream.peek(1)
        if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            raise InputError("it is in UTF-16; save it as UTF-8")
        if _PRETTY.match(head.removeprefix(BOM_UTF8)):
            return self._of_documents(files.read_whole(stream))
        return self.of_lines(iter(partial(stream.readline, files.MOST_RECORD_BYTES), b""))

    def of_lines(self, lines: Iterator[bytes]) -> Iterator[T]:
        decode, unwanted = self._decode, self._unwanted
        last_good = self.line
        for data in lines:
            self.line += 1
            if unwanted and len(data) > LONG_LINE_BYTES and unwanted(data) and data[-2:] == b"}\n":
                last_good = self.line
                continue
            try:
                record = decode(data)
            except _UNREADABLE:
                if len(data) >= files.MOST_RECORD_BYTES:
                    raise files.too_large() from None
                for record in self._of_odd(data):
                    last_good = self.line
                    yield record
                if self.line - last_good > MOST_BAD_LINES:
                    raise InputError(f"{MOST_BAD_LINES:,} lines in a row hold no record") from None
            else:
                last_good = self.line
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
        """What is not simply one record: nothing, an array, loose JSON, or damage."""
        data = data.removeprefix(BOM_UTF8).strip()
        try:
            try:
                found = self._of_value(data) if data else []
            except _UNREADABLE:
                found = self._of_value(_tidied(data))
        except json.JSONDecodeError as error:
            cut_short = error.pos >= len(error.doc) - 5 or error.msg.startswith("Unterminated")
            cause = (
                "it ends in the middle of a record"
                if cut_short and data.startswith((b"{", b"["))
                else f"it is not valid JSON ({error.msg.lower()}, column {error.colno})"
            )
            self._skip(cause, self.line + error.lineno - 1)
        except RecursionError:
            self._skip(TOO_DEEP, self.line)
        except ValueError as error:
            self._skip(f"it is not valid JSON ({error})", self.line)
        else:
            for self.index, record in found:
                if isinstance(record, msgspec.ValidationError):
                    place = "the record" if self.index is None else f"record {self.index + 1} of the array"
                    self._skip(f"{place} does not fit its format: {record}", self.line)
                else:
                    yield record
            self.index = None

    def _of_value(self, data: Any, index: int | None = None) -> list[tuple[int | None, Any]]:
        if bytes(memoryview(data)[:1]) == b"[":
            items = enumerate(_decoder(list[msgspec.Raw])(data))
            return [found for place, item in items for found in self._of_value(item, place)]
        try:
            return [(index, self._decode(data))]
        except msgspec.ValidationError as error:
            _decoder(msgspec.Raw)(data)  # damage further on is the better explanation
            return [(index, error)]


def _tidied(data: bytes) -> bytes:
    """Python writes NaN and JavaScript writes half an emoji, and the fast decoder takes neither."""
    value = json.loads(data.decode(errors="replace"), parse_constant=lambda _: None, strict=False)
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
