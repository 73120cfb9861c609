"""Claude Code's session files."""

import re
from collections.abc import Iterator

from msgspec import Struct, field

from stopwise.core.step import Step, ToolCall
from stopwise.logs.conversation import Conversation, from_a_person
from stopwise.logs.draft import Draft, unix_time
from stopwise.logs.source import Format, Source
from stopwise.wire.messages import Content, calls_in, results_in, text_in
from stopwise.wire.responses import UNFINISHED
from stopwise.wire.usage import AnthropicUsage, Dollars

# Sessions that share a file mostly follow one another, so only the latest few are kept open.
MOST_OPEN = 16
_SESSION = re.compile(rb'"sessionId": ?"([^"]+)"')


class _BareMessage(Struct, gc=False):
    model: str | None = None
    id: str | None = None
    stop_reason: str | None = None
    usage: AnthropicUsage | None = None


class _Message(_BareMessage, gc=False):
    content: Content = None


class _BareLine(Struct, gc=False, rename="camel"):
    """All that costs need. The decoder passes over the rest without building it."""

    parent_uuid: str | None = None
    is_sidechain: bool | None = None
    session_id: str | None = None
    agent_id: str | None = None
    message: _BareMessage | str | None = None
    type: str = ""
    uuid: str | None = None
    timestamp: str | float | None = None
    cost_usd: Dollars = field(default=None, name="costUSD")


class _Line(_BareLine, gc=False, rename="camel"):
    message: _Message | str | None = None
    subtype: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None


class _Thread:
    """A session's own conversation, or a sub-agent's. A reply takes a line for each of its blocks."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.conversation = Conversation(draft.add)
        self.seen: set[str] = set()
        self.message: _BareMessage | None = None
        self.line: _BareLine
        self.texts: list[str] = []
        self.calls: dict[object, ToolCall] = {}

    def reply(self, line: _BareLine, message: _BareMessage) -> None:
        held = self.message
        if held is None or message.id != held.id or message.id is None:
            if message.id in self.seen or message.model == "<synthetic>":  # a copy, or an error notice
                return
            self.close()
            self.conversation.begin()
            self.message, self.line = message, line
        elif _output(message) >= _output(held):  # every line has the usage so far
            self.message, self.line = message, line
        if isinstance(message, _Message):
            if (text := text_in(message.content)) and text not in self.texts:
                self.texts.append(text)
            for call in calls_in(message.content):
                self.calls[call.id or len(self.calls)] = call

    def receive(self, line: _Line, content: Content) -> None:
        results, text = results_in(content), text_in(content)
        self.conversation.results += results
        self.conversation.compacted |= bool(line.is_compact_summary)
        if text:
            typed = not (results or line.is_meta or line.is_compact_summary or line.is_sidechain)
            pieces = [text] if isinstance(content, str) else [text_in([block]) for block in content or ()]
            self.conversation.hear(text, human=typed and any(map(from_a_person, pieces)))

    def close(self) -> None:
        if (message := self.message) is None:
            return
        if message.id is not None:
            self.seen.add(message.id)
        step = Step(
            text="\n".join(self.texts),
            calls=list(self.calls.values()),
            usage=message.usage.usage() if message.usage else None,
            model=message.model,
            cost_usd=self.line.cost_usd,
            claim=not self.calls and message.stop_reason not in UNFINISHED,
            ended_at=unix_time(self.line.timestamp),
        )
        self.conversation.end(step, message.id)
        self.message, self.texts, self.calls = None, [], {}


def _output(message: _BareMessage) -> int:
    return message.usage.output_tokens or 0 if message.usage else 0


class _Session:
    def __init__(self, source: Source, session_id: str) -> None:
        self.source, self.id = source, session_id
        self.threads: dict[str | None, _Thread] = {}
        self.chains: dict[str | None, str | None] = {}

    def thread_of(self, line: _BareLine) -> _Thread | None:
        agent = None
        if line.is_sidechain:
            # Early versions kept sub-agents in the session's file, told apart by their chains of parents.
            agent = line.agent_id or self.chains.setdefault(
                line.uuid, self.chains.get(line.parent_uuid, line.uuid)
            )
        thread = self.threads.get(agent)
        if thread is None:
            run_id = self.id if agent is None else f"{self.id}/{agent}"
            if run_id in self.source.keys and not self.source.joining:
                self.source.reopened.add(run_id)
            if not self.source.holds(run_id):
                return None
            draft = self.source.run(run_id, key=run_id)
            draft.parent_id = None if agent is None else self.id
            draft.run.task_id = self.id
            draft.run.started_at = unix_time(line.timestamp)
            thread = self.threads[agent] = _Thread(draft)
        return thread

    def close(self) -> Iterator[Draft]:
        for thread in self.threads.values():
            thread.close()
            yield thread.draft


def read(source: Source) -> Iterator[Draft]:
    sessions: dict[str, _Session] = {}
    for line in source.records(_BareLine if source.costs_only else _Line):
        if line.session_id is None or line.type not in ("assistant", "user", "system"):
            continue
        session = sessions.get(line.session_id)
        if session is None:
            if len(sessions) >= MOST_OPEN and not source.joining:
                yield from sessions.pop(next(iter(sessions))).close()
            session = sessions[line.session_id] = _Session(source, line.session_id)
        thread = session.thread_of(line)
        message = line.message
        if thread is None:
            continue
        if line.type == "assistant" and isinstance(message, _BareMessage):
            thread.reply(line, message)
        elif isinstance(line, _Line):
            if isinstance(message, _Message):
                thread.receive(line, message.content)
            elif line.subtype == "compact_boundary":
                thread.conversation.compacted = True
    for session in sessions.values():
        yield from session.close()


def _session_on(line: bytes) -> str | None:
    found = _SESSION.search(line)
    return found[1].decode(errors="replace") if found else None


FORMAT = Format(
    name="Claude Code",
    recognises=lambda record: "sessionId" in record and ("parentUuid" in record or "message" in record),
    read=read,
    run_on_line=_session_on,
)
