"""Strands: `Agent(model, plugins=[Stopwise(policy)])`."""

import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Unpack

from strands import Agent
from strands.hooks import AfterInvocationEvent, AfterToolsEvent, BeforeInvocationEvent
from strands.middleware import (
    ExecuteToolContext,
    ExecuteToolStage,
    InvokeModelContext,
    InvokeModelStage,
    ModelStopReason,
    ToolResultEvent,
)
from strands.plugins import Plugin

from stopwise.adapters.guard import Guard, Settings
from stopwise.adapters.session import CUT_OFF_TEXT, Session
from stopwise.adapters.unfinished import Unfinished
from stopwise.core.outcome import RunStopped
from stopwise.core.policy import PolicyData
from stopwise.core.step import ToolCall, Usage
from stopwise.live.deadline import Deadline

# Strands' loop calls itself, three frames deep for each step, and so dies a little past step 300.
FRAMES_A_STEP = 4


class _Session(Session):
    depth = 0
    unwinding = False
    history: list[Any] | None = None
    """Set once the run has been stopped."""


class Stopwise(Plugin):
    name = "stopwise"

    def __init__(self, policy: PolicyData | None = None, **settings: Unpack[Settings]) -> None:
        super().__init__()
        self._guard = Guard(policy, settings, describe=_describe)
        self._open: dict[int, _Session] = {}  # by agent, each of which is in one run at a time

    def init_agent(self, agent: Agent) -> None:
        agent.hooks.add_callback(BeforeInvocationEvent, self._before_invocation)
        agent.hooks.add_callback(AfterToolsEvent, self._after_tools)
        agent.hooks.add_callback(AfterInvocationEvent, self._after_invocation)
        agent.add_middleware(InvokeModelStage, self._model_call)
        agent.add_middleware(ExecuteToolStage, self._tool_call)

    def _before_invocation(self, event: BeforeInvocationEvent) -> None:
        if id(event.agent) not in self._open:
            self._open[id(event.agent)] = _Session(self._guard)

    async def _model_call(self, context: InvokeModelContext, proceed: Any) -> AsyncGenerator[Any, None]:
        agent: Any = context.agent
        session = self._open[id(agent)]
        call = await session.before_call(
            context.model,
            lambda: [context.system_prompt, context.tool_specs, context.messages],
            messages=len(context.messages),
        )
        if call is None:
            yield _notice(session, agent)
            return
        if call.note:
            for messages in (agent.messages, context.messages):
                messages[-1]["content"].append({"text": call.note})
        if call.routed is not None:
            context = context.replace(model=call.routed)
        if call.closing:
            context = context.replace(
                tool_specs=[s for s in context.tool_specs if _answers(agent, s["name"])]
            )
        events = session.stream(proceed(context)) if session.has_deadline else proceed(context)
        try:
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, ModelStopReason):
                        _replied(session, agent, *event["stop"][1:3])
                    yield event
        except Deadline:
            session.out_of_time()
            yield _notice(session, agent)

    async def _tool_call(self, context: ExecuteToolContext, proceed: Any) -> AsyncGenerator[Any, None]:
        session, call_id = self._open.get(id(context.agent)), context.tool_use["toolUseId"]
        if session is not None and (held := session.held(call_id)):
            yield _no_result(call_id, held)
            return
        events = proceed(context) if session is None else session.stream(proceed(context))
        try:
            async with aclosing(events):
                async for event in events:
                    yield event
        except Deadline:
            self._open[id(context.agent)].run.abandoned = True
            yield _no_result(call_id, CUT_OFF_TEXT)

    def _after_tools(self, event: AfterToolsEvent) -> None:
        session = self._open[id(event.agent)]
        for block in event.message["content"]:
            result = block["toolResult"]
            texts = [part.get("text") for part in result["content"]]
            content = "\n".join(map(str, texts)) if all(texts) else result["content"]
            session.returned(result["toolUseId"], content, result["status"] == "error" or None)
        session.depth += 1
        if session.awaits_tools and session.depth >= sys.getrecursionlimit() // FRAMES_A_STEP:
            session.unwinding, event.end_turn = True, "I have more to do."

    async def _after_invocation(self, event: AfterInvocationEvent) -> None:
        agent: Any = event.agent
        result = event.result
        session = self._open.pop(id(agent))
        session.depth = 0
        if session.history is not None:
            session.end(session.history)
        elif result is None:
            session.finish(sys.exception())  # this hook runs in a `finally`
        elif result.stop_reason == "cancelled":
            session.finish()
        elif result.stop_reason in ("interrupt", "checkpoint"):
            session.pause()
        elif event.resume is not None:  # another hook goes on with it
            self._open[id(agent)] = session
        else:
            with session.ending_on_error():
                event.resume = await _follow_up(session, result)
            if event.resume is not None and agent._should_resume(event, event.invocation_context):
                self._open[id(agent)] = session
            elif not (outcome := session.finish()):
                raise RunStopped(outcome, list(agent.messages))


async def _follow_up(session: _Session, result: Any) -> Any:
    if result.stop_reason.startswith("limit_"):
        await session.at_own_limit(result.stop_reason)
    elif session.unwinding:
        session.unwinding = False
        return "Go on."
    elif not await session.claimed(result.structured_output or str(result).removesuffix("\n")):
        return session.take_note()
    # Only one more pass can put the flagged answer in the result's place.
    return [] if session.guard.partial and not session.finish() else None


def _notice(session: _Session, agent: Any) -> ModelStopReason:
    session.history = list(agent.messages)
    text = str(Unfinished(session.finish()))
    nothing: Any = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
    return ModelStopReason(
        "cancelled", {"role": "assistant", "content": [{"text": text}]}, nothing, {"latencyMs": 0}
    )


def _no_result(call_id: str, text: str) -> ToolResultEvent:
    return ToolResultEvent({"toolUseId": call_id, "status": "error", "content": [{"text": str(text)}]})


def _replied(session: Session, agent: Any, message: Any, used: Any) -> None:
    uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
    calls = [ToolCall(use["name"], use["input"], id=use["toolUseId"]) for use in uses]
    read, written = used.get("cacheReadInputTokens", 0), used.get("cacheWriteInputTokens", 0)
    # Some providers count cached tokens in the input and some beside it. Only the total tells which.
    beside = used["inputTokens"] + used["outputTokens"] != used["totalTokens"]
    usage = Usage(used["inputTokens"] + beside * (read + written), used["outputTokens"], read, written)
    text = "".join(block.get("text", "") for block in message["content"])
    session.replied(text, calls, usage, None, [call.name for call in calls if _answers(agent, call.name)])


def _answers(agent: Any, tool_name: str) -> bool:
    return getattr(agent.tool_registry.dynamic_tools.get(tool_name), "tool_type", None) == "structured_output"


def _describe(model: Any) -> tuple[str | None, int | None]:
    config = model.get_config() or {}
    return config.get("model_id"), config.get("max_tokens") or (config.get("params") or {}).get("max_tokens")
