"""Following a Claude Code transcript as it grows, for the usage that hook events leave out."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from stopwise.core.content import as_bytes, tokens_in
from stopwise.core.step import ToolCall, Usage
from stopwise.wire.messages import Content, calls_in, text_in
from stopwise.wire.usage import AnthropicUsage

# A fork's file opens with a copy of its whole history, and what is new is at the end.
FIRST_READ_BYTES = 4 * 2**20
NOTICE = "<synthetic>"
"""The model of a message that the program wrote itself, such as an error."""


def usage_after(last: Usage | None, added_tokens: int, output_tokens: int) -> Usage:
    """An estimate for a call that sends the last one's history again, from the cache if that one used it."""
    last = last or Usage()
    sent = max(last.tokens + added_tokens, 1)
    if last.cache_read_tokens or last.cache_write_tokens:
        return Usage(sent, output_tokens, last.input_tokens, sent - last.input_tokens, estimated=True)
    return Usage(sent, output_tokens, estimated=True)


class Reply(Struct):
    """One model call. It comes a block at a time, each with the usage so far."""

    id: str
    model: str | None = None
    text: str = ""
    calls: list[ToolCall] = []
    reported: Usage | None = None
    complete: bool = False
    old: bool = False
    """It was made before the guard began, or copied from another session."""

    @property
    def call_ids(self) -> list[str | None]:
        return [call.id for call in self.calls]

    @property
    def usage(self) -> Usage | None:
        if self.reported is None or self.complete:
            return self.reported
        # The output count is still that of the stream's first event.
        written = tokens_in(len(as_bytes([self.text, *(call.arguments for call in self.calls)])))
        if written <= self.reported.output_tokens:
            return self.reported
        return structs.replace(self.reported, output_tokens=written, estimated=True)

    def asked(self, call_ids: Sequence[str]) -> bool:
        """Whether it asked for all these calls or, with none, for no call at all."""
        return set(call_ids).issubset(self.call_ids) if call_ids else not self.calls

    def add(self, content: Content) -> None:
        self.text += text_in(content)
        self.calls += calls_in(content)


class _Message(Struct):
    id: str
    model: str | None = None
    content: Content = None
    usage: AnthropicUsage | None = None
    stop_reason: str | None = None


class _Line(Struct, rename="camel"):
    type: str
    is_api_error_message: bool | None = None
    timestamp: datetime | None = None
    message: msgspec.Raw = msgspec.Raw()


_decode_line, _decode_message = msgspec.json.Decoder(_Line).decode, msgspec.json.Decoder(_Message).decode


class Replies(Struct, kw_only=True):
    replies: dict[str, Reply] = {}
    """Those that have come and not been taken yet, by id."""

    def find(self, call_ids: Sequence[str]) -> Reply | None:
        """The reply that asked for these calls or, with none, the latest if it asked for none."""
        for reply in reversed(self.replies.values()):
            if not call_ids:
                return None if reply.calls else reply
            if set(call_ids).intersection(reply.call_ids):
                return reply
        return None

    def has(self, call_ids: Sequence[str]) -> bool:
        """Whether all of that reply has been written."""
        reply = self.find(call_ids)
        return reply is not None and reply.asked(call_ids)


class Transcript(Replies, kw_only=True):
    """Plain data, so that the next process carries on where this one left off."""

    since: float
    """The Unix time at which the guard began."""
    path: str = ""
    offset: int = 0
    failure: str = ""
    """The provider's error, if that is the last reply. The hook for it may not get to run before an exit."""

    def read(self, path: str) -> None:
        if path != self.path and Path(path).is_file():
            # A session's file moves when it enters a worktree.
            self.path, self.offset = path, self.offset if Path(path).name == Path(self.path).name else 0
        for raw in self._new_lines():
            with suppress(ValueError, RecursionError):  # a reply that cannot be read is estimated
                if (line := _decode_line(raw)).type == "assistant":
                    self._add(_decode_message(line.message), line)

    def _add(self, message: _Message, line: _Line) -> None:
        old = line.timestamp is not None and line.timestamp.timestamp() < self.since
        self.failure = text_in(message.content) if line.is_api_error_message and not old else ""
        if message.model != NOTICE:
            reply = self.replies.setdefault(message.id, Reply(message.id, message.model, old=old))
            reply.add(message.content)
            reply.reported = (message.usage and message.usage.usage()) or reply.reported
            reply.complete = message.stop_reason is not None

    def _new_lines(self) -> Iterator[bytes]:
        with suppress(OSError), Path(self.path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A file shrinks when the program takes back its last, broken reply.
            self.offset = file.seek(min(self.offset, size) or max(size - FIRST_READ_BYTES, 0))
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self.offset += len(line)
                if b'"assistant"' in line:
                    yield line
