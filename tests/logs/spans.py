"""Small traces for tests, and plain views of what was read from them."""

import json

from stopwise.logs import read_logs

START = 1_750_000_000
MODEL = "gpt-4o-mini"


def span(span_id, parent=None, at=0, seconds=0.5, trace="t1", attributes=None, **fields):
    return {
        "trace_id": trace,
        "span_id": span_id,
        "parent_span_id": parent,
        "name": span_id,
        "start_time": START + at,
        "end_time": START + at + seconds,
        "attributes": attributes or {},
        **fields,
    }


def counts(sent, output=10):
    return {"gen_ai.usage.input_tokens": sent, "gen_ai.usage.output_tokens": output}


def chat(span_id, parent=None, at=0, sent=100, more=None, **fields):
    usage = counts(sent) if sent else {}
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL, **usage, **(more or {})}
    return span(span_id, parent, at, attributes=attributes, **fields)


def tool(span_id, parent=None, at=0, name="search", arguments=None, result=None, **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(arguments) if isinstance(arguments, dict) else arguments,
        "gen_ai.tool.call.result": result,
    }
    return span(span_id, parent, at, attributes=attributes, **fields)


def agent(span_id, parent=None, at=0, more=None):
    return span(span_id, parent, at, attributes={"gen_ai.operation.name": "invoke_agent", **(more or {})})


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def one_run(path, records=None):
    (run,) = read_logs(path if records is None else write(path, records), keep_text=True, strict=True).runs
    return run


def inputs(run):
    return [step.usage.input_tokens for step in run.steps]


def exchanges(run):
    return [[(call.name, call.arguments, call.result) for call in step.content.calls] for step in run.steps]
