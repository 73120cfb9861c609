import asyncio
import itertools
import sys
import time
from dataclasses import dataclass

import psutil
import pydantic
import pytest

from stopwise import State, StopwiseError
from stopwise.verify import (
    COMPLETE,
    INCOMPLETE,
    VIOLATION,
    Check,
    Command,
    Files,
    Goal,
    Never,
    RequiredKeys,
    Schema,
    Tests,
    Unchanged,
    Verdict,
)

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def judge(verifier, answer=None, claimed=True, **values):
    return verifier.run_sync(values, answer) if claimed else asyncio.run(verifier(State(values)))


def giving(status):
    return Check(lambda state: Verdict(status, status.value))


@pytest.mark.parametrize(("a", "b"), list(itertools.product([COMPLETE, INCOMPLETE, VIOLATION], repeat=2)))
def test_any_violation_wins_under_both_operators(a, b):
    both = VIOLATION if VIOLATION in (a, b) else COMPLETE if a is b is COMPLETE else INCOMPLETE
    either = VIOLATION if VIOLATION in (a, b) else COMPLETE if COMPLETE in (a, b) else INCOMPLETE
    assert judge(giving(a) & giving(b)).status is both
    assert judge(giving(a) | giving(b)).status is either


def test_a_guard_is_no_alternative_to_the_goal():
    assert judge(giving(INCOMPLETE) | Never(lambda s: False, "no")).status is INCOMPLETE
    assert judge(giving(COMPLETE) | Never(lambda s: 1 / 0, "no")).status is INCOMPLETE


def test_a_guard_stays_one_when_it_is_wrapped():
    guard = Never(lambda s: False, "no")
    for wrapped in (Check(guard, every_step=False), Check(lambda state: guard(state))):
        assert judge(wrapped).guard
        assert judge(wrapped & wrapped).guard
        assert judge(wrapped | giving(INCOMPLETE)).status is INCOMPLETE
        passed = judge(wrapped | giving(COMPLETE))
        assert (passed.status, passed.guard) == (COMPLETE, False)


def test_plain_functions_combine_and_their_feedback_is_joined():
    async def has_title(state):
        return Verdict.incomplete("no title", "Add a title.")

    verdict = judge(has_title & RequiredKeys("body") & (lambda state: True))
    assert verdict.feedback == "Add a title.\nstill missing: body"


async def hangs(state):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    "function",
    [
        lambda s: 1 / 0,
        lambda s: next(iter([])),
        lambda s: time.sleep(5),
        hangs,
        lambda s: "complete",
        lambda s: None,
    ],
)
def test_a_verifier_that_breaks_never_passes(function):
    verdict = judge(Check(function, timeout=0.05))
    assert (verdict.status, verdict.fault) == (INCOMPLETE, True)


def test_required_keys():
    verifier = RequiredKeys("count", "report.title")
    assert judge(verifier, count=0, report={"title": "t"})
    assert judge(verifier, count=None, report={"title": " "}).metadata == {
        "missing": ["count", "report.title"]
    }


class Model(pydantic.BaseModel):
    pages: int


@dataclass
class Data:
    pages: int


@pytest.mark.parametrize("schema", [Model, Data, Model.model_json_schema()])
def test_schemas(schema):
    for good in ({"pages": 3}, Model(pages=3), Data(3), '{"pages": 3}', '```json\n{"pages": 3}\n```'):
        assert judge(Schema(schema), good)
    for bad in ({"pages": "many"}, {}, "three pages", None):
        verdict = judge(Schema(schema), bad)
        assert (verdict.status, verdict.fault) == (INCOMPLETE, False)
    assert "pages" in judge(Schema(schema), {"pages": "many"}).reason
    assert judge(Schema(schema, of="draft"), claimed=False, draft={"pages": 1})


def test_files(tmp_path):
    verifier = Files("out/*.csv", contains="total", cwd=tmp_path)
    assert judge(verifier).reason == "out/*.csv does not exist"
    (tmp_path / "out").mkdir()
    for text, reason in [
        ("", "out/*.csv is empty"),
        ("a", "out/*.csv does not contain 'total'"),
        ("total", ""),
    ]:
        (tmp_path / "out/a.csv").write_text(text)
        assert judge(verifier).reason == reason
    guard = Unchanged("out", cwd=tmp_path)
    assert judge(guard)
    (tmp_path / "out/a.csv").unlink()
    assert judge(guard).status is VIOLATION


def test_a_command_runs_only_on_a_claim_unless_asked(tmp_path):
    assert not judge(Command("touch ran", cwd=tmp_path), claimed=False)
    assert not (tmp_path / "ran").exists()
    assert judge(Command("touch ran", cwd=tmp_path, every_step=True), claimed=False)


def test_a_command_has_no_shell_and_gives_its_output_as_feedback():
    verdict = judge(Command([sys.executable, "-c", "import sys; sys.exit(sys.argv[1])", "$HOME; `id`"]))
    assert verdict.feedback.endswith("status 1:\n$HOME; `id`")
    assert judge(Command("no-such-program")).fault


def test_a_failure_piped_into_a_success_is_no_pass():
    for command in (
        "false | cat",
        "false|cat",
        "false; true",
        "echo a#b | false",
        "true &> x",
        ["false", "|", "cat"],
        ["sh", "-c", "false | cat"],
    ):
        with pytest.raises(StopwiseError):
            Command(command)
    assert not judge(Command(["bash", "-c", "false | cat"]))
    assert not judge(Command("env A=1 bash -lc 'false | cat'"))
    assert not judge(Command(["bash", "-Eeuc", "false | cat"]))
    assert judge(Command("bash --norc -c 'true | cat'"))
    assert judge(Command("echo '|' 'a|b'"))


def test_a_time_out_ends_the_commands_children(tmp_path):
    script = "sleep 60 & echo $! > pids; setsid sleep 60 & echo $! >> pids; wait"
    verdict = judge(Command(["bash", "-c", script], cwd=tmp_path, timeout=1))
    assert verdict.fault
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    assert len(pids) == 2
    time.sleep(0.1)
    assert not [p for p in psutil.process_iter() if p.pid in pids and p.status() != psutil.STATUS_ZOMBIE]


PASSES = "def test_a(): pass\n"
SKIPS = PASSES + "import pytest\n@pytest.mark.skip\ndef test_b(): assert 0\n"


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        (PASSES, {}, "1 of 1 tests passed"),
        (PASSES + "def test_b(): assert 0\n", {}, "1 of 2 tests failed: test_it.test_b"),
        ("print('5 passed')", {}, "0 tests ran, and at least 1 must"),
        (SKIPS, {}, "1 of 2 tests were skipped, and must run: test_it.test_b"),
        (SKIPS, {"may_skip": ["*test_b"]}, "1 of 2 tests passed"),
        (PASSES, {"at_least": 2}, "1 tests ran, and at least 2 must"),
        ("import os; os._exit(0)", {}, "the test runner wrote no report, and exited with status 0"),
    ],
)
def test_a_test_run_is_judged_by_its_report(source, options, reason, tmp_path):
    (tmp_path / "test_it.py").write_text(source)
    verdict = judge(Tests(PYTEST, cwd=tmp_path, env=QUICK, **options))
    assert (verdict.reason, bool(verdict)) == (reason, reason.endswith("passed"))


def test_other_runners_reports_count_only_when_fresh(tmp_path):
    (tmp_path / "source").write_text(
        '<testsuites><testcase name="a"/><testsuite><testcase name="b"/></testsuite></testsuites>'
    )
    assert judge(Tests("cp source {report}", cwd=tmp_path)).metadata["passed"] == 2
    assert judge(Tests("cp source junit.out", report="junit.out", cwd=tmp_path))
    assert not judge(Tests("true", report="junit.out", cwd=tmp_path))
    assert not judge(Tests("bash -c 'cp source {report}; exit 3'", cwd=tmp_path))


@pytest.mark.parametrize(
    "case",
    [
        '<testcase name="a" status="notrun"/>',
        '<testcase name="a"/><testcase/>',
        '<testcase name="a"/><error/>',
    ],
)
def test_a_test_that_never_ran_is_no_pass(case, tmp_path):
    (tmp_path / "source").write_text(f"<testsuite>{case}</testsuite>")
    verdict = judge(Tests("cp source {report}", cwd=tmp_path))
    assert (verdict.status, verdict.fault) == (INCOMPLETE, False)


def test_what_a_predicate_gives_is_never_misread():
    assert judge(Never(lambda state: Verdict.violation("x"), "y")).status is VIOLATION
    assert judge(Goal(lambda state: Verdict("violation", "x"))).status is VIOLATION
    assert judge(Goal(lambda state: (False, "why"))).fault


def test_a_crashed_guard_holds_back_a_pass_however_deep_it_lies():
    assert not judge((giving(COMPLETE) & Never(lambda state: 1 / 0, "no")) | giving(COMPLETE))


def test_a_pass_that_comes_too_late_is_none():
    async def blocks(state):
        time.sleep(0.1)
        return True

    assert judge(Check(blocks, timeout=0.02)).fault


def test_a_json_schema_with_fields_needs_an_object():
    assert not judge(Schema({"required": ["a"]}), "nonsense")
    assert not judge(Schema({}, of="draft"))
