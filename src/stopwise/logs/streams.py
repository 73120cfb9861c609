"""Responses that were logged as the events of a stream, put together again."""

from typing import Any

from stopwise.wire.messages import parsed


def is_event(record: dict[str, Any]) -> bool:
    return str(record.get("type")).startswith(("message_", "content_block_", "ping", "response."))


def is_chunk(record: dict[str, Any]) -> bool:
    return record.get("object") == "chat.completion.chunk"


class Stream:
    def __init__(self) -> None:
        self.message: dict[str, Any] | None = None
        """An Anthropic message that has begun and not yet stopped."""
        self.completions: dict[str, dict[str, Any]] = {}
        """OpenAI chat completions by id. Where usage was not asked for, no chunk says that it is the last."""

    def unended(self) -> list[dict[str, Any]]:
        """Ends the responses that are still open."""
        left = [*self.completions.values(), *filter(None, [self.message])]
        self.completions, self.message = {}, None
        return left

    def take(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """The response that this event ends, if it ends one."""
        ended, message = None, self.message
        match event:
            case {"object": "chat.completion.chunk"}:
                ended = self._followed_by(event)
                self._add_chunk(event)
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

    def _followed_by(self, chunk: dict[str, Any]) -> dict[str, Any] | None:
        """Some servers give all completions one id."""
        name = str(chunk.get("id"))
        finished = name in self.completions and self.completions[name]["choices"][0].get("finish_reason")
        match chunk:
            case {"choices": [{"delta": {"role": str()}}]} if finished and not chunk.get("usage"):
                return self.completions.pop(name)
        return None

    def _add_chunk(self, chunk: dict[str, Any]) -> None:
        empty = {"message": {"role": "assistant", "content": "", "tool_calls": []}}
        whole = self.completions.setdefault(str(chunk.get("id")), {"choices": [empty]})
        whole |= {key: value for key, value in chunk.items() if value and key != "choices"}
        choice = whole["choices"][0]
        message = choice["message"]
        for part in (part for part in chunk.get("choices") or () if not part.get("index")):
            delta = part.get("delta") or {}
            choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")
            message["content"] += delta.get("content") or ""
            for call in delta.get("tool_calls") or ():
                calls, asked = message["tool_calls"], call.get("function") or {}
                if asked.get("name"):
                    calls.append({"id": call.get("id"), "name": asked["name"], "arguments": ""})
                calls[-1 if asked.get("name") else call.get("index", -1)]["arguments"] += (
                    asked.get("arguments") or ""
                )
