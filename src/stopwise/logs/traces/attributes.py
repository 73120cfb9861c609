"""What the attributes and events of an OpenTelemetry span say, in the GenAI and OpenInference conventions.

Each list of names has today's first, then older ones, then those of frameworks that go their own way.
"""

from typing import Any

from stopwise.core.step import Usage
from stopwise.logs.traces.span import Kind, Span
from stopwise.logs.traces.values import Record, amount, decoded, first, score, text, usage_of, within

Event = tuple[str, Record]

_KIND_NAMES = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type")
_KINDS = {
    **dict.fromkeys(("llm", "chat", "generate_content", "text_completion", "completion"), Kind.MODEL),
    **dict.fromkeys(("tool", "execute_tool"), Kind.TOOL),
    **dict.fromkeys(("agent", "invoke_agent"), Kind.AGENT),
    **dict.fromkeys(("evaluator", "guardrail"), Kind.ASIDE),
}
_NO_CALLS = ("embedding", "embeddings", "reranker", "rerank")
_MODELS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "ai.model.id")
_COSTS = ("gen_ai.usage.cost", "llm.cost.total", "operation.cost", "gen_ai.cost.total_cost")
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_INPUTS = (
    *("gen_ai.tool.call.arguments", "input.value", "tool_arguments", "gcp.vertex.agent.tool_call_args"),
    *("ai.toolCall.args", "traceloop.entity.input"),
)
_TOOL_OUTPUTS = (
    *("gen_ai.tool.call.result", "output.value", "tool_response", "gcp.vertex.agent.tool_response"),
    *("ai.toolCall.result", "traceloop.entity.output"),
)
_INPUTS = ("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages")
_OUTPUTS = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
_TASKS = ("stopwise.task_id", "task_id", "task.id", "metadata.task_id")
_WORKFLOWS = ("gen_ai.workflow.name", "traceloop.workflow.name", "gen_ai.agent.name", "agent.name")


def _names(
    *, gen_ai: tuple[str, ...], inference: tuple[str, ...], others: tuple[str, ...]
) -> tuple[str, ...]:
    return (
        *(f"gen_ai.usage.{name}" for name in gen_ai),
        *(f"llm.token_count.{name}" for name in inference),
        *others,
    )


_COUNTS = {
    "sent": _names(
        gen_ai=("input_tokens", "prompt_tokens"),
        inference=("prompt",),
        others=("ai.usage.inputTokens", "ai.usage.promptTokens"),
    ),
    "output": _names(
        gen_ai=("output_tokens", "completion_tokens"),
        inference=("completion",),
        others=("ai.usage.outputTokens", "ai.usage.completionTokens"),
    ),
    "read": _names(
        gen_ai=(
            *("cache_read.input_tokens", "cache_read_input_tokens", "cache_read_tokens", "cached_tokens"),
            *("input_tokens.cached", "details.cache_read_tokens", "details.cache_read_input_tokens"),
        ),
        inference=("prompt_details.cache_read",),
        others=("ai.usage.cachedInputTokens", "ai.usage.inputTokenDetails.cacheReadTokens"),
    ),
    "written": _names(
        gen_ai=(
            *("cache_write.input_tokens", "cache_creation.input_tokens", "cache_write_input_tokens"),
            *("cache_creation_input_tokens", "cache_write_tokens", "input_tokens.cache_write"),
            *("details.cache_write_tokens", "details.cache_creation_input_tokens"),
        ),
        inference=("prompt_details.cache_write",),
        others=("ai.usage.inputTokenDetails.cacheWriteTokens",),
    ),
    "reasoning": _names(
        gen_ai=("reasoning.output_tokens", "reasoning_tokens"),
        inference=("completion_details.reasoning",),
        others=("llm.usage.reasoning_tokens", "ai.usage.reasoningTokens"),
    ),
    "total": _names(
        gen_ai=("total_tokens",),
        inference=("total",),
        others=("llm.usage.total_tokens", "ai.usage.totalTokens"),
    ),
}
_COUNT_NAMES = frozenset(name for names in _COUNTS.values() for name in names)


def kind_of(attributes: Record) -> Kind | None:
    if attributes.get("gen_ai.tool.name") in (
        "(merged)",
        "(merged tools)",
    ):  # Google ADK's summary of a batch
        return None
    if named := first(attributes, *_KIND_NAMES):
        return _KINDS.get(str(named).lower())
    return Kind.TOOL if first(attributes, "gen_ai.tool.name", "ai.toolCall.name") else None


def describe(span: Span, attributes: Record, events: list[Event]) -> Span:
    span.kind = kind_of(attributes)
    span.no_call = str(first(attributes, *_KIND_NAMES)).lower() in _NO_CALLS
    span.usage = _usage(attributes)
    span.error = span.error or text(attributes.get("error.type"))
    if span.usage and span.kind is None and not first(attributes, *_KIND_NAMES):
        span.kind = Kind.MODEL
    if span.kind is Kind.MODEL or span.usage:
        _describe_call(span, attributes, events)
    if span.kind is Kind.TOOL:
        _describe_tool(span, attributes, events)
    _describe_run(span, attributes, events)
    return span


def _usage(attributes: Record) -> Usage | None:
    if attributes.keys().isdisjoint(_COUNT_NAMES):
        return None
    return usage_of(**{count: first(attributes, *names) for count, names in _COUNTS.items()})


def _describe_call(span: Span, attributes: Record, events: list[Event]) -> None:
    span.model = text(
        first(attributes, *_MODELS) or within(attributes, "llm.invocation_parameters").get("model")
    )
    span.cost_usd = amount(first(attributes, *_COSTS)) or None
    span.call_id = text(attributes.get("gen_ai.response.id"))
    finish = decoded(first(attributes, "gen_ai.response.finish_reasons", "llm.finish_reason"))
    span.finish = text(finish[0] if finish and isinstance(finish, list) else finish)
    sent, received = _in_events(attributes, events)
    span.input = _messages(attributes, _INPUTS) or sent or first(attributes, "gcp.vertex.agent.llm_request")
    span.output = (
        _messages(attributes, _OUTPUTS) or received or first(attributes, "gcp.vertex.agent.llm_response")
    )
    if first(attributes, "ai.response.text", "ai.response.toolCalls") and not span.output:
        reply = {"content": "ai.response.text", "tool_calls": "ai.response.toolCalls"}
        span.output = {key: attributes.get(name) for key, name in reply.items()}
    span.input = span.input or attributes.get("input.value")
    span.output = span.output or attributes.get("output.value")


def _describe_tool(span: Span, attributes: Record, events: list[Event]) -> None:
    span.name = text(first(attributes, *_TOOL_NAMES)) or span.name.removeprefix("execute_tool ")
    span.call_id = text(first(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id"))
    span.input, span.output = first(attributes, *_TOOL_INPUTS), first(attributes, *_TOOL_OUTPUTS)
    sent, received = _in_events(attributes, events)
    for name, fields in events:
        if name == "tool.output":  # Claude Code
            received = first(fields, "output", "content")
            sent = {key: value for key, value in fields.items() if value is not received} or None
    span.input = sent if span.input is None else span.input
    span.output = received if span.output is None else span.output
    if attributes.get("gen_ai.tool.status") == "error":
        span.error = span.error or "error"


def _describe_run(span: Span, attributes: Record, events: list[Event]) -> None:
    if attributes.get("stopwise.parent_id"):
        return
    task = first(attributes, *_TASKS) or within(attributes, "metadata").get("task_id")
    span.task_id, span.conversation_id = text(task), text(attributes.get("gen_ai.conversation.id"))
    span.workflow = text(first(attributes, *_WORKFLOWS))
    span.cut_short = attributes.get("stopwise.outcome.status") == "stopped"
    for name, fields in events:
        if name == "gen_ai.evaluation.result":
            value = score(first(fields, "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label"))
            if value is not None:
                span.scores = (span.scores or {}) | {str(fields.get("gen_ai.evaluation.name")): value}


def _in_events(attributes: Record, events: list[Event]) -> tuple[Any, Any]:
    """Input and output in events: an event for each message in the older convention, or one for all."""
    if isinstance(listed := decoded(attributes.get("events")), list):  # older Pydantic AI
        events = [(str(event.get("event.name")), event) for event in listed if isinstance(event, dict)]
    messages, sent, received = [], None, None
    for name, fields in events:
        if name == "gen_ai.choice":
            received = received or fields
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            messages.append({"role": name.split(".")[1], **fields})
        sent, received = first(fields, *_INPUTS) or sent, first(fields, *_OUTPUTS) or received
    return sent or messages or None, received


def _messages(attributes: Record, names: tuple[str, ...]) -> Any:
    """Messages under one attribute, or flattened into many, such as `NAME.0.message.role`."""
    if whole := first(attributes, *names):
        return whole
    nested: Record = {}
    prefixes = tuple(f"{name}." for name in names)
    for key, value in attributes.items():
        if key.startswith(prefixes):
            _put(nested, key, value)
    for name in names:
        if found := _lists(within(nested, *name.split("."))):
            return found
    return None


def _put(nested: Record, key: str, value: Any) -> None:
    *path, last = key.split(".")
    for part in path:
        if not isinstance(nested.get(part), dict):
            nested[part] = {}
        nested = nested[part]
    nested[last] = value


def _lists(value: Any) -> Any:
    """Objects with numbers for keys, as lists."""
    if not isinstance(value, dict):
        return value
    if numbers := sorted(filter(str.isdecimal, value), key=int):
        return [_lists(value[number]) for number in numbers]
    return {key: _lists(inner) for key, inner in value.items()}
