"""What the model server is to say and what it was asked, in no provider's format."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple = ()
    """Pairs of a tool's name and its arguments."""
    answer: Any = None
    """A final answer, text or a dict. It goes through the tool for answers where the request offers one."""
    usage: tuple | None = (1000, 100)
    """Input and output tokens."""
    cached: int = 0
    delay: float = 0.0
    status: int = 200


def calls(*queries, tool="lookup", **more):
    return Reply(calls=tuple((tool, {"query": query}) for query in queries), **more)


def answer(value="42", **more):
    return Reply(answer=value, **more)


@dataclass
class Message:
    role: str
    """`user`, `assistant` or `tool`."""
    text: str = ""
    ids: tuple = ()
    """Of the calls that it makes, or of the one that it answers."""


@dataclass
class Request:
    body: dict
    model: str
    stream: bool
    messages: list[Message]
    tools: list[str] = field(default_factory=list)
    """Those that the model may call."""

    @property
    def text(self):
        return "\n".join(message.text for message in self.messages)

    def fault(self):
        """Why a strict provider would refuse this history."""
        waiting, seen = set(), set()
        for message in self.messages:
            if message.role == "tool":
                if message.ids[0] not in waiting:
                    return f"result {message.ids[0]} answers no open call"
                waiting.remove(message.ids[0])
                continue
            if waiting:
                return f"calls {sorted(waiting)} have no result"
            if not (message.text.strip() or message.ids):
                return f"an empty {message.role} message"
            if seen & set(message.ids):
                return "a call id is used twice"
            waiting = set(message.ids)
            seen |= waiting
        if waiting:
            return f"calls {sorted(waiting)} have no result"
        return (
            "the history ends with the model's own message" if self.messages[-1].role == "assistant" else None
        )


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "[image]" * ("image_url" in part)) for part in content)
    return content or ""
