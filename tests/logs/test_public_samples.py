"""Real logs, against totals that were worked out apart from stopwise."""

import csv

import pytest

from stopwise.logs import read_logs

COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
FOLDERS = (
    *("atif", "claude_code", "codex", "openai_chat", "openai_responses", "anthropic_messages"),
    *("otel_genai", "openinference", "langfuse", "langsmith", "inspect"),
)


def steps_of(logs):
    return [step for run in logs.runs for member in run.family() for step in member.steps]


def totals(logs):
    return [sum(getattr(step.usage, name) for step in steps_of(logs)) for name in COUNTS]


@pytest.mark.parametrize("costs_only", [False, True])
@pytest.mark.parametrize("folder", FOLDERS)
def test_each_file_gives_its_totals(data, folder, costs_only):
    with (data / "formats/expected.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["file"].startswith(f"{folder}/")]
    assert rows
    for row in rows:
        logs = read_logs(data / "formats" / row["file"], strict=True, costs_only=costs_only)
        steps = steps_of(logs)
        assert (len(logs.runs), len(steps)) == (int(row["runs"]), int(row["model_calls"])), row["file"]
        assert all(step.usage.estimated == (not row["input_tokens"]) for step in steps), row["file"]
        if row["input_tokens"]:
            assert totals(logs) == [int(row[name]) for name in COUNTS], row["file"]
