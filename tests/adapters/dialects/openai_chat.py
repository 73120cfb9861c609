import json

from tests.adapters.script import Message, Request, text_of

PATH = "/chat/completions"


def read(path, body):
    messages = [
        Message(
            message["role"],
            text_of(message.get("content")),
            [message["tool_call_id"]]
            if message["role"] == "tool"
            else [call["id"] for call in message.get("tool_calls") or []],
        )
        for message in body["messages"]
        if message["role"] not in ("system", "developer")
    ]
    tools = [] if body.get("tool_choice") == "none" else body.get("tools") or []
    return Request(
        body, body["model"], bool(body.get("stream")), messages, [t["function"]["name"] for t in tools]
    )


def write(request, reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {
                "index": index,
                "id": id_,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for index, (id_, name, args) in enumerate(reply.calls)
        ]
    head = {"id": "chatcmpl-1", "created": 1, "model": request.model}
    ending = {"index": 0, "finish_reason": "tool_calls" if reply.calls else "stop"}
    usage = reply.usage and {
        "prompt_tokens": reply.usage[0],
        "completion_tokens": reply.usage[1],
        "total_tokens": sum(reply.usage),
        "prompt_tokens_details": {"cached_tokens": reply.cached},
    }
    if not request.stream:
        return head | {
            "object": "chat.completion",
            "choices": [ending | {"message": message}],
            "usage": usage,
        }
    chunks = [{"choices": [{"index": 0, "delta": message}]}, {"choices": [ending | {"delta": {}}]}]
    if usage and (request.body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]
