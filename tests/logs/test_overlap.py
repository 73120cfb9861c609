"""Folders that hold one run in several formats, or files that are about a run."""

import json
import sys
import time

import pytest

from stopwise import Policy, Step, Usage, Verdict
from stopwise.analysis import audit
from stopwise.cli import main
from stopwise.core.errors import InputError
from stopwise.logs import read_logs
from stopwise.report.parts import input_notes
from tests.logs import spans
from tests.logs.builders import atif, claude_session, write


@pytest.mark.parametrize("costs_only", [False, True])
@pytest.mark.parametrize(("hours_earlier", "tokens"), [(0, 110 + 210 + 310), (1, 2 * (110 + 210) + 310)])
def test_calls_in_both_a_recording_and_a_trace_count_once(tmp_path, costs_only, hours_earlier, tokens):
    with Policy().start(record=tmp_path) as live:
        for sent in (100, 200):
            live.observe(Step(usage=Usage(sent, 10), model=spans.MODEL, text=str(sent)))
        at = time.time() - spans.START - 3600 * hours_earlier
    write(
        tmp_path / "traces.jsonl",
        spans.chat("a", at=at, sent=100, trace="alone"),
        spans.chat("b", at=at, sent=200),
        spans.chat("c", at=at + 1, sent=300),
    )
    assert sum(run.spent.tokens for run in read_logs(tmp_path, costs_only=costs_only).runs) == tokens


def test_a_harbor_job_gives_a_run_a_trial_with_its_task_and_reward(tmp_path):
    for trial, reward in [("one", 1.0), ("two", 0.0)]:
        result = {
            "task_name": "cats",
            "trial_name": trial,
            "verifier_result": {"rewards": {"reward": reward}},
        }
        write(tmp_path / trial / "result.json", result)
        write(tmp_path / trial / "agent" / "trajectory.json", atif(trial))
        write(tmp_path / trial / "agent" / "sessions" / "own.jsonl", *claude_session(trial))
    logs = read_logs(tmp_path, score="reward", strict=True)
    assert [(run.task_id, run.resolved, run.spent.tokens) for run in logs.runs] == [
        ("cats", True, 110),
        ("cats", False, 110),
    ]
    assert logs.duplicates == 2


def test_a_run_that_raised_does_not_raise_the_resolution_rate(tmp_path):
    with Policy().start(record=tmp_path) as live:
        live.observe(Step(usage=Usage(100, 10), claim=True))
        live.verdict(Verdict.complete())
    with pytest.raises(ZeroDivisionError), Policy().start(record=tmp_path, run_id="broken") as live:
        raise ZeroDivisionError
    unlabelled, labelled = (audit(read_logs(tmp_path, labels=given)) for given in (None, {"broken": False}))
    assert (unlabelled.resolution_rate, unlabelled.resolution_rate_at_most) == (0.5, 1)
    assert (labelled.resolution_rate, labelled.resolution_rate_at_most) == (0.5, 0.5)


def test_embeddings_and_failed_attempts_are_reported(tmp_path):
    path = write(
        tmp_path / "trace.jsonl",
        spans.chat("a", more={"gen_ai.operation.name": "embeddings"}),
        spans.chat("b", at=1, sent=None, status="error"),
        spans.chat("c", at=2),
    )
    assert "Not counted, as embeddings or failed attempts: 2 calls." in input_notes(read_logs(path))


def test_binary_otlp_is_named(tmp_path):
    (tmp_path / "spans.pb").write_bytes(b"\n\x1a\n\x18\n\x16\n\x0cservice.name\x12\x06\n\x04shop")
    with pytest.raises(InputError, match="binary OTLP"):
        read_logs(tmp_path)


def test_a_url_whose_package_is_missing_says_what_to_install(monkeypatch):
    def url_to_fs(url):
        raise ImportError

    monkeypatch.setitem(sys.modules, "fsspec", type("Lacking", (), {"url_to_fs": url_to_fs}))
    with pytest.raises(InputError, match="pip install aiohttp"):
        read_logs("https://logs.example/runs.jsonl")


def test_a_model_s_name_in_a_prices_file_needs_no_quotes(tmp_path, capsys):
    path = write(tmp_path / "log.json", atif(agent={"model_name": "acme-4.1"}))
    (tmp_path / "prices.toml").write_text(
        "[acme-4]\ninput=9\noutput=9\n[acme-4.1]\ninput=1000\noutput=2000\n"
    )
    assert main(["replay", str(path), "--prices", str(tmp_path / "prices.toml"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["spend"] == 0.12


@pytest.mark.parametrize("command", ["audit", "replay", "show"])
def test_json_names_all_that_was_not_used(tmp_path, capsys, command):
    write(tmp_path / "runs" / "log.jsonl", atif(), atif())
    (tmp_path / "runs" / "notes.txt").write_text("unrelated")
    labels = write(tmp_path / "labels.json", {"a1": True, "gone": False})
    assert main([command, str(tmp_path / "runs"), "--labels", str(labels), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["unmatched_labels"], printed["duplicates"], len(printed["skipped"])) == (["gone"], 1, 1)
