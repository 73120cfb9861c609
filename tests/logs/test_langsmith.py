import json

import polars as pl
import pytest

from stopwise.core.step import Usage
from tests.logs.spans import MODEL, exchanges, inputs, one_run, write


def record(name, run_type, second, **fields):
    return {
        "id": name,
        "name": name,
        "run_type": run_type,
        "trace_id": "graph",
        "parent_run_id": None if name == "graph" else "graph",
        "start_time": f"2025-06-01T10:00:0{second}",
        "end_time": f"2025-06-01T10:00:0{second}.5",
        "dotted_order": f"20250601T10000{second}000000Z{name}",
        "extra": {"metadata": {"ls_model_name": MODEL}},
        **fields,
    }


ASKED = {"type": "ai", "content": "", "tool_calls": [{"name": "lookup", "args": {"q": q}} for q in (1, 2)]}
ROOT = record(
    "graph",
    "chain",
    0,
    prompt_tokens=1700,
    total_cost="0.75",
    reference_example_id="example-7",
    feedback_stats={"solved": {"n": 2, "avg": 0.5}, "review": {"n": 1, "avg": None, "values": {"pass": 1}}},
)
CHILDREN = [
    record(
        "a",
        "llm",
        1,
        prompt_tokens=800,
        completion_tokens=10,
        prompt_token_details={"cache_read": 500, "cache_creation": 100},
        total_cost="0.25",
        outputs={"generations": [[{"message": ASKED}]]},
    ),
    *(
        record(f"t{q}", "tool", 4 - q, inputs={"input": repr({"q": q})}, outputs={"output": f"found {q}"})
        | {"name": "lookup"}
        for q in (1, 2)
    ),
    record("b", "llm", 4, prompt_tokens=900, completion_tokens=20, total_cost=0.5),
]


def check(run):
    assert [step.usage for step in run.steps] == [Usage(800, 10, 500, 100), Usage(900, 20)]
    assert exchanges(run) == [[("lookup", {"q": 1}, "found 1"), ("lookup", {"q": 2}, "found 2")], []]
    assert (run.run_id, run.task_id, run.spent.cost_usd, run.spent.seconds) == (
        "graph",
        "example-7",
        0.75,
        4.5,
    )
    assert (run.scores, run.steps[0].model) == ({"solved": 0.5, "review": 1}, MODEL)


@pytest.mark.parametrize(
    "records",
    [
        [ROOT | {"child_runs": CHILDREN}],
        [{"runs": [*CHILDREN[::-1], ROOT], "cursors": {}}],
        [ROOT | {"child_runs": CHILDREN}, *CHILDREN],
    ],
    ids=["nested", "a page", "nested and flat"],
)
def test_records_from_the_service(tmp_path, records):
    check(one_run(tmp_path / "runs.json", records))


def test_a_bulk_export(tmp_path):
    rows = [
        {key: json.dumps(cell) if isinstance(cell, dict) else str(cell or "") for key, cell in row.items()}
        for row in (ROOT, *CHILDREN)
    ]
    pl.DataFrame(rows).write_parquet(tmp_path / "runs.parquet")
    check(one_run(tmp_path / "runs.parquet"))


def test_updates_in_another_file_give_usage_only_to_model_calls(tmp_path):
    outputs = {"usage_metadata": {"input_tokens": 70, "output_tokens": 7}}
    posts = [record("a", "llm", 1), record("parser", "parser", 2)]
    patches = [
        {key: post[key] for key in ("id", "trace_id", "dotted_order")} | {"outputs": outputs}
        for post in posts
    ]
    write(tmp_path / "2.jsonl", [{"post": posts}])
    write(tmp_path / "1.jsonl", [{"patch": patches}])
    assert inputs(one_run(tmp_path)) == [70]


def test_a_wrapped_client_has_the_usage_of_its_provider(tmp_path):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 95, "output_tokens": 7}
    call = record("a", "llm", 1, outputs={"role": "assistant", "content": "Done.", "usage": usage})
    run = one_run(tmp_path / "runs.json", [call])
    assert (run.steps[0].usage, run.claimed) == (Usage(100, 7, 95), True)
