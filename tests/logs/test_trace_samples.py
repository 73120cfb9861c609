"""Real traces: their tool calls, results, models, times and scores."""

import pytest

from stopwise.logs import read_logs

SQL, SCHEMA = "execute_sql_query", "get_database_schema"
# For each file's first run: its model, the tools of each step, and how the first result begins.
SAMPLES = {
    "otel_genai/adk_python_tempo.json": ("gpt-4.1-mini-2025-04-14", [["helm_list_releases"], []], "NAME "),
    "otel_genai/claude_code_two_turns.json": (
        "claude-haiku-4-5",
        [["ToolSearch"], ["Bash"] * 2, ["Bash"] * 2, ["Bash"], ["ToolSearch"], ["k8s_get_resources"] * 2, []],
        "/bin/bash: line 1",
    ),
    "otel_genai/pydantic_ai_flat.json": ("us.anthropic.claude-sonnet-4-5", [["get_weather"], []], "62°F"),
    "openinference/deep_research_otlp.json": (
        "o1-2024-12-17",
        [[], [], [], ["web_search"], ["final_answer"], []],
        "Observation:\n## Search",
    ),
    "openinference/langchain_rag_otlp.json": ("gpt-3.5-turbo", [[]], ""),
    "openinference/smolagents_flat.json": (
        "bedrock/us.anthropic",
        [["web_search"], ["final_answer"]],
        "## Search",
    ),
    "langfuse/langgraph_sdk_dump.json": (
        "Azure/gpt-4.1-mini",
        [["knowledge_lookup"] * 7, ["calculator"] * 7, [], [], ["calculator"] * 7, []],
        "{'type': 'city', 'population': 13960000",
    ),
    "langfuse/strands_api.json": (
        "us.anthropic.claude-sonnet-4",
        [["check_package_status"], ["calculate_price"], []],
        "Package is ready",
    ),
    "langfuse/langgraph_js_download.json": (
        "gpt-5-mini-2025-08-07",
        [["get_weather"], []],
        "It's always sunny",
    ),
    "langsmith/top_customers.jsonl": ("gpt-4o-mini", [[SCHEMA, SQL], [SQL], []], "=== CHINOOK"),
    "langsmith/genres_revenue.jsonl": ("gpt-4o-mini", [[SQL], [SCHEMA], [SQL], []], "SQL Error"),
    "inspect/browser.json": (
        "openai/gpt-4o-mini",
        [["web_browser_go"], *[["web_browser_click"]] * 3, []],
        "[132] link",
    ),
    "inspect/guess_number_pooled.eval": ("hardcoded", [*[["bash"]] * 5, []], "bin\nboot"),
    "inspect/popularity_epochs.eval": ("azureai/Meta-Llama", [[]], ""),
    "inspect/retries_zstd.eval": ("mockllm", [[]], ""),
}


def first_run(data, file):
    return read_logs(data / "formats" / file, keep_text=True).runs[0]


@pytest.mark.parametrize("file", SAMPLES)
def test_tools_results_models_and_times(data, file):
    model, tools, result = SAMPLES[file]
    steps = first_run(data, file).steps
    results = [str(call.result) for step in steps for call in step.content.calls if call.result is not None]
    assert [[call.tool for call in step.calls] for step in steps] == tools
    assert "".join(results).startswith(result)
    assert len(results) == sum(map(len, tools)) or "claude_code" in file  # it logs only some
    assert all(step.model.startswith(model) for step in steps)
    times = [step.seconds for step in steps]
    assert times == sorted(times) and 0 < times[-1] < 100


def test_parallel_calls_get_their_own_results(data):
    for call in first_run(data, "langfuse/langgraph_sdk_dump.json").steps[1].content.calls:
        people, area = map(int, call.arguments["expression"].split("/"))
        assert float(call.result) == pytest.approx(people / area)


@pytest.mark.parametrize(
    ("file", "scores"),
    [
        ("inspect/browser.json", {"includes": 1}),
        ("inspect/guess_number_pooled.eval", {"closeness_log": 0}),
        ("langfuse/langgraph_js_download.json", {"hallucination": 1, "toxicity": 0.2}),
    ],
)
def test_scores(data, file, scores):
    assert first_run(data, file).scores == scores


def test_logged_costs(data):
    assert first_run(data, "otel_genai/pydantic_ai_flat.json").steps[0].step_cost_usd == 0.0028149
    assert first_run(data, "langfuse/langgraph_js_download.json").steps[1].step_cost_usd == 0.00024275


@pytest.mark.parametrize("file", ["otel_genai/claude_code_two_turns.json", "inspect/popularity_epochs.eval"])
def test_turns_and_epochs_share_a_task(data, file):
    runs = read_logs(data / "formats" / file).runs
    assert len({run.run_id for run in runs}) == 2 * len({run.task_id for run in runs})
