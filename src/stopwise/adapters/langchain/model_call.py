"""One model call, made as the run's session wants it and reported to it."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from stopwise.adapters.langchain.runs import GraphSession
from stopwise.adapters.session import Session
from stopwise.adapters.unfinished import NOTICE, Unfinished
from stopwise.core.step import ToolCall, Usage
from stopwise.live.deadline import Deadline

# What `ModelRetryMiddleware` puts in place of an answer.
GAVE_UP = "Model call failed after"


async def ask(
    session: GraphSession, request: ModelRequest[Any], handler: Callable[..., Any]
) -> ModelResponse[Any]:
    messages, session.tool_may_answer = request.messages, False
    note_results(session, messages)
    state: Any = request.state
    if session.near_recursion_limit(state["stopwise_nodes_left"]):
        await session.at_own_limit("recursion_limit")
    call = await session.before_call(
        request.model,
        lambda: [
            request.system_prompt,
            *map(_offered, request.tools),
            *(message.content for message in messages),
        ],
        messages=len(messages),
        max_output=request.model_settings.get("max_tokens"),
    )
    if call is None:
        return _notice(session, request)
    notes = [HumanMessage(call.note)] if call.note else []
    if notes:
        request = request.override(messages=[*messages, *notes])
    if call.routed is not None:
        request = request.override(model=call.routed)
    if call.closing:
        request = request.override(tools=[])
    try:
        response: ModelResponse[Any] = await session.timed(handler, request)
    except Deadline:
        session.out_of_time()
        return _notice(session, request)
    except StructuredOutputError as error:  # the reply was of no use, but it is paid for
        _replied(session, error.ai_message, [])
        raise
    reply, *answered = response.result
    if isinstance(reply, AIMessage):
        _replied(session, reply, [str(m.name) for m in answered if isinstance(m, ToolMessage)])
        if reply.usage_metadata is None and not reply.response_metadata and reply.text.startswith(GAVE_UP):
            session.halt("framework", "other middleware gave up on the model")
    return ModelResponse([*notes, *response.result], response.structured_response) if notes else response


def _replied(session: Session, reply: AIMessage, answer_tools: list[str]) -> None:
    calls = [ToolCall(c["name"], c["args"], id=c["id"]) for c in reply.tool_calls]
    session.replied(
        str(reply.text), calls, _usage(reply), reply.response_metadata.get("model_name"), answer_tools
    )


def _notice(session: Session, request: ModelRequest[Any]) -> ModelResponse[Any]:
    """Ends the graph's loop. Raising here would look like a failed call to middleware that retries."""
    text = str(Unfinished(session.run.so_far()))
    # An agent with a typed output and no tools leaves its loop only with a structured response.
    typed = None if request.response_format is None else text
    return ModelResponse([AIMessage(text, response_metadata={NOTICE: True})], typed)


def note_results(session: Session, messages: Sequence[BaseMessage]) -> None:
    for message in takewhile(lambda message: message.type != "ai", reversed(messages)):
        if isinstance(message, ToolMessage):
            session.returned(message.tool_call_id, message.content, message.status == "error" or None)


def _offered(tool: Any) -> Any:
    """A schema that is still a class is left out, as it is small and slow to spell out."""
    if isinstance(tool, dict):
        return tool
    return tool.description, tool.args_schema if isinstance(tool.args_schema, dict) else None


def describe(model: Any) -> tuple[str | None, int | None]:
    fields = vars(model)
    return fields.get("model_name") or fields.get("model") or fields.get("model_id"), fields.get("max_tokens")


def _usage(reply: AIMessage) -> Usage | None:
    if (usage := reply.usage_metadata) is None:
        return None
    cache: dict[str, Any] = dict(usage.get("input_token_details") or {})
    hour = cache.get("ephemeral_1h_input_tokens") or 0
    written = cache.get("cache_creation") or hour + (cache.get("ephemeral_5m_input_tokens") or 0)
    return Usage(usage["input_tokens"], usage["output_tokens"], cache.get("cache_read") or 0, written, hour)
