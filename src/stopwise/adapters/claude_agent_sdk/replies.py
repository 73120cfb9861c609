"""Where an agent's replies come from. Hook events hold no usage, and can come before the reply does."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from claude_agent_sdk import AssistantMessage, StreamEvent, TextBlock, ToolUseBlock

from stopwise.wire.claude_hooks import Event
from stopwise.wire.claude_transcript import NOTICE, Replies, Reply, Transcript
from stopwise.wire.messages import Block
from stopwise.wire.usage import AnthropicUsage

# A tool's hook fires while the model still writes. The others can only overtake messages already sent.
WRITING_SECONDS, READING_SECONDS = 120, 5
# The program writes its transcript within 100 ms of a reply.
TRANSCRIPT_SECONDS, POLL_SECONDS = 0.5, 0.005


class Streamed:
    """The main agent's. A message holds one block, and only the stream's last event has the output tokens."""

    def __init__(self) -> None:
        self.read = Replies()
        self._latest: Reply | None = None
        self._fresh: Reply | None = None
        """The latest, until a hook has waited for it."""
        self._usage: dict[str, Any] = {}
        self._changed = asyncio.Event()

    def add(self, message: AssistantMessage | StreamEvent) -> None:
        if isinstance(message, AssistantMessage):
            self._add_blocks(message)
        elif message.event.get("type") == "message_start":
            opening = message.event["message"]
            self._begin(Reply(opening["id"], opening.get("model")), opening.get("usage"))
        elif message.event.get("type") == "message_delta" and self._latest is not None:
            self._count(self._latest, message.event.get("usage"))
            self._latest.complete = True
        self._changed.set()

    async def wait_for(self, event: Event, call_ids: Sequence[str]) -> None:
        seconds = WRITING_SECONDS if event.hook_event_name == "PreToolUse" else READING_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self._fresh and self._fresh.complete and self._fresh.asked(call_ids)):
                    self._changed.clear()
                    await self._changed.wait()
        self._fresh = None

    def _add_blocks(self, message: AssistantMessage) -> None:
        reply, reply_id = self._latest, message.message_id or ""
        if message.model == NOTICE:
            if reply is not None:  # the stream broke off
                reply.complete = True
            return
        if reply is None or reply.id != reply_id:  # it was not streamed, so its usage is final
            reply = self._begin(Reply(reply_id, message.model, complete=True), message.usage)
        for block in message.content:
            if isinstance(block, ToolUseBlock):
                reply.add([Block("tool_use", id=block.id, name=block.name, input=block.input)])
            elif isinstance(block, TextBlock):
                reply.add(block.text)

    def _begin(self, reply: Reply, usage: dict[str, Any] | None) -> Reply:
        self._latest = self._fresh = self.read.replies[reply.id] = reply
        self._usage = {}
        self._count(reply, usage)
        return reply

    def _count(self, reply: Reply, usage: dict[str, Any] | None) -> None:
        self._usage |= {name: count for name, count in (usage or {}).items() if count}
        reply.reported = msgspec.convert(self._usage, AnthropicUsage).usage()


class Written:
    """A sub-agent's. The stream leaves out their output tokens, which its transcript has."""

    def __init__(self) -> None:
        self.read = Transcript(since=time.time())

    async def wait_for(self, event: Event, call_ids: Sequence[str]) -> None:
        give_up = time.monotonic() + TRANSCRIPT_SECONDS
        while True:
            self.read.read(event.transcript_of(event.agent_id))
            if self.read.has(call_ids) or time.monotonic() > give_up:
                return
            await asyncio.sleep(POLL_SECONDS)
