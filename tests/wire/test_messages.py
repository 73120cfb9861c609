"""`step_from` on what the providers' own clients give back."""

import anthropic
import openai
import pytest

from stopwise import Step, Usage
from stopwise.core.errors import InputError
from stopwise.wire import step_from
from tests.adapters.script import Reply
from tests.adapters.server import ModelServer
from tests.core.steps import signals_of

ASKED = [{"role": "user", "content": "Find cats"}]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA" * 9000}}


def chat(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        return client.chat.completions.create(model="gpt-4o", messages=ASKED)


def responses(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        return client.responses.create(model="gpt-4o", input=ASKED)


def messages(url):
    with anthropic.Anthropic(base_url=url, api_key="none") as client:
        return client.messages.create(model="claude-haiku-4-5", messages=ASKED, max_tokens=100)


RESULTS = {
    chat: lambda call_id, text: {"role": "tool", "tool_call_id": call_id, "content": text},
    responses: lambda call_id, text: {"type": "function_call_output", "call_id": call_id, "output": text},
    messages: lambda call_id, text: {"type": "tool_result", "tool_use_id": call_id, "content": text},
}


@pytest.mark.parametrize("ask", RESULTS)
def test_a_client_s_response_becomes_a_step(ask):
    with ModelServer() as server:
        server.play("", Reply(calls=[("search", {"q": "cats"}), ("count", {})]), Reply(text="Three cats."))
        calling, answering = ask(server.url), ask(server.url)
    first, second = (call.id for call in step_from(calling).calls)

    step = step_from(calling, [RESULTS[ask](second, "3"), RESULTS[ask](first, "tabby")])
    assert [(c.name, c.arguments, c.result) for c in step.calls] == [
        ("search", {"q": "cats"}, "tabby"),
        ("count", {}, "3"),
    ]
    assert (step.model, step.claim) == (calling.model, False)
    counts = calling.usage.model_dump()
    assert step.usage.output_tokens == (counts.get("completion_tokens") or counts["output_tokens"]) > 0
    assert step_from(calling.model_dump(), {first: "tabby", second: "3"}) == step
    assert (step_from(answering).text, step_from(answering).claim) == ("Three cats.", True)


def completion(usage=None, ending="stop", **message):
    choice = {"message": {"role": "assistant", "content": "a", **message}, "finish_reason": ending}
    return {"choices": [choice], "usage": usage}


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        (None, None),
        ({"completion_tokens": 5}, None),
        ({"prompt_tokens": 5}, Usage(5, estimated=True)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        (
            {
                "completion_tokens": 1,
                "prompt_tokens": 17_903,
                "prompt_tokens_details": {"cached_tokens": 17_817},
            },
            Usage(17_903, 1, 17_817),
        ),
        (
            {"output_tokens": 1, "input_tokens": 17_903, "input_tokens_details": {"cached_tokens": 17_817}},
            Usage(17_903, 1, 17_817),
        ),
        (
            {"output_tokens": 1, "input_tokens": 86, "cache_read_input_tokens": 17_817},
            Usage(17_903, 1, 17_817),
        ),
        (
            {"completion_tokens": 1, "prompt_tokens": 17_903, "cache_read_input_tokens": 17_817},
            Usage(17_903, 1, 17_817),
        ),
        (
            {
                "input_tokens": 5,
                "output_tokens": 0,
                "cache_creation_input_tokens": 90,
                "cache_creation": {"ephemeral_1h_input_tokens": 60},
            },
            Usage(95, 0, 0, 90, 60),
        ),
        ({"prompt_tokens": 7, "completion_tokens": 104, "reasoning_tokens": 989}, Usage(7, 1093)),
        ({"prompt_tokens": 7, "completion_tokens": 104, "total_tokens": 1100}, Usage(7, 1093)),
        ({"completion_tokens": 5, "total_tokens": 105}, Usage(100, 5)),
        ({"total_tokens": 105}, Usage(105, estimated=True)),
        (
            {
                "prompt_tokens": 86,
                "completion_tokens": 1,
                "total_tokens": 987,
                "prompt_cache_hit_tokens": 900,
            },
            Usage(986, 1, 900),
        ),
        (
            {"input_tokens": 7, "output_tokens": 1093, "output_tokens_details": {"reasoning_tokens": 989}},
            Usage(7, 1093),
        ),
    ],
)
def test_input_includes_the_cache_and_output_includes_reasoning(reported, usage):
    assert step_from(completion(reported)).usage == usage


@pytest.mark.parametrize(
    "response",
    [
        completion(ending="length"),
        {"status": "incomplete", "output": [{"type": "message", "role": "assistant", "content": "a"}]},
        {"stop_reason": "max_tokens", "content": [{"type": "text", "text": "a"}]},
        {"stop_reason": "pause_turn", "content": [{"type": "text", "text": "a"}]},
    ],
)
def test_a_reply_that_was_cut_off_is_no_claim(response):
    assert (step_from(response).text, step_from(response).claim) == ("a", False)


CALLING = {"content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}]}


def result_of(content, **block):
    message = {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "c", "content": content, **block}],
    }
    (call,) = step_from(CALLING, message).calls
    return call


def test_results_keep_their_errors_and_their_data():
    assert result_of("no", is_error=True).error
    assert step_from(CALLING, {"c": KeyError("x")}).calls[0].error
    assert step_from(CALLING, {"c": {"rows": [1]}}).calls[0].result == {"rows": [1]}


def test_images_are_not_counted_as_text_and_differ_from_one_another():
    caption, other = {"type": "text", "text": "The screen"}, IMAGE | {"source": {"data": "BBBB"}}
    assert isinstance(result_of([IMAGE]).result, bytes)
    (measured,) = signals_of([Step(calls=[result_of([caption, IMAGE, other])])])
    assert measured.calls[0].result_tokens == 2 * 1500 + 3
    assert result_of([caption, IMAGE]).result != result_of([caption, other]).result


def test_arguments_that_are_not_json_stay_text():
    broken = {"id": "c", "function": {"name": "look", "arguments": '{"q": '}}
    assert step_from(completion(tool_calls=[broken])).calls[0].arguments == '{"q": '


@pytest.mark.parametrize(
    ("response", "results", "message"),
    [
        (iter(()), (), "not a response"),
        ({"choices": "a"}, (), "cannot be read"),
        (CALLING, {"typo": "a"}, "no tool call with the id 'typo'"),
        (CALLING, ["a"], "must name its call"),
    ],
)
def test_what_is_no_response_or_no_result_is_refused(response, results, message):
    with pytest.raises(InputError, match=message):
        step_from(response, results)
