import os
import random
import signal
import stat
import subprocess
import sys
import time
from itertools import pairwise

import pytest

from stopwise import AgentLoop, Grant, MaxSteps, Policy, StopwiseError
from stopwise.logs import read_logs
from stopwise.verify import Goal, Never
from tests.live.agents import counter, work

KILLS = 200


def test_a_checkpoint_is_private_and_goes_when_the_run_has_finished(tmp_path):
    loop = AgentLoop(counter(6), policy=Policy(MaxSteps(4)), checkpoint=tmp_path)
    loop.run_sync(run_id="r", task_id="t")
    (path,) = loop.checkpoints()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(StopwiseError, match="resume it"):
        loop.run_sync(run_id="r")
    outcome = loop.resume_sync(path, Grant(steps=2))
    assert (outcome.answer, outcome.task_id, outcome.spent.cost_usd) == ("answer 6", "t", 0.6)
    assert list(tmp_path.iterdir()) == []


def test_odd_values_come_back_from_a_checkpoint(tmp_path):
    odd = {"name": "\udc80", "big": 2**80, "raw": b"\xff", "by_number": {1: ["\udc80", 1.5, None, True]}}
    loop = AgentLoop(counter(3), policy=Policy(MaxSteps(2)), checkpoint=tmp_path)
    assert loop.run_sync(odd).faults == ()
    assert loop.resume_sync(loop.checkpoints()[0], Grant(steps=1)).state == odd | {"n": 3, "history": [1, 2]}


def test_a_call_that_was_killed_counts_as_its_reservation(tmp_path):
    script = (
        "import os, sys; from stopwise import *; dollars = lambda state: Estimate(cost_usd=2)\n"
        "AgentLoop(lambda state: os._exit(9), estimate=dollars, checkpoint=sys.argv[1]).run_sync()"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == 9
    loop = AgentLoop(counter(1), checkpoint=tmp_path)
    spent = loop.resume_sync(loop.checkpoints()[0]).spent
    assert (spent.cost_usd, spent.estimated) == (2.1, True)


def test_a_checkpoint_grows_with_the_run_and_no_faster(tmp_path):
    def step(state):
        return {"messages": [*state["messages"], {"text": "x" * 100}]}, work(state.version)

    sizes = []
    for steps in (30, 300):
        loop = AgentLoop(step, policy=Policy(MaxSteps(steps)), checkpoint=tmp_path / str(steps))
        loop.run_sync({"messages": []})
        sizes.append(loop.checkpoints()[0].stat().st_size)
    assert sizes[1] < 11 * sizes[0]


def test_a_run_that_is_going_on_cannot_be_resumed(tmp_path):
    def step(state):
        with pytest.raises(StopwiseError, match="still going on"):
            loop.resume_sync(loop.checkpoints()[0])
        return state, work(1), "checked"

    loop = AgentLoop(step, checkpoint=tmp_path)
    assert loop.run_sync().answer == "checked"


def test_a_state_that_was_never_verified_is_checked_on_resuming(tmp_path):
    def interrupt(state):
        if state["n"] == 3:
            raise KeyboardInterrupt

    guard = Never(interrupt, "")
    guard.timeout = None
    with pytest.raises(KeyboardInterrupt):
        AgentLoop(counter(), verify=guard, checkpoint=tmp_path).run_sync()
    loop = AgentLoop(counter(), verify=Never(lambda state: state["n"] == 3, "three"), checkpoint=tmp_path)
    outcome = loop.resume_sync(loop.checkpoints()[0])
    assert (outcome.status, outcome.state["n"], outcome.spent.steps) == ("violated", 2, 3)


@pytest.mark.parametrize("content", [b"", b"not a checkpoint at all", b"\0\0\0\0\0\0\0\x02\xc1\xc1"])
def test_another_file_is_refused_and_left_alone(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(StopwiseError, match="checkpoint"):
        AgentLoop(counter()).resume_sync(tmp_path / "file")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": content}


def kill_again_and_again(folder):
    """Resumes one run in a new process each time, and prints the last step that each saw acknowledged."""
    chance, count = random.Random(0), counter()

    def step(state):
        os.write(writer, b"%d " % state.version)
        return count(state)

    loop = AgentLoop(
        step, policy=Policy(MaxSteps(10**6)), record=f"{folder}/runs", checkpoint=f"{folder}/saved"
    )
    for _ in range(KILLS):
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            try:
                saved = loop.checkpoints()
                loop.resume_sync(saved[0]) if saved else loop.run_sync()
            finally:
                os._exit(1)
        os.close(writer)
        with os.fdopen(reader, "rb", buffering=0) as pipe:
            first = pipe.read(4096)
            time.sleep(chance.uniform(0, 0.002))
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            acknowledged = (first + pipe.read()).split()
        print(int(acknowledged[0]), int(acknowledged[-1]))


def test_a_run_killed_at_random_points_loses_nothing_and_resumes(tmp_path):
    preload = "import sys, filelock, stopwise.wire.policy_file, tests.live.test_checkpoint as test"
    script = f"{preload}; test.kill_again_and_again(sys.argv[1])"
    output = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True
    ).stdout
    lives = [tuple(map(int, line.split())) for line in output.splitlines()]
    assert len(lives) == KILLS
    assert all(began >= ended for (_, ended), (began, _) in pairwise(lives))
    last = lives[-1][1]
    assert len(read_logs(tmp_path / "runs").runs[0].steps) >= last > KILLS / 4

    loop = AgentLoop(
        counter(last + 5),
        policy=Policy(MaxSteps(10**6)),
        verify=Goal(lambda s: True),
        record=tmp_path / "runs",
        checkpoint=tmp_path / "saved",
    )
    outcome = loop.resume_sync(loop.checkpoints()[0])
    assert outcome.state["history"] == list(range(1, last + 5))
    assert outcome.spent.cost_usd == pytest.approx((last + 5) / 10)
    (run,) = read_logs(tmp_path / "runs").runs
    assert [signals.steps for signals in run.steps] == list(range(1, last + 6))
