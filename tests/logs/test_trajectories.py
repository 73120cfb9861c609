"""ATIF and mini-swe-agent."""

import pytest

from stopwise.logs import read_logs
from tests.logs.builders import atif, atif_step, chat_call, mini_swe, mini_swe_run, steps_of, write


def test_atif_steps_have_their_calls_usage_and_logged_cost(tmp_path):
    metrics = {"prompt_tokens": 17_903, "cached_tokens": 17_817, "completion_tokens": 104, "cost_usd": 0.5}
    step = atif_step(model_name="other", metrics=metrics | {"extra": {"reasoning_tokens": 989}})
    (found,) = steps_of(read_logs(write(tmp_path / "t.json", atif(steps=[step])), keep_text=True))
    assert (found.usage.input_tokens, found.usage.output_tokens, found.step_cost_usd) == (17_903, 1093, 0.5)
    assert (found.model, found.content.calls[0].result) == ("other", "three cats")


def test_atif_marks_people_and_compaction_and_leaves_out_what_no_model_did(tmp_path):
    steps = [
        atif_step(),
        {"source": "user", "message": "Dogs, rather"},
        atif_step(llm_call_count=0),
        atif_step(),
        {
            "source": "system",
            "message": "Summarised",
            "extra": {"context_management": {"type": "compaction"}},
        },
        atif_step(),
    ]
    found = steps_of(read_logs(write(tmp_path / "t.json", atif(steps=steps))))
    assert [(s.after_human, s.after_compaction) for s in found] == [
        (False, False),
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize("later_id", ["a1", "a1-cont-1"])
def test_an_atif_run_goes_on_in_the_file_that_it_names(tmp_path, later_id):
    write(tmp_path / "t.json", atif(continued_trajectory_ref="t.cont-1.json"))
    write(tmp_path / "t.cont-1.json", atif(later_id, [atif_step(is_copied_context=True), atif_step("dogs")]))
    (run,) = read_logs(tmp_path, keep_text=True).runs
    assert [step.content.calls[0].arguments["q"] for step in run.steps] == ["cats", "dogs"]
    assert (run.run_id, run.steps[1].after_compaction, run.spent.tokens) == ("a1", True, 220)


@pytest.mark.parametrize("reference", [{"session_id": "helper"}, {"trajectory_path": "helper-file.json"}])
def test_atif_sub_agents_count_whether_nested_or_referred_to(tmp_path, reference):
    delegating = atif_step(observation={"results": [{"subagent_trajectory_ref": [reference]}]})
    write(tmp_path / "t.json", atif(steps=[delegating], subagent_trajectories=[atif()]))
    write(tmp_path / "helper-file.json", atif("helper"))
    (run,) = read_logs(tmp_path).runs
    assert (len(run.children), run.spent.tokens, run.steps[-1].tokens) == (2, 330, 330)


def test_commands_in_fenced_blocks_get_their_unwrapped_output(tmp_path):
    (run,) = read_logs(write(tmp_path / "t.json", mini_swe_run()), keep_text=True).runs
    calls = [(c.arguments["command"], c.result, c.error) for step in run.steps for c in step.content.calls]
    assert calls == [("make", "no target", True), ("submit", "diff --git a/x b/x", False)]
    assert [(step.claim, step.after_human) for step in run.steps] == [(False, False), (True, False)]


def test_commands_in_tool_calls_and_shortened_output(tmp_path):
    long = (
        "<returncode>0</returncode>\n<warning>\nToo long.\n</warning><output_head>\nfirst\n</output_head>\n"
        "<elided_chars>\n9 characters elided\n</elided_chars>\n<output_tail>\nlast\n</output_tail>"
    )
    turn = chat_call("c1", command="ls"), {"role": "tool", "tool_call_id": "c1", "content": long}
    path = write(tmp_path / "t.json", mini_swe(turn, ("No command.", "Give one."), status="LimitsExceeded"))
    (run,) = read_logs(path, keep_text=True).runs
    assert (run.steps[0].content.calls[0].result, run.steps[0].calls[0].error) == ("first\nlast\n", False)
    assert (run.claimed, run.steps[1].claim, run.steps[1].calls) == (False, False, ())
