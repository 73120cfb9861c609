"""Google ADK: `runner = Stopwise(policy).attach(InMemoryRunner(agent))`."""

import sys
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar, Unpack
from weakref import WeakKeyDictionary

from google.adk.agents import RunConfig
from google.adk.events import Event
from google.adk.models import LlmRequest, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.genai import types

from stopwise.adapters.guard import Guard, Settings, Unsupported
from stopwise.adapters.session import CUT_OFF_TEXT, Session
from stopwise.adapters.unfinished import Unfinished
from stopwise.core.errors import StopwiseError
from stopwise.core.outcome import RunStopped
from stopwise.core.policy import PolicyData
from stopwise.core.step import ToolCall, Usage
from stopwise.live.deadline import Deadline
from stopwise.live.run import CURRENT_RUN, Run
from stopwise.wire.messages import parsed

RunnerT = TypeVar("RunnerT", bound=Runner)

ANSWER_TOOL = "set_model_response"


class Stopwise:
    def __init__(self, policy: PolicyData | None = None, **settings: Unpack[Settings]) -> None:
        if settings.get("models"):
            raise Unsupported("ADK routes by name, through the agent's own model client; leave out models=")
        self._guard = Guard(policy, settings, describe=lambda name: (name, None), resolve=str)

    def attach(self, runner: RunnerT) -> RunnerT:
        """A plugin alone can neither send an answer back nor raise, so this also wraps `run_async`."""
        if runner.plugin_manager.get_plugin(_Plugin.NAME) is None:
            runner.plugin_manager.plugins.insert(0, _Plugin())
        runner.run_async = partial(_run, self._guard, runner)  # type: ignore[method-assign]
        return runner


class _Session(Session):
    typed = stopped = False


class _Family:
    """A run, with a run under it for each parallel branch and each agent that is called as a tool."""

    def __init__(self, guard: Guard, session_id: str, config: RunConfig) -> None:
        self.root = _Session(guard)
        self.members: dict[tuple[str, str | None], _Session] = {(session_id, None): self.root}
        given = "max_llm_calls" in config.model_fields_set and config.max_llm_calls > 0
        self.calls_left = config.max_llm_calls if given else sys.maxsize

    def member(self, context: Any) -> _Session:
        key = context.session.id, context.get_invocation_context().branch
        if key not in self.members:
            self.members[key] = _Session(self.root.guard.for_sub_agents(partial=True))
        return self.members[key]

    async def release(self, session_id: str | None = None) -> None:
        for key, member in list(self.members.items()):
            if member is not self.root and session_id in (None, key[0]):
                if not member.awaits_tools and member.answer is not None:
                    await member.claimed(member.answer, last=True)
                self.members.pop(key).finish()


_families: WeakKeyDictionary[Run, _Family] = WeakKeyDictionary()


async def _run(
    guard: Guard, runner: Runner, *, user_id: str, session_id: str, **arguments: Any
) -> AsyncGenerator[Event, None]:
    config = arguments.pop("run_config", None) or RunConfig()
    family = _Family(guard, session_id, config)
    session, names = family.root, {"user_id": user_id, "session_id": session_id}
    lifted = config.model_copy(update={"max_llm_calls": sys.maxsize - 1})
    _families[session.run] = family
    try:
        with session.ending_on_error():
            while True:
                # Callers take the first final response for the answer, so it waits for its verdict.
                waiting: list[Event] = []
                events = type(runner).run_async(runner, **names, run_config=lifted, **arguments)
                try:
                    async with aclosing(session.stream(events)) as timed:
                        async for event in timed:
                            if session.stopped:
                                break
                            if event.content:
                                while waiting:
                                    yield waiting.pop(0)
                            if waiting or (event.content and event.is_final_response()):
                                waiting.append(event)
                            else:
                                yield event
                except Deadline:
                    session.out_of_time()
                    break
                except RuntimeError as error:  # in which ADK wraps whatever a plugin raises
                    raise (
                        error.__cause__ if isinstance(error.__cause__, StopwiseError) else error
                    ) from error.__cause__
                finally:
                    await family.release()
                if session.stopped or not waiting:
                    break
                if waiting[0].long_running_tool_ids or waiting[0].actions.requested_tool_confirmations:
                    session.pause()
                    for event in waiting:
                        yield event
                    return
                if await session.claimed(_answer(waiting[0], session.typed)):
                    break
                arguments = {"new_message": _said("user", session.take_note())}
    finally:
        del _families[session.run]
    if session.finish():
        for event in waiting:
            yield event
        return
    unfinished = session.end(await _history(runner, names))
    yield Event(author=runner.agent.name, content=_said("model", str(unfinished)))


class _Plugin(BasePlugin):
    NAME = "stopwise"

    def __init__(self) -> None:
        super().__init__(self.NAME)

    async def before_model_callback(
        self, *, callback_context: Any, llm_request: LlmRequest
    ) -> LlmResponse | None:
        if (family := _family()) is None:
            return None
        session, config = family.member(callback_context), llm_request.config
        if family.calls_left <= 0:
            session.at_own_limit("max_llm_calls")
        family.calls_left -= 1
        call = await session.before_call(
            llm_request.model,
            lambda: [
                config.system_instruction,
                [c.model_dump(exclude_none=True) for c in llm_request.contents],
            ],
            messages=len(llm_request.contents),
            max_output=config.max_output_tokens,
        )
        if call is None:
            session.stopped = callback_context.actions.escalate = True  # which also ends a `LoopAgent`
            return LlmResponse(content=_said("model", str(Unfinished(session.finish()))))
        session.typed = config.response_schema is not None or ANSWER_TOOL in llm_request.tools_dict
        if call.note:
            invocation, note = callback_context.get_invocation_context(), _said("user", call.note)
            event = Event(
                invocation_id=invocation.invocation_id, author="user", branch=invocation.branch, content=note
            )
            await invocation.session_service.append_event(invocation.session, event)
            llm_request.contents.append(note)
        llm_request.model = call.routed or llm_request.model
        if call.closing and config.tools:
            config.tool_config = _only_answers(ANSWER_TOOL in llm_request.tools_dict)
        return None

    async def after_model_callback(self, *, callback_context: Any, llm_response: LlmResponse) -> None:
        if (family := _family()) is None or llm_response.partial:
            return
        calls = []
        for call in llm_response.get_function_calls():
            call.id = call.id or f"adk-{uuid.uuid4()}"  # as ADK would, but later
            if call.name != ANSWER_TOOL:
                calls.append(ToolCall(call.name or "", call.args, id=call.id))
        session, text = family.member(callback_context), _text(llm_response)
        session.replied(text, calls, _usage(llm_response), llm_response.model_version)
        if session is not family.root:
            session.answer = None if calls else text

    async def before_tool_callback(self, *, tool_context: Any, **_: Any) -> dict[str, Any] | None:
        held = (family := _family()) and family.member(tool_context).held(tool_context.function_call_id)
        return {"error": str(held)} if held else None

    async def after_tool_callback(self, *, tool_context: Any, result: Any, **_: Any) -> None:
        if (family := _family()) is not None:
            wrapped = isinstance(result, dict) and result.keys() == {"result"}
            family.member(tool_context).returned(
                tool_context.function_call_id, result["result"] if wrapped else result
            )

    async def on_tool_error_callback(self, *, error: Exception, **_: Any) -> dict[str, Any] | None:
        return {"error": str(Unfinished(error.outcome))} if isinstance(error, RunStopped) else None

    async def after_run_callback(self, *, invocation_context: Any) -> None:
        if (family := _family()) is not None:
            await family.release(invocation_context.session.id)


async def _history(runner: Runner, names: dict[str, str]) -> list[Event]:
    """The session's events, once the calls that a deadline left open have been answered in it."""
    stored = await runner.session_service.get_session(app_name=runner.app_name, **names)  # type: ignore[arg-type]
    if stored is None:
        return []
    last = stored.events[-1]
    if calls := last.get_function_calls():
        results = [
            types.FunctionResponse(id=c.id, name=c.name, response={"error": CUT_OFF_TEXT}) for c in calls
        ]
        content = types.Content(
            role="user", parts=[types.Part(function_response=result) for result in results]
        )
        event = Event(
            invocation_id=last.invocation_id, author=last.author, branch=last.branch, content=content
        )
        await runner.session_service.append_event(stored, event)
    return stored.events


def _family() -> _Family | None:
    return None if (run := CURRENT_RUN.get()) is None else _families.get(run)


def _only_answers(by_tool: bool) -> types.ToolConfig:
    modes = types.FunctionCallingConfigMode
    mode, names = (modes.ANY, [ANSWER_TOOL]) if by_tool else (modes.NONE, None)
    return types.ToolConfig(
        function_calling_config=types.FunctionCallingConfig(mode=mode, allowed_function_names=names)
    )


def _said(role: str, text: str) -> types.Content:
    return types.Content(role=role, parts=[types.Part(text=text)])


def _text(response: LlmResponse) -> str:
    parts = (response.content and response.content.parts) or []
    return "".join(part.text for part in parts if part.text and not part.thought)


def _answer(event: Event, typed: bool) -> Any:
    if results := event.get_function_responses():
        return results[-1].response
    return parsed(_text(event)) if typed else _text(event)


def _usage(response: LlmResponse) -> Usage | None:
    if (used := response.usage_metadata) is None:
        return None
    sent = (used.prompt_token_count or 0) + (used.tool_use_prompt_token_count or 0)
    # Gemini counts thoughts beside the answer and other providers within it. The total holds both once.
    written = (used.candidates_token_count or 0) + (used.thoughts_token_count or 0)
    if used.total_token_count:
        written = max(min(written, used.total_token_count - sent), used.candidates_token_count or 0)
    return Usage(sent, written, used.cached_content_token_count or 0)
