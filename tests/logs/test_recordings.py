import shutil
from pathlib import Path

import pytest

from stopwise import AgentLoop, Grant, MaxSteps, Policy, Step, ToolCall, Usage, Verdict
from stopwise.logs import read_logs

SAMPLES = Path(__file__).parent / "samples"


def step(number=0, model="gpt-4o", **fields):
    return Step(
        usage=Usage(100, 10), model=model, calls=[ToolCall("look", number, f"page {number}")], **fields
    )


def only_run(folder, **options):
    (run,) = read_logs(folder, **options).runs
    return run


def test_a_stored_recording_of_version_1_still_opens():
    run = only_run(SAMPLES / "recording_v1.jsonl", strict=True)
    assert (run.task_id, run.resolved, run.spent.steps, run.spent.tokens) == ("ticket-1", True, 2, 220)


def test_a_verified_run_needed_the_steps_up_to_its_lasting_pass(tmp_path):
    with Policy().start(record=tmp_path, task_id="t", workflow="w") as live:
        for number, passed in enumerate([True, False, True, True], 1):
            live.observe(step(number, claim=number == 4))
            live.verdict(Verdict.complete() if passed else Verdict.incomplete("no"), claimed=number == 4)
    run = only_run(tmp_path)
    assert (run.resolved, run.needed_steps, run.claimed, run.cut_short) == (True, 3, True, False)
    assert (run.task_id, run.workflow, run.spent) == ("t", "w", live.outcome.spent)


def test_steps_after_a_person_s_new_instruction_were_needed(tmp_path):
    with Policy().start(record=tmp_path) as live:
        for turn in range(3):
            live.observe(step(turn, claim=True, after_human=turn > 0))
            live.verdict(Verdict.complete())
    assert only_run(tmp_path).needed_steps == 3


@pytest.mark.parametrize(("verdict", "resolved"), [(None, None), (Verdict.violation("no"), False)])
def test_only_a_verdict_says_whether_a_run_was_resolved(tmp_path, verdict, resolved):
    with Policy().start(record=tmp_path) as live:
        live.observe(step(claim=True))
        if verdict is not None:
            live.verdict(verdict)
    assert (only_run(tmp_path).resolved, only_run(tmp_path).cut_short) == (resolved, False)


def test_a_refused_claim_at_a_run_s_own_end_is_a_failure(tmp_path):
    with Policy().start(record=tmp_path) as live:
        live.observe(step(claim=True))
        live.verdict(Verdict.incomplete("no"))
    assert (only_run(tmp_path).resolved, only_run(tmp_path).cut_short) == (False, False)


@pytest.mark.parametrize("killed", [False, True])
def test_a_run_cut_short_is_no_failure_whatever_its_label(tmp_path, killed):
    live = Policy(MaxSteps(1)).start(record=tmp_path, run_id="r")
    live.observe(step())
    if not killed:
        live.finish()
    run = only_run(tmp_path, labels={"r": False})
    assert (run.cut_short, run.resolved, run.spent.tokens) == (True, None, 110)


@pytest.mark.parametrize("folder", ["first", "elsewhere"])
def test_a_resumed_run_is_one_run(tmp_path, folder):
    def agent(state):
        return (state, step(state.version), "done") if state.version == 2 else (state, step(state.version))

    loop = AgentLoop(agent, policy=Policy(MaxSteps(2)))
    stopped = loop.run_sync({}, record=tmp_path / "first")
    assert loop.resume_sync(stopped, Grant(steps=5), record=tmp_path / folder)
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    run = only_run(tmp_path)
    assert ([each.steps for each in run.steps], run.spent.tokens, run.cut_short) == ([1, 2, 3], 330, False)


def test_an_id_that_was_used_twice_is_two_runs(tmp_path):
    for _ in range(2):
        with Policy().start(record=tmp_path, run_id="r") as live:
            live.observe(step(claim=True))
    assert [run.run_id for run in read_logs(tmp_path).runs] == ["r", "r#2"]


@pytest.mark.parametrize("model", ["gpt-4o", "acme-1"])
def test_a_sub_agent_counts_once_and_a_price_can_be_given_afterwards(tmp_path, model):
    with Policy().start(record=tmp_path) as parent:
        with Policy().start(parent=parent) as child:
            child.observe(step(model=model, claim=True))
        parent.observe(step(claim=True))
    run = only_run(tmp_path, prices={"acme-1": {"input": 2.5, "output": 10}})
    assert (len(run.children), run.spent.tokens, run.steps[0].tokens) == (1, 220, 220)
    assert run.spent.cost_usd == pytest.approx(0.0007)
    assert run.steps[0] in run.records
