import csv
import json

import pytest

from stopwise.core.step import Usage
from stopwise.logs import read_logs
from tests.logs.spans import MODEL, chat, exchanges, one_run, write

ASKED = {
    "role": "assistant",
    "tool_calls": [{"id": "c", "function": {"name": "lookup", "arguments": '{"q": 1}'}}],
}
DETAILS = {
    "input": 100,
    "input_cached_tokens": 500,
    "input_cache_creation_5m": 30,
    "input_cache_creation_1h": 70,
    "output": 10,
    "output_reasoning_tokens": 5,
    "total": 715,
}


def observation(name, kind, second, **fields):
    times = {
        "startTime": f"2025-06-01 10:00:0{second}.000000",
        "endTime": f"2025-06-01 10:00:0{second}.500000",
    }
    return {"id": name, "traceId": "t1", "type": kind, "name": name, **times, **fields}


OBSERVATIONS = [
    observation(
        "a", "GENERATION", 1, model=MODEL, usageDetails=DETAILS, output=ASKED, costDetails={"total": 0.5}
    ),
    observation("lookup", "SPAN", 2, input={"q": 1}, level="ERROR", statusMessage="timed out"),
    observation("vector", "EMBEDDING", 3, usageDetails={"input": 9}),
    observation("b", "GENERATION", 4, model=MODEL, usage={"input": 800, "output": 20, "unit": "TOKENS"}),
]
TRACE = {"id": "t1", "timestamp": "2025-06-01T10:00:00Z", "name": "support", "bookmarked": False}
SCORE = {"id": "s", "traceId": "t1", "name": "solved", "value": 1, "dataType": "BOOLEAN"}


def check(run):
    assert [step.usage for step in run.steps] == [Usage(700, 15, 500, 100, 70), Usage(800, 20)]
    assert exchanges(run) == [[("lookup", {"q": 1}, "timed out")], []]
    assert (run.run_id, run.scores, run.steps[0].step_cost_usd, run.spent.seconds) == (
        "t1",
        {"solved": 1},
        0.5,
        3.5,
    )


def test_a_whole_trace(tmp_path):
    run = one_run(tmp_path / "t.json", [TRACE | {"observations": OBSERVATIONS, "scores": [SCORE]}])
    check(run)
    assert run.workflow == "support"


def test_pages_of_the_api(tmp_path):
    listed = TRACE | {"observations": ["a", "b"], "scores": ["s"]}
    for number, page in enumerate([OBSERVATIONS[:2], OBSERVATIONS[1:], [SCORE], [listed]]):
        write(tmp_path / f"{number}.json", [{"data": page, "meta": {"page": number}}])
    check(one_run(tmp_path))


def test_exports_as_csv(tmp_path):
    for name, rows in (("observations", OBSERVATIONS), ("scores", [SCORE])):
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            table = csv.DictWriter(file, sorted({key for row in rows for key in row}))
            table.writeheader()
            for row in rows:
                table.writerow(
                    {key: json.dumps(cell) if isinstance(cell, dict) else cell for key, cell in row.items()}
                )
    check(one_run(tmp_path))


@pytest.mark.parametrize(
    ("given", "right"),
    [
        ({"dataType": "NUMERIC", "value": 0.4}, {"solved": 0.4}),
        ({"dataType": "CATEGORICAL", "value": 0, "stringValue": "correct"}, {"solved": 1}),
        ({"dataType": "CATEGORICAL", "value": 0, "stringValue": "polite"}, {}),
        ({"dataType": "CATEGORICAL", "value": 3, "stringValue": "polite", "configId": "x"}, {"solved": 3}),
        ({"traceId": None, "subject": {"kind": "trace", "id": "t1"}, "value": True}, {"solved": 1}),
        ({"traceId": None, "subject": {"kind": "observation", "id": "b", "traceId": "t1"}}, {"solved": 1}),
    ],
)
def test_scores(tmp_path, given, right):
    assert one_run(tmp_path / "t.jsonl", [SCORE | given, *OBSERVATIONS]).scores == right


def test_a_cache_write_that_is_given_in_two_forms_counts_once(tmp_path):
    written = {"input_cache_creation": 900, "input_ephemeral_5m_input_tokens": 900}
    details = {"input": 0, "input_cache_read": 500, **written, "output": 10, "total": 1413}
    run = one_run(tmp_path / "t.json", [observation("a", "GENERATION", 1, usageDetails=details)])
    assert run.steps[0].usage == Usage(1403, 10, 500, 900)


def test_the_latest_score_of_the_trace_wins(tmp_path):
    late, early = (
        SCORE | {"timestamp": "2025-06-03"},
        SCORE | {"id": "r", "value": 0, "timestamp": "2025-06-02"},
    )
    of_a_part = early | {"id": "p", "observationId": "b", "timestamp": "2025-06-04"}
    for scores in ([early, late, of_a_part], [of_a_part, late, early]):
        assert one_run(tmp_path / "t.jsonl", [*OBSERVATIONS, *scores]).scores == {"solved": 1}


def test_a_trace_that_was_also_exported_as_opentelemetry_counts_once(tmp_path):
    write(tmp_path / "langfuse.jsonl", OBSERVATIONS[3:])
    write(tmp_path / "otel.jsonl", [chat("b", sent=800)])
    assert len(read_logs(tmp_path).runs) == 1
