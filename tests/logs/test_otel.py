import json
from base64 import b64encode
from datetime import UTC, datetime

import polars as pl
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from stopwise import MaxSteps, Policy
from stopwise.core.step import Step, Usage
from stopwise.logs import read_logs
from tests.logs.spans import MODEL, START, chat, exchanges, inputs, one_run, span, tool, write

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
ROOT, FIRST, TOOL, LAST = (f"{number:016x}" for number in range(1, 5))
SPANS = [
    chat(ROOT, sent=300),
    chat(FIRST, ROOT, 1),
    tool(TOOL, ROOT, 2, arguments={"q": 1}, result="no access"),
    chat(LAST, ROOT, 3, 200),
]


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def otlp(each, coded=lambda name: name):
    def typed(value):
        return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}

    written = {
        "traceId": coded(TRACE_ID),
        "spanId": coded(each["span_id"]),
        "parentSpanId": coded(each["parent_span_id"] or ""),
        "name": "span",
        "startTimeUnixNano": str(int(each["start_time"] * 1e9)),
        "endTimeUnixNano": str(int(each["end_time"] * 1e9)),
        "attributes": [{"key": key, "value": typed(value)} for key, value in each["attributes"].items()],
        "status": {"code": 2} if each["span_id"] == TOOL else {},
    }
    return {"resourceSpans": [{"scopeSpans": [{"scope": {}}, {"spans": [written]}]}]}


def protobuf(each):
    return otlp(each, lambda name: b64encode(bytes.fromhex(name)).decode())


def jaeger(each):
    tags = each["attributes"] | {"error": each["span_id"] == TOOL}
    written = {
        "traceID": TRACE_ID,
        "spanID": each["span_id"],
        "operationName": "span",
        "references": [{"refType": "CHILD_OF", "spanID": ROOT}] if each["parent_span_id"] else [],
        "startTime": each["start_time"] * 10**6,
        "duration": 500_000,
        "tags": [{"key": key, "type": "string", "value": value} for key, value in tags.items()],
    }
    return {"data": [{"traceID": TRACE_ID, "spans": [written], "processes": {}}]}


def javascript_console(each):
    return {
        "traceId": TRACE_ID,
        "id": each["span_id"],
        "parentSpanContext": {"spanId": each["parent_span_id"]},
        "name": "span",
        "timestamp": each["start_time"] * 10**6,
        "duration": 500_000,
        "attributes": each["attributes"],
        "status": {"code": 2 * (each["span_id"] == TOOL)},
    }


def phoenix(each):
    return {
        "name": "span",
        "span_kind": "UNKNOWN",
        "parent_id": each["parent_span_id"],
        "start_time": iso(each["start_time"]),
        "end_time": iso(each["end_time"]),
        "status_code": "ERROR" if each["span_id"] == TOOL else "OK",
        "context.trace_id": TRACE_ID,
        "context.span_id": each["span_id"],
        **{f"attributes.{key}": value for key, value in each["attributes"].items()},
    }


def phoenix_page(each):
    context = {"trace_id": TRACE_ID, "span_id": each["span_id"]}
    kept = {key: value for key, value in phoenix(each).items() if "." not in key}
    return {"data": [{"id": "U3Bhbjox", "context": context, "attributes": each["attributes"], **kept}]}


def check(run):
    assert (run.run_id, inputs(run), run.started_at, run.spent.seconds) == (TRACE_ID, [100, 200], START, 3.5)
    assert exchanges(run) == [[("search", {"q": 1}, "no access")], []]
    assert run.steps[0].calls[0].error


@pytest.mark.parametrize("export", [otlp, protobuf, jaeger, javascript_console, phoenix, phoenix_page])
def test_each_exporter(tmp_path, export):
    check(one_run(tmp_path / "spans.jsonl", map(export, SPANS)))


def test_phoenix_as_parquet(tmp_path):
    pl.DataFrame(map(phoenix, SPANS)).write_parquet(tmp_path / "spans.parquet")
    check(one_run(tmp_path / "spans.parquet"))


def test_messages_in_a_phoenix_data_frame(tmp_path):
    asked = {"tool_call.function.name": "f", "tool_call.function.arguments": '{"q": 1}'}
    reply = {"llm.output_messages": [{"message.role": "assistant", "message.tool_calls": [asked]}]}
    answer = {"llm.input_messages": [{"message.role": "tool", "message.content": "found"}]}
    spans = [phoenix(chat(FIRST, more=reply)), phoenix(chat(LAST, at=1, more=answer))]
    pl.DataFrame(spans).write_parquet(tmp_path / "spans.parquet")
    assert exchanges(one_run(tmp_path / "spans.parquet")) == [[("f", {"q": 1}, "found")], []]


def test_a_trace_joins_across_exporters(tmp_path):
    write(tmp_path / "a.jsonl", map(protobuf, SPANS[:3]))
    write(tmp_path / "b.jsonl", map(jaeger, SPANS[2:]))
    check(one_run(tmp_path))


@pytest.mark.parametrize(
    "names",
    [
        "gen_ai.usage.: input_tokens output_tokens cache_read.input_tokens cache_creation.input_tokens",
        "gen_ai.usage.: prompt_tokens completion_tokens cache_read_input_tokens cache_creation_input_tokens",
        "llm.token_count.: prompt completion prompt_details.cache_read prompt_details.cache_write",
        "ai.usage.: inputTokens outputTokens cachedInputTokens inputTokenDetails.cacheWriteTokens",
    ],
)
def test_names_for_usage(tmp_path, names):
    prefix, names = names.split(":")
    attributes = {
        prefix + name: count for name, count in zip(names.split(), (900, "9", 500.0, 300), strict=True)
    }
    assert one_run(tmp_path / "t.json", [span("a", attributes=attributes)]).steps[0].usage == Usage(
        900, 9, 500, 300
    )


def test_claude_code_counts_cached_tokens_apart(tmp_path):
    counts = {"input_tokens": 10, "output_tokens": 9, "cache_read_tokens": 500, "cache_creation_tokens": 300}
    run = one_run(tmp_path / "t.json", [span("a", attributes={"span.type": "llm_request", **counts})])
    assert run.steps[0].usage == Usage(810, 9, 500, 300)


def test_a_time_in_another_spelling_is_read_or_reported(tmp_path):
    spans = [chat("a", start_time="15.06.2025 15:06:40", end_time="None"), chat("b", start_time="1/2/2025")]
    logs = read_logs(write(tmp_path / "t.json", spans))
    assert (logs.runs[0].started_at, [each.line for each in logs.skipped]) == (START, [2])


def test_messages_in_numbered_attributes(tmp_path):
    asked = {"id": "c", "name": "f", "arguments": '{"q": 1}'}
    first = {f"gen_ai.completion.0.tool_calls.0.{key}": value for key, value in asked.items()}
    second = {
        "gen_ai.prompt.9.role": "assistant",
        "gen_ai.prompt.10.role": "tool",
        "gen_ai.prompt.10.content": "found",
    }
    run = one_run(tmp_path / "t.json", [chat("a", more=first), chat("b", at=1, more=second)])
    assert exchanges(run) == [[("f", {"q": 1}, "found")], []]


def test_messages_in_events(tmp_path):
    asked = [{"toolUse": {"toolUseId": "c", "name": "f", "input": {"q": 1}}}]
    reply = {"name": "gen_ai.choice", "attributes": {"message": json.dumps(asked)}}
    result = {"name": "gen_ai.choice", "attributes": {"message": '[{"text": "found"}]', "id": "c"}}
    run = one_run(
        tmp_path / "t.json", [chat("a", events=[reply]), tool("t", at=1, name="f", events=[result])]
    )
    assert exchanges(run) == [[("f", {"q": 1}, "found")]]


def test_the_summary_of_a_batch_is_no_tool_call(tmp_path):
    run = one_run(tmp_path / "t.json", [chat("a"), tool("t", at=1), tool("m", at=2, name="(merged tools)")])
    assert run.spent.tool_calls == 1


def test_evaluation_results_are_scores(tmp_path):
    result = {"gen_ai.evaluation.name": "correct", "gen_ai.evaluation.score.label": "pass"}
    path = write(
        tmp_path / "t.json", [chat("a", events=[{"name": "gen_ai.evaluation.result", "attributes": result}])]
    )
    assert read_logs(path, score="correct").runs[0].resolved


@pytest.fixture
def console(tmp_path):
    """A real tracer provider, and the file that its console exporter writes."""
    provider = TracerProvider()
    with (tmp_path / "console.txt").open("w") as out:
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        yield provider, tmp_path / "console.txt"


def test_a_real_agent_with_a_sub_agent(console):
    from pydantic_ai import Agent
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.test import TestModel

    provider, path = console
    helper, main = (
        Agent(TestModel(custom_output_text="A coat."), name="helper"),
        Agent(TestModel(), name="main"),
    )
    helper.instrument = main.instrument = InstrumentationSettings(tracer_provider=provider)
    replies = []

    @main.tool_plain
    async def expert(question: str) -> str:
        replies.append(await helper.run(question))
        return replies[0].output

    replies.append(main.run_sync("What shall I wear?"))
    run = one_run(path)
    sent = [[m.usage.input_tokens for m in reply.all_messages() if m.kind == "response"] for reply in replies]
    assert [inputs(member) for member in run.family()] == sent[::-1]
    assert exchanges(run) == [[("expert", {"question": "a"}, "A coat.")], []]
    assert (run.workflow, run.claimed) == ("main", True)


def test_the_span_of_a_guarded_run_adds_no_usage_and_says_that_it_was_stopped(console, monkeypatch):
    provider, path = console
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    tracer = provider.get_tracer("app")
    with tracer.start_as_current_span("request"), Policy(MaxSteps(1)).start(task_id="ticket-1") as guarded:
        tracer.start_span("chat", attributes=chat("a")["attributes"]).end()
        guarded.observe(Step(text="Thinking", usage=Usage(100, 10), model=MODEL))
        guarded.before_call()
    run = one_run(path)
    assert (run.spent.tokens, run.task_id, run.cut_short) == (110, "ticket-1", True)
