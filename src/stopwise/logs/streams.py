"""Responses that were logged as the events of a stream, put together again."""

from typing import Any

from stopwise.wire.messages import parsed


def is_event(record: dict[str, Any]) -> bool:
    return str(record.get("type")).startswith(("message_", "content_block_", "ping", "response."))


class Stream:
    def __init__(self) -> None:
        self.message: dict[str, Any] | None = None
        """An Anthropic message that has begun and not yet stopped."""

    def take(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """The response that this event ends, if it ends one."""
        ended, message = None, self.message
        match event:
            case {"type": "response.completed" | "response.incomplete" | "response.failed"}:
                ended = event["response"]
            case {"type": "message_start"}:  # one that was broken off has been paid for
                ended, self.message = message, {**event["message"], "content": []}
            case {"type": "message_stop"}:
                ended, self.message = message, None
            case {"type": "content_block_start"} if message:
                message["content"].append(dict(event["content_block"]))
            case {"delta": {"text": text}} if message:
                block = message["content"][-1]
                block["text"] = block.get("text", "") + text
            case {"delta": {"partial_json": text}} if message:
                block = message["content"][-1]
                block["input"] = (block.get("input") or "") + text
            case {"type": "message_delta"} if message:
                # Its counts are running totals, which replace the earlier ones.
                counts = {name: count for name, count in event.get("usage", {}).items() if count is not None}
                message |= event.get("delta", {}) | {"usage": message.get("usage", {}) | counts}
            case {"type": "content_block_stop"} if message and "input" in message["content"][-1]:
                message["content"][-1]["input"] = parsed(message["content"][-1]["input"])
        return ended
