"""LangChain and LangGraph: `create_agent(model, tools, middleware=[Stopwise(policy)])`."""

from collections.abc import Callable
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ToolCallRequest,
    hook_config,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.managed.is_last_step import RemainingStepsManager
from langgraph.runtime import Runtime
from langgraph.types import Command

from stopwise.adapters.calling import now
from stopwise.adapters.guard import Guard, Settings
from stopwise.adapters.langchain.model_call import ask, describe, note_results
from stopwise.adapters.langchain.runs import Runs
from stopwise.adapters.session import NoResult
from stopwise.adapters.unfinished import NOTICE
from stopwise.core.policy import PolicyData


class _State(AgentState[Any]):
    stopwise_run: NotRequired[Annotated[str, PrivateStateAttr]]
    stopwise_nodes_left: NotRequired[Annotated[int, PrivateStateAttr, RemainingStepsManager]]


class Stopwise(AgentMiddleware[_State, Any, Any]):
    """Put it first in the list, so that it sees each call as the other middleware leaves it."""

    state_schema = _State

    def __init__(self, policy: PolicyData | None = None, **settings: Unpack[Settings]) -> None:
        self._guard = Guard(policy, settings, describe=describe, resolve=init_chat_model)
        self._runs = Runs(self._guard)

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
        known = self._runs.find(request.state, sync, request.runtime)
        session = known or self._runs.handed_over.pop(request.runtime.control, None) or self._runs.begin(sync)
        try:
            response = await ask(session, request, handler)
        except BaseException as error:
            self._runs.fail(session, error)
            raise
        if known:
            return response
        return ExtendedModelResponse(response, Command(update={"stopwise_run": session.key}))

    async def _tool_call(self, request: ToolCallRequest, handler: Callable[..., Any], sync: bool) -> Any:
        call = request.tool_call
        if (session := self._runs.find(request.state, sync)) is None:
            return handler(request) if sync else await handler(request)
        try:
            result = await session.tool(call["id"], handler, request)
        except BaseException as error:
            self._runs.fail(session, error)
            raise
        if isinstance(result, NoResult):
            return ToolMessage(str(result), tool_call_id=call["id"], name=call["name"], status="error")
        if isinstance(result, Command) or (request.tool is not None and request.tool.return_direct):
            session.tool_may_answer = True
        if isinstance(result, Command) and result.graph == Command.PARENT:  # no hook of this agent follows
            session.returned(call["id"], result.goto if isinstance(result.goto, str) else None)
            self._runs.handed_over[session.invocation] = session
        return result

    async def _after_agent(self, state: _State, sync: bool) -> dict[str, Any] | None:
        history, typed = state["messages"], state.get("structured_response")
        last = history[-1]
        notice = NOTICE in last.response_metadata
        if (session := self._runs.find(state, sync)) is None:
            if notice:  # a stopped thread that is invoked with no input comes here first
                return {"messages": [RemoveMessage(str(last.id))], "jump_to": "model"}
            if self._guard.verifier is None:
                return None
            session = self._runs.begin(sync)
        note_results(session, history)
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
            self._runs.fail(session, error)
            raise
        self._runs.forget(session)
        if (unfinished := session.end(history[:-1] if notice else history)) is None:
            return None
        flagged = AIMessage(str(unfinished), id=last.id if notice else None)
        return {"messages": [flagged]} | ({} if typed is None else {"structured_response": None})
