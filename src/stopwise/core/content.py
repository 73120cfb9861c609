"""Reading tool results and arguments: bytes, chunks, and what a result says at a glance."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest as digest

# About four characters make a token in English and code, by the providers' own rule of thumb.
BYTES_PER_TOKEN = 4
# Providers charge for an image by its area, not its bytes; a full screenshot comes to about this.
BINARY_TOKENS = 1500
# Novelty is judged on this much of each end of a result, so that a huge one does not stall the run.
SAMPLE_BYTES = 256 * 1024
# A status or an acknowledgement fits in about three lines.
SHORT_BYTES = 240
# Above this mean line length the text is JSON or prose on few lines, which needs finer chunks.
LONG_LINE_BYTES = 160
# A longer chunk is encoded data, in which there is no time or id to look for.
LONGEST_COMPARED_BYTES = 4096

_TIMES = rb"""
      (?:\d{4}[-/]\d\d[-/]\d\d[T\ ]|\b)\d\d?:\d\d:\d\d(?:[.,]\d+)?
    | \b1[5-9]\d{8}(?:\d{3}|\.\d+)?\b
    | \b(?:\d+h)?(?:\d+m)?\d+(?:\.\d+)?\ ?(?:[mnu]?s|\xc2\xb5s|secs?|(?:milli)?seconds?)\b
    | \b(?:duration|elapsed|latency|took)(?:_\w{1,8})?\W{1,4}\d+(?:\.\d+)?(?:\ ?m?s\b)?
"""
_IDS = rb"""
      \b(?:pid|process|thread)(?:[_\ ]id)?\W{1,4}\d{3,}
    | (?<=\w)\[\d{3,7}\]:
    | (?:request|trace|correlation)[-_\ ]?id\W{1,4}[\w-]+
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b
    | \b0x[0-9a-f]{6,}\b
    | (?<![0-9a-z])(?=[0-9a-f]{0,63}[a-f])[0-9a-f]{6,64}\b
    | \b(?=[a-z]{0,63}\d)(?=\d{0,63}[a-z])[a-z0-9]{12,64}\b
    | \b(?:req|msg|call|run)[-_][a-z0-9]{8,}\b
    | /tmp/?tmp\w{6,}
    | /pytest-\d+
"""
_BY_CHANCE = re.compile(_TIMES, re.VERBOSE | re.IGNORECASE)
_BY_CHANCE_IN_FAILURES = re.compile(_TIMES + b"|" + _IDS, re.VERBOSE | re.IGNORECASE)
_ERROR = re.compile(
    rb"""\W{0,8}(?:[\w.]{0,60}(?:error|exception)\b(?!s|\W{1,4}(?:null|false|none|0)\b)
    |traceback\b|fatal\b|failed\b|invalid\b)""",
    re.VERBOSE,
)
_NOTHING = re.compile(
    rb"""\b(?:ok|done|success\w*|updated|saved|written|wrote|created|deleted|removed|applied|edited|affected
    |not\ found|nothing|none|null|empty
    |(?:no|0)\ (?:\w+\ ){0,2}(?:results?|match\w*|hits?|found|such|rows?))\b
    |\[\]|^\W*$""",
    re.VERBOSE,
)
_UNDER_WAY = rb"(?:running|pending|queued|in[ _-]?progress|processing|waiting|building|starting|deploying)"
_WAITING = re.compile(rb"\b(?:" + _UNDER_WAY + rb"|not (?:yet|ready|finished|done)|still)\b")
_WAITING_STATUS = re.compile(rb"(?:status|state|phase)\W{1,5}" + _UNDER_WAY)
_SLEEP = re.compile(rb"(?:\b|_)(?:sleep|wait)(?:\b|_)")
_SEARCH = re.compile(rb"search|query|retriev|look_?up|grep|\bfind|\"q\"")


def plain(value: Any) -> Any:
    """Data for an object that JSON has no form for. A `repr` would give equal objects different addresses."""
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("model_dump", "tobytes"):
        if callable(convert := getattr(value, method, None)):
            return convert()
    if isinstance(value, Sequence):
        return list(value)
    return repr(value)


_encode_sorted = msgspec.json.Encoder(enc_hook=plain, order="sorted").encode


def as_bytes(value: Any) -> bytes:
    """Bytes that are equal for equal values, whatever the order of their keys."""
    if isinstance(value, str):
        return value.encode("utf-8", "replace")
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if value is None:
        return b""
    try:
        return _encode_sorted(value)
    except Exception:  # keys that cannot be sorted, a lone surrogate, a cycle, or an object that raises
        return ascii(value).encode()


def tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def chunks_of(data: bytes) -> list[bytes]:
    """Lines or, where lines are long, fields and sentences."""
    if len(data) > 2 * SAMPLE_BYTES:
        # The digest stands for the middle, so that a change there is still a change.
        data = b"%b\n%d.\n%b" % (data[:SAMPLE_BYTES], digest(data), data[-SAMPLE_BYTES:])
    lines = data.split(b"\n")
    if len(data) <= LONG_LINE_BYTES * len(lines):
        return lines
    for boundary in (b"\\n", b'",', b"},", b". "):
        data = data.replace(boundary, b"\n")
    return data.split(b"\n")


def sentences_of(data: bytes) -> Iterable[bytes]:
    return filter(None, (line.strip(b" .") for line in chunks_of(data.replace(b". ", b"\n"))))


def without_chance(data: bytes, *, failure: bool) -> bytes:
    """The text less its times and, in a failure, its process and random ids. A success's new id is news."""
    return (_BY_CHANCE_IN_FAILURES if failure else _BY_CHANCE).sub(b"", data)


def differ_only_by_chance(ours: list[bytes], theirs: list[bytes], *, failure: bool) -> bool:
    """Looks only at chunks that differ, and only up to the first real difference, as the search is slow."""
    if len(ours) != len(theirs):
        return False
    for our, their in zip(ours, theirs, strict=True):
        if our != their and (
            len(our) > LONGEST_COMPARED_BYTES
            or without_chance(our, failure=failure) != without_chance(their, failure=failure)
        ):
            return False
    return True


def without_echo(lines: list[bytes], arguments: Any) -> list[bytes]:
    """A search's result less the heading, or last field, that quotes the query and so is always new."""
    values = arguments.values() if isinstance(arguments, dict) else [arguments]
    queries = [as_bytes(value) for value in values if isinstance(value, str) and value]
    for at in (0, -1) if lines[-1].endswith(b"}") else (0,):
        if len(lines) > 1 and any(query in lines[at] for query in queries):
            return lines[1:] if at == 0 else lines[:-1]
    return lines


def opens_like_error(head: bytes) -> bool:
    return _ERROR.match(head) is not None


def says_nothing(short_result: bytes) -> bool:
    return _NOTHING.search(short_result) is not None


def says_to_wait(head: bytes, *, short: bool) -> bool:
    return (_WAITING if short else _WAITING_STATUS).search(head) is not None


def sleeps(call_head: bytes) -> bool:
    return _SLEEP.search(call_head) is not None


def searches(call_head: bytes) -> bool:
    return _SEARCH.search(call_head) is not None
