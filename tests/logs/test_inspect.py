import json
import sys
from importlib import import_module

import pytest

from stopwise.core.errors import InputError
from stopwise.core.step import Usage
from stopwise.logs import read_logs
from tests.logs.spans import exchanges, inputs, one_run

zipfile = import_module("zipfile" if sys.version_info >= (3, 14) else "backports.zstd.zipfile")

HEADER = {"version": 2, "eval": {"task": "trip", "model": "openai/gpt-4o-mini"}}
COUNTS = {"input_tokens": 100, "input_tokens_cache_read": 50, "output_tokens": 10, "total_tokens": 160}
ASKED = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "c", "function": "ask", "arguments": {"q": 1}}],
}
POOL = [{"role": "user", "content": "attachment://0"}, ASKED, {"role": "tool", "content": "attachment://1"}]
TEXTS = ["What shall I wear?", "A coat."]


def event(kind, second, **fields):
    return {"event": kind, "timestamp": f"2025-06-01T10:00:0{second}+00:00", **fields}


def model(second, message=None, usage=COUNTS, **fields):
    output = {"choices": [{"message": message or {"role": "assistant", "content": "Done."}}], "usage": usage}
    return event("model", second, model="openai/gpt-4o-mini", output=output, **fields)


EVENTS = [
    model(0, usage=None, error="rate limit"),
    model(1, ASKED, input=[], input_refs=[[0, 1]]),
    event("span_begin", 2, id="t", type="tool", name="ask"),
    event("tool", 2, id="c", function="ask", arguments={"q": 1}, result="attachment://1"),
    model(3, span_id="t"),
    event("compaction", 4),
    model(5, input_refs=[[0, 1], [1, 3]]),
    event("span_begin", 6, id="s", type="scorer", name="grader"),
    model(7, span_id="s"),
]
SHELL = {
    "id": "a",
    "epoch": 2,
    "scores": {"match": {"value": "C"}, "rubric": {"value": {"tone": "P", "note": "hm"}}},
}
SAMPLE = SHELL | {"events": EVENTS, "events_data": {"messages": POOL}, "attachments": dict(enumerate(TEXTS))}
MEMBER = "samples/a_epoch_2"


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as packed:
        for name, content in members.items():
            packed.writestr(name, content if isinstance(content, str) else json.dumps(content))
    return path


def sample_run(tmp_path, **fields):
    return one_run(tmp_path / "log.json", [HEADER | {"samples": [{"id": 1, **fields}]}])


def check(run):
    assert (run.run_id, run.task_id, run.workflow, run.claimed) == ("trip/a/2", "trip/a", "trip", True)
    assert [step.usage for step in run.steps] == [Usage(150, 10, 50)] * 2
    assert exchanges(run) == [[("ask", {"q": 1}, "A coat.")], []]
    assert (run.steps[0].content.prompt, run.steps[1].after_compaction) == (TEXTS[0], True)
    assert ([child.workflow for child in run.children], run.spent.tokens) == (["ask", "grader"], 640)
    assert run.scores == {"match": 1, "rubric.tone": 0.5}


def test_json(tmp_path):
    check(one_run(tmp_path / "log.json", [HEADER | {"samples": [SAMPLE]}]))


@pytest.mark.parametrize("header", ["header.json", "_journal/start.json"])
def test_an_archive_finished_or_not(tmp_path, header):
    check(one_run(archive(tmp_path / "log.eval", {header: HEADER, f"{MEMBER}.json": SAMPLE})))


def test_a_sample_in_chunks(tmp_path):
    chunks = {"sample": SHELL, "events/4": EVENTS[4:], "events/0": EVENTS[:4], "events/stats": {}}
    chunks |= {"messages/0": POOL, "attachments/0": TEXTS}
    members = {f"{MEMBER}/{name}.json": content for name, content in chunks.items()}
    check(one_run(archive(tmp_path / "log.eval", {"header.json": HEADER, **members})))


def test_a_log_in_both_forms_counts_once(tmp_path):
    archive(tmp_path / "log.eval", {"header.json": HEADER, f"{MEMBER}.json": SAMPLE})
    (tmp_path / "log.json").write_text(json.dumps(HEADER | {"samples": [SAMPLE]}))
    check(one_run(tmp_path))


def test_a_damaged_sample_is_reported_and_the_rest_are_read(tmp_path):
    members = {"header.json": HEADER, "samples/b_epoch_1.json": '{"id": "b", "ev', f"{MEMBER}.json": SAMPLE}
    logs = read_logs(archive(tmp_path / "log.eval", members))
    assert len(logs.runs) == 1
    assert [each.cause for each in logs.skipped] == [
        "samples/b_epoch_1.json: it ends in the middle of a record"
    ]


@pytest.mark.parametrize(
    ("member", "cause"), [("[Content_Types].xml", "as CSV"), ("a.txt", "unpack it first")]
)
def test_other_archives_are_named(tmp_path, member, cause):
    with pytest.raises(InputError, match=cause):
        read_logs(archive(tmp_path / "other.zip", {member: ""}))


def test_an_archive_that_is_cut_short(tmp_path):
    path = archive(tmp_path / "log.eval", {"header.json": HEADER})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged or cut short"):
        read_logs(path)


def test_older_logs_have_cached_tokens_inside_and_events_nested(tmp_path):
    old = COUNTS | {"total_tokens": 110}
    events = [
        model(1, ASKED, old),
        event(
            "tool",
            2,
            id="c",
            function="ask",
            result="",
            error={"message": "no"},
            events=[model(3, usage=old)],
        ),
        event("step", 4, action="begin", type="scorer", name="grader"),
        model(5, usage=old),
    ]
    run = sample_run(tmp_path, events=events, limit={"type": "message"})
    assert [inputs(member) for member in run.family()] == [[100]] * 3
    assert (exchanges(run), run.steps[0].errors, run.claimed) == ([[("ask", {"q": 1}, "no")]], 1, False)


def test_a_logged_cost_wins_and_a_cached_reply_is_free(tmp_path):
    run = sample_run(tmp_path, events=[model(1, usage=COUNTS | {"total_cost": 0.5}), model(2, cache="read")])
    assert (run.spent.steps, run.spent.tokens, run.spent.cost_usd) == (2, 160, 0.5)


def test_a_log_without_events(tmp_path):
    messages = [ASKED, {"role": "tool", "tool_call_id": "c", "content": "A coat."}, {"role": "assistant"}]
    run = sample_run(tmp_path, messages=messages, model_usage={"openai/gpt-4o-mini": COUNTS})
    assert (exchanges(run), run.spent.tokens) == ([[("ask", {"q": 1}, "A coat.")], []], 160)
