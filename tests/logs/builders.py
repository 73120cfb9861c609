"""Small logs of our own, in each format."""

import json

SONNET = "claude-sonnet-4-5"


def write(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
    return path


def steps_of(logs):
    return [step for run in logs.runs for member in run.family() for step in member.steps]


def at(second):
    return f"2026-03-01T10:{second // 60:02}:{second % 60:02}.000Z"


def claude(kind, second=0, session="s1", agent=None, **fields):
    line = {"parentUuid": f"u{second - 1}", "isSidechain": agent is not None, "sessionId": session}
    line |= {"agentId": agent} if agent else {}
    return line | {"type": kind, "uuid": f"u{second}", "timestamp": at(second)} | fields


def claude_user(content, second=0, **fields):
    return claude("user", second, message={"role": "user", "content": content}, **fields)


def claude_result(call_id, content, second=0, error=False, **fields):
    block = {"tool_use_id": call_id, "type": "tool_result", "content": content, "is_error": error}
    return claude_user([block], second, **fields)


def claude_reply(message_id, block, second=0, sent=100, output=10, usage=None, model=SONNET, **fields):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    usage = {"input_tokens": sent, "output_tokens": output} | (usage or {})
    message = {"model": model, "id": message_id, "role": "assistant", "content": [block], "usage": usage}
    return claude("assistant", second, message=message, **fields)


def tool_use(call_id, name="Bash", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def claude_session(session="s1", steps=3, **fields):
    lines = [claude_user("Fix the build", 0, session=session, **fields)]
    for step in range(steps):
        name = f"{session}-{fields.get('agent')}-{step}"
        call = tool_use(f"call-{name}", command=f"make {step}")
        lines.append(claude_reply(f"msg-{name}", call, 2 * step + 1, session=session, **fields))
        lines.append(
            claude_result(f"call-{name}", f"line {step}\n" * 200, 2 * step + 2, session=session, **fields)
        )
    return lines


def codex(line_type, second=0, **payload):
    return {"timestamp": at(second), "type": line_type, "payload": payload}


def codex_says(role, text):
    return codex("response_item", type="message", role=role, content=[{"type": "input_text", "text": text}])


def codex_counts(last, total, second=0):
    last, total = ({"input_tokens": sent, "output_tokens": output} for sent, output in (last, total))
    return codex(
        "event_msg", second, type="token_count", info={"last_token_usage": last, "total_token_usage": total}
    )


def codex_session(session="t1", **meta):
    output = "Chunk ID: 4f2a1b\nWall time: 0.2 seconds\nProcess exited with code 2\nOutput:\nno such target\n"
    return [
        codex("session_meta", id=session, **meta),
        codex("turn_context", model="gpt-5"),
        codex_says("user", "Fix the build"),
        codex("response_item", type="function_call", name="shell", arguments='{"cmd":"make"}', call_id="c1"),
        codex_counts((100, 10), (100, 10), 1),
        codex("response_item", type="function_call_output", call_id="c1", output=output),
        codex_counts((100, 10), (100, 10), 2),
        codex_says("user", "<subagent_notification>done</subagent_notification>"),
        codex_says("assistant", "There is no such target."),
        codex_counts((150, 20), (250, 30), 3),
    ]


def atif_step(query="cats", result="three cats", **fields):
    return {
        "source": "agent",
        "message": "Looking.",
        "tool_calls": [{"tool_call_id": "c", "function_name": "search", "arguments": {"q": query}}],
        "observation": {"results": [{"source_call_id": "c", "content": result}]},
        "metrics": {"prompt_tokens": 100, "completion_tokens": 10, "cached_tokens": 40},
    } | fields


def atif(session="a1", steps=None, **fields):
    steps = [{"source": "user", "message": "Find cats"}, atif_step()] if steps is None else steps
    agent = {"name": "finder", "model_name": "gpt-4o"}
    return {"schema_version": "ATIF-v1.7", "session_id": session, "agent": agent, "steps": steps} | fields


def chat_call(call_id, **arguments):
    call = {
        "id": call_id,
        "type": "function",
        "function": {"name": "look", "arguments": json.dumps(arguments)},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def chat(question="Where is my bag?"):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": question},
        chat_call("c1", tag=7),
        {"role": "tool", "tool_call_id": "c1", "content": "in Oslo"},
        {"role": "assistant", "content": "It is in Oslo."},
    ]


def completion(response_id, message, sent=100, output=10):
    usage = {"prompt_tokens": sent, "completion_tokens": output}
    choices = [{"message": message, "finish_reason": "stop"}]
    return {
        "id": response_id,
        "object": "chat.completion",
        "model": "gpt-4o",
        "choices": choices,
        "usage": usage,
    }


def chat_pairs(messages, name="r"):
    return [
        {"request": {"messages": messages[:place]}, "response": completion(f"{name}{place}", message)}
        for place, message in enumerate(messages)
        if message["role"] == "assistant"
    ]


def anthropic_stream():
    opening = {
        "id": "m1",
        "type": "message",
        "model": SONNET,
        "usage": {"input_tokens": 50, "output_tokens": 1},
    }
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "One moment."}},
        {"type": "content_block_start", "content_block": tool_use("c1", "look")},
        {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": '{"tag"'}},
        {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": ": 7}"}},
        {"type": "content_block_stop"},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 30}},
        {"type": "message_stop"},
    ]


def mini_swe(*turns, status="Submitted"):
    messages = [{"role": "system", "content": "Use bash."}, {"role": "user", "content": "Fix it."}]
    for said, answer in turns:
        said = {"role": "assistant", "content": said} if isinstance(said, str) else said
        messages.append(said | {"extra": {"response": completion("r", said)}})
        messages.append({"role": "user", "content": answer} if isinstance(answer, str) else answer)
    info = {"exit_status": status}
    return {
        "info": info,
        "messages": messages,
        "trajectory_format": "mini-swe-agent-1",
        "instance_id": "bug-1",
    }


def mini_swe_run():
    return mini_swe(
        ("Look.\n```bash\nmake\n```", "<returncode>2</returncode>\n<output>\nno target\n</output>"),
        ("```bash\nsubmit\n```", "diff --git a/x b/x"),
    )


EACH_FORMAT = {
    "atif": [atif(), atif("a2", subagent_trajectories=[atif("a3")])],
    "mini_swe_agent": [mini_swe_run()],
    "claude_code": claude_session() + claude_session(agent="a1"),
    "codex": codex_session(),
    "messages": [{"id": "m1", "model": "gpt-4o", "reward": 1, "messages": chat()}],
    "pairs": chat_pairs(chat()),
    "stream": anthropic_stream(),
}
