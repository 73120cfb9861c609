"""The manual's examples run as written, with the providers' addresses pointed at the model server."""

import os
import runpy
import socket

import pytest

from stopwise import Router
from stopwise.adapters import watch
from tests.adapters.bench import TASK, exploring, lookup
from tests.adapters.driver import KEY, driver_of
from tests.adapters.script import answer, calls
from tests.test_docs import ROOT, blocks

PAGES = ["langchain", "pydantic-ai", "openai-agents", "smolagents", "strands", "google-adk"]


@pytest.fixture
def run_example(server, monkeypatch, tmp_path):
    def loopback_only(host, *arguments, look_up=socket.getaddrinfo, **named):
        assert host in ("127.0.0.1", b"127.0.0.1")
        return look_up(host, *arguments, **named)

    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("OPENAI_API", "GOOGLE_", "GEMINI_")):
            monkeypatch.delenv(name)
    for name in ("OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.setenv(name, server.url)
    for name in ("OPENAI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.chdir(tmp_path)

    def run(page):
        (tmp_path / "example.py").write_text("\n".join(blocks(ROOT / "docs" / page, "python")))
        return runpy.run_path(str(tmp_path / "example.py"))["run"].outcome

    return run


@pytest.mark.parametrize("page", PAGES)
def test_a_frameworks_example_runs(page, server, run_example, capsys, tmp_path):
    server.play("refund", calls("refunds", tool="search"), answer("Soon."), answer("You have 30 days."))
    outcome = run_example(f"frameworks/{page}.md")

    assert (outcome.status, outcome.spent.steps) == ("verified", 3)
    assert outcome.spent.cost_usd > 0
    assert "You have 30 days." in capsys.readouterr().out
    assert len(list((tmp_path / "runs").iterdir())) == 1


def test_the_example_of_resuming_runs(server, run_example):
    server.play("refund", calls("refunds", tool="search"), answer("You have 30 days."))
    outcome = run_example("frameworks.md")
    assert (outcome.answer, outcome.task_id, outcome.spent.steps) == ("You have 30 days.", "ticket-812", 2)


@pytest.mark.usefixtures("run_example")
@pytest.mark.parametrize("framework", ["langchain", "pydantic_ai"])
def test_a_router_needs_only_names(framework, server):
    requests, driver = server.play(TASK, exploring, exploring, answer()), driver_of(framework)
    guard = driver.stopwise(router=Router(cheap="openai:gpt-4.1-mini", strong="openai:gpt-4.1"))
    with watch() as run:
        driver(server, guard, [lookup]).run(TASK)
    assert [request.model for request in requests] == ["gpt-4.1", "gpt-4.1-mini", "gpt-4.1-mini", "gpt-4.1"]
    assert run.outcome.spent.cost_usd > 0
