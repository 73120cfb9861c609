"""LangChain and LangGraph: `create_agent(model, tools, middleware=[Stopwise(policy)])`."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    hook_config,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.agents.structured_output import StructuredOutputError
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.managed.is_last_step import RemainingStepsManager
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command

from stopwise.adapters.calling import now
from stopwise.adapters.guard import Guard, Settings
from stopwise.adapters.session import NoResult, Session
from stopwise.adapters.unfinished import FLAG
from stopwise.adapters.watching import LEFT_BEHIND
from stopwise.core.outcome import Outcome
from stopwise.core.policy import PolicyData
from stopwise.core.step import ToolCall, Usage
from stopwise.live.deadline import Deadline

# A run that is interrupted may never be taken up again.
MOST_OPEN_RUNS = 10_000
MOST_FAILED_RUNS = 64
NOTICE = "stopwise_stopped"
# What `ModelRetryMiddleware` puts in place of an answer.
GAVE_UP = "Model call failed after"


class _State(AgentState[Any]):
    stopwise_run: NotRequired[Annotated[str, PrivateStateAttr]]
    stopwise_nodes_left: NotRequired[Annotated[int, PrivateStateAttr, RemainingStepsManager]]


class _Session(Session):
    key: str
    invocation: object
    lifeline: object
    tool_may_answer = False
    nodes_left = 0
    nodes_a_step = 2


class Stopwise(AgentMiddleware[_State, Any, Any]):
    """Put it first in the list, so that it sees each call as the other middleware leaves it."""

    state_schema = _State

    def __init__(self, policy: PolicyData | None = None, **settings: Unpack[Settings]) -> None:
        self._guard = Guard(policy, settings, describe=_describe, resolve=init_chat_model)
        self._open: dict[str, _Session] = {}
        self._handed_over: dict[object, _Session] = {}  # by invocation
        self._failed: deque[_Session] = deque(maxlen=MOST_FAILED_RUNS)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return now(self._model_call(request, handler, sync=True))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await self._model_call(request, handler, sync=False)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return now(self._tool_call(request, handler, sync=True))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return await self._tool_call(request, handler, sync=False)

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return now(self._after_agent(state, sync=True))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await self._after_agent(state, sync=False)

    async def _model_call(self, request: ModelRequest[Any], handler: Callable[..., Any], sync: bool) -> Any:
        known = self._session(request.state, sync, request.runtime)
        session = (
            known
            or self._handed_over.pop(request.runtime.control, None)
            or self._begin(os.urandom(8).hex(), sync)
        )
        try:
            response = await _ask(session, request, handler)
        except BaseException as error:
            self._fail(session, error)
            raise
        if known:
            return response
        return ExtendedModelResponse(response, Command(update={"stopwise_run": session.key}))

    async def _tool_call(self, request: ToolCallRequest, handler: Callable[..., Any], sync: bool) -> Any:
        call = request.tool_call
        if (session := self._session(request.state, sync)) is None:
            return handler(request) if sync else await handler(request)
        try:
            result = await session.tool(call["id"], handler, request)
        except BaseException as error:
            self._fail(session, error)
            raise
        if isinstance(result, NoResult):
            return ToolMessage(str(result), tool_call_id=call["id"], name=call["name"], status="error")
        if isinstance(result, Command) or (request.tool is not None and request.tool.return_direct):
            session.tool_may_answer = True
        if isinstance(result, Command) and result.graph == Command.PARENT:  # no hook of this agent follows
            session.returned(call["id"], result.goto if isinstance(result.goto, str) else None)
            self._handed_over[session.invocation] = session
        return result

    async def _after_agent(self, state: _State, sync: bool) -> dict[str, Any] | None:
        history, typed = state["messages"], state.get("structured_response")
        last = history[-1]
        notice = NOTICE in last.response_metadata
        if (session := self._session(state, sync)) is None:
            if notice:  # a stopped thread that is invoked with no input comes here first
                return {"messages": [RemoveMessage(str(last.id))], "jump_to": "model"}
            if self._guard.verifier is None:
                return None
            session = self._begin(os.urandom(8).hex(), sync)
        _note_results(session, history)
        try:
            if isinstance(last, AIMessage):
                cut_short = session.awaits_tools or bool(last.tool_calls)
            else:
                cut_short = session.awaits_tools and typed is None and not session.tool_may_answer
            if cut_short:
                session.halt("framework", "other middleware ended it")
            elif not await session.claimed(str(last.text) if typed is None else typed):
                return {"jump_to": "model"}
        except BaseException as error:
            self._fail(session, error)
            raise
        self._open.pop(session.key, None)
        if (unfinished := session.end(history[:-1] if notice else history)) is None:
            return None
        flagged = AIMessage(str(unfinished), id=last.id if notice else None)
        return {"messages": [flagged]} | ({} if typed is None else {"structured_response": None})

    def _fail(self, session: _Session, error: BaseException) -> None:
        if not isinstance(error, GraphBubbleUp):  # an interrupt, or a command for a parent graph
            session.finish(error)
            self._open.pop(session.key, None)
            self._failed.append(session)

    def _begin(self, key: str, sync: bool, after: Outcome | None = None) -> _Session:
        session = self._open[key] = _Session(self._guard, sync=sync, after=after)
        session.key = key
        self._follow(session, get_runtime())
        if len(self._open) > MOST_OPEN_RUNS:
            self._open.pop(next(iter(self._open))).finish()
        return session

    def _follow(self, session: _Session, runtime: Runtime[Any]) -> None:
        """A graph does not say when it is dropped or cancelled, but its stream writer goes with it."""
        kept = runtime.execution_info is not None and runtime.execution_info.thread_id is not None
        left = partial(self._left, session.key, runtime.control, kept)
        session.invocation = runtime.control
        session.lifeline = weakref.ref(runtime.stream_writer, lambda _: LEFT_BEHIND.append(left))

    def _left(self, key: str, invocation: object, kept_in_thread: bool) -> None:
        if (session := self._open.get(key)) is None or session.invocation is not invocation:
            return
        if self._handed_over.get(invocation) is session:
            del self._handed_over[invocation]
            session.halt("handoff", "it handed over to another part of the graph")
        elif kept_in_thread:
            session.set_aside()
            return
        self._open.pop(key, session).finish()

    def _session(self, state: Any, sync: bool, runtime: Runtime[Any] | None = None) -> _Session | None:
        key = state.get("stopwise_run")
        if (session := self._open.get(key)) is None:
            for failed in reversed(self._failed.copy()):  # other middleware may be trying the call again
                if failed.key == key and failed.invocation is get_runtime().control:
                    return self._begin(key, sync, failed.run.outcome)
            return None
        if (runtime := runtime or get_runtime()).control is not session.invocation:  # after an interrupt
            if state["messages"][-1].type == "human":  # it was given up, and this is a new request
                self._open.pop(key, session).finish()
                return None
            session.sync = sync
            self._follow(session, runtime)
            session.taken_up()
        return session


async def _ask(
    session: _Session, request: ModelRequest[Any], handler: Callable[..., Any]
) -> ModelResponse[Any]:
    messages, session.tool_may_answer = request.messages, False
    _note_results(session, messages)
    _keep_within_recursion_limit(session, request.state)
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
        if not reply.response_metadata and reply.text.startswith(GAVE_UP):
            session.halt("framework", "other middleware gave up on the model")
    return ModelResponse([*notes, *response.result], response.structured_response) if notes else response


def _replied(session: Session, reply: AIMessage, answer_tools: list[str]) -> None:
    calls = [ToolCall(c["name"], c["args"], id=c["id"]) for c in reply.tool_calls]
    session.replied(
        str(reply.text), calls, _usage(reply), reply.response_metadata.get("model_name"), answer_tools
    )


def _notice(session: Session, request: ModelRequest[Any]) -> ModelResponse[Any]:
    """Ends the graph's loop. Raising here would look like a failed call to middleware that retries."""
    text = f"{FLAG}{session.run.so_far()}]"
    # An agent with a typed output and no tools leaves its loop only with a structured response.
    typed = None if request.response_format is None else text
    return ModelResponse([AIMessage(text, response_metadata={NOTICE: True})], typed)


def _keep_within_recursion_limit(session: _Session, state: Any) -> None:
    left = state["stopwise_nodes_left"]
    session.nodes_a_step = max(session.nodes_a_step, session.nodes_left - left)
    session.nodes_left = left
    if left < 2 * session.nodes_a_step:
        session.at_own_limit("recursion_limit")


def _note_results(session: Session, messages: Sequence[BaseMessage]) -> None:
    for message in takewhile(lambda message: message.type != "ai", reversed(messages)):
        if isinstance(message, ToolMessage):
            session.returned(message.tool_call_id, message.content, message.status == "error" or None)


def _offered(tool: Any) -> Any:
    """A schema that is still a class is left out, as it is small and slow to spell out."""
    if isinstance(tool, dict):
        return tool
    return tool.description, tool.args_schema if isinstance(tool.args_schema, dict) else None


def _describe(model: Any) -> tuple[str | None, int | None]:
    fields = vars(model)
    return fields.get("model_name") or fields.get("model") or fields.get("model_id"), fields.get("max_tokens")


def _usage(reply: AIMessage) -> Usage | None:
    if (usage := reply.usage_metadata) is None:
        return None
    cache: dict[str, Any] = dict(usage.get("input_token_details") or {})
    hour = cache.get("ephemeral_1h_input_tokens") or 0
    written = cache.get("cache_creation") or hour + (cache.get("ephemeral_5m_input_tokens") or 0)
    return Usage(usage["input_tokens"], usage["output_tokens"], cache.get("cache_read") or 0, written, hour)
