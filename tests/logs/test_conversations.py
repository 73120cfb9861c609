"""Lists of messages, and logged calls to providers."""

import json

import pytest

from stopwise.core.step import Usage
from stopwise.logs import read_logs
from tests.logs.builders import anthropic_stream, chat, chat_pairs, steps_of, tool_use, write

ANTHROPIC = [
    {"role": "user", "content": "Where is my bag?"},
    {"role": "assistant", "content": [tool_use("c1", "look", tag=7)]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "in Oslo"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "It is in Oslo."}]},
]
RESPONSES = [
    {"role": "user", "content": "Where is my bag?"},
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c1", "name": "look", "arguments": '{"tag": 7}'},
    {"type": "function_call_output", "call_id": "c1", "output": "in Oslo"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It is in Oslo."}]},
]


def is_the_bag_run(run):
    first, last = (step.content for step in run.steps)
    assert [(call.name, call.arguments, call.result) for call in first.calls] == [
        ("look", {"tag": 7}, "in Oslo")
    ]
    assert (last.text, last.claim, last.after_human, first.claim) == ("It is in Oslo.", True, False, False)
    return True


@pytest.mark.parametrize("messages", [chat(), ANTHROPIC, RESPONSES])
@pytest.mark.parametrize(
    "spell",
    [
        lambda messages: json.dumps({"messages": messages}),
        lambda messages: json.dumps({"traj": messages}, indent=2),
        lambda messages: json.dumps(messages),
        lambda messages: "\n".join(map(json.dumps, messages)),
    ],
)
def test_each_provider_s_messages_in_each_wrapping(tmp_path, messages, spell):
    (tmp_path / "bag.json").write_text(spell(messages))
    (run,) = read_logs(tmp_path, keep_text=True, strict=True).runs
    assert is_the_bag_run(run)
    assert (run.run_id, run.spent.estimated, run.spent.cost_usd) == ("bag", True, None)


def test_estimates_grow_with_the_history(tmp_path):
    messages = [
        *chat("x" * 4000),
        {"role": "user", "content": "y" * 400},
        {"role": "assistant", "content": "z"},
    ]
    first, _, last = steps_of(read_logs(write(tmp_path / "c.jsonl", {"messages": messages})))
    assert 1000 < first.usage.input_tokens < 1010 < 1100 < last.usage.input_tokens < 1130
    assert last.after_human


def test_runs_without_ids_are_numbered_and_trials_share_a_task(tmp_path):
    write(tmp_path / "bare.jsonl", chat(), chat())
    write(tmp_path / "trials.json", [{"task_id": 4, "trial": trial, "traj": chat()} for trial in (0, 1)])
    names = [(run.run_id, run.task_id) for run in read_logs(tmp_path).runs]
    assert names == [("bare:1", "bare:1"), ("bare:2", "bare:2"), ("4-0", "4"), ("4-1", "4")]


def test_a_run_s_total_keeps_its_one_hour_cache_writes(tmp_path):
    usage = {"input_tokens": 200, "output_tokens": 9, "cache_creation_input_tokens": 800}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 600}
    steps = steps_of(read_logs(write(tmp_path / "c.json", {"messages": chat(), "usage": usage})))
    assert steps[0].usage + steps[1].usage == Usage(1000, 9, 0, 800, 600, estimated=True)


def test_half_a_total_is_an_estimate_even_for_one_step(tmp_path):
    path = write(tmp_path / "c.json", {"messages": chat()[:3], "usage": {"prompt_tokens": 200}})
    assert steps_of(read_logs(path))[0].usage == Usage(200, estimated=True)


def test_requests_that_repeat_the_history_are_one_run(tmp_path):
    path = write(tmp_path / "requests.jsonl", *({"messages": chat()[:length]} for length in (2, 4, 5)))
    (run,) = read_logs(path, keep_text=True, strict=True).runs
    assert is_the_bag_run(run)


def test_interleaved_calls_are_sorted_into_their_conversations(tmp_path):
    conversations = [chat_pairs(chat(question), question) for question in ("Bag?", "Case?", "Box?")]
    path = write(
        tmp_path / "calls.jsonl", *(pair for pairs in zip(*conversations, strict=True) for pair in pairs)
    )
    runs = read_logs(path, keep_text=True).runs
    assert [run.steps[0].content.prompt for run in runs] == [
        "Be brief.\nBag?",
        "Be brief.\nCase?",
        "Be brief.\nBox?",
    ]
    assert all(map(is_the_bag_run, runs))


def test_two_attempts_at_one_question_are_two_runs(tmp_path):
    first, second = chat_pairs(chat(), "a"), chat_pairs(chat(), "b")
    path = write(tmp_path / "calls.jsonl", first[0], second[0], first[1], second[1])
    assert [is_the_bag_run(run) for run in read_logs(path, keep_text=True).runs] == [True, True]


def test_a_conversation_with_a_file_for_each_call_is_one_run(tmp_path):
    for number, pair in zip((9, 10), chat_pairs(chat()), strict=True):
        write(tmp_path / f"call-{number}.json", pair)
    (run,) = read_logs(tmp_path, keep_text=True).runs
    assert is_the_bag_run(run)


def test_responses_are_chained_by_their_previous_id(tmp_path):
    def call(name, sent, output, **request):
        response = {"id": name, "object": "response", "output": output, "usage": {"input_tokens": 9}}
        return {"request": {"input": sent, **request}, "response": response}

    calls = (
        call("r1", "Bag?", RESPONSES[1:3]),
        call("r2", RESPONSES[3:4], RESPONSES[4:], previous_response_id="r1"),
    )
    (run,) = read_logs(write(tmp_path / "calls.jsonl", *calls), keep_text=True).runs
    assert is_the_bag_run(run)


def test_a_failed_call_is_reported_and_a_repeated_line_counts_once(tmp_path):
    first, second = chat_pairs(chat())
    logs = read_logs(write(tmp_path / "calls.jsonl", first, first, {"request": {}, "error": "429"}, second))
    assert (logs.runs[0].spent.tokens, [entry.line for entry in logs.skipped]) == (220, [3])


def test_a_server_that_gives_every_response_one_id_loses_no_call(tmp_path):
    for name in ("Bag?", "Case?"):
        pairs = chat_pairs(
            [{"role": "user", "content": name}, {"role": "assistant", "content": f"No {name}"}]
        )
        write(tmp_path / f"{name[:-1]}.jsonl", *pairs)
    assert [run.spent.tokens for run in read_logs(tmp_path).runs] == [110, 110]


def test_a_stream_s_last_usage_replaces_its_first(tmp_path):
    (step,) = steps_of(
        read_logs(write(tmp_path / "s.jsonl", *anthropic_stream()), keep_text=True, strict=True)
    )
    assert (step.usage.input_tokens, step.usage.output_tokens) == (50, 30)
    assert (step.content.text, step.content.calls[0].arguments) == ("One moment.", {"tag": 7})
