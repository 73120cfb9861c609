"""Google ADK: `runner = Stopwise(policy).attach(InMemoryRunner(agent))`."""

import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar, Unpack

from google.adk.agents import RunConfig
from google.adk.events import Event
from google.adk.runners import Runner
from google.genai import types

from stopwise.adapters.google_adk.plugin import FAMILIES, Family, Plugin, said, text_of
from stopwise.adapters.guard import Guard, Settings, Unsupported
from stopwise.adapters.session import CUT_OFF_TEXT
from stopwise.adapters.unfinished import NOTICE
from stopwise.core.errors import StopwiseError
from stopwise.core.policy import PolicyData
from stopwise.live.deadline import Deadline
from stopwise.wire.messages import parsed

RunnerT = TypeVar("RunnerT", bound=Runner)


class Stopwise:
    def __init__(self, policy: PolicyData | None = None, **settings: Unpack[Settings]) -> None:
        if settings.get("models"):
            raise Unsupported("ADK routes by name, through the agent's own model client; leave out models=")
        self._guard = Guard(policy, settings, describe=lambda name: (name, None), resolve=str)

    def attach(self, runner: RunnerT) -> RunnerT:
        """A plugin alone can neither send an answer back nor raise, so this also wraps `run_async`."""
        if runner.plugin_manager.get_plugin(Plugin.NAME) is None:
            runner.plugin_manager.plugins.insert(0, Plugin())
        runner.run_async = partial(_run, self._guard, runner)  # type: ignore[method-assign]
        return runner


async def _run(
    guard: Guard, runner: Runner, *, user_id: str, session_id: str, **arguments: Any
) -> AsyncGenerator[Event, None]:
    config = arguments.pop("run_config", None) or RunConfig()
    family = Family(guard, session_id, config)
    names: dict[str, Any] = {"user_id": user_id, "session_id": session_id}
    lifted = config.model_copy(update={"max_llm_calls": sys.maxsize - 1})
    invoke = partial(type(runner).run_async, runner, **names, run_config=lifted)
    session, FAMILIES[family.root.run] = family.root, family
    try:
        with session.ending_on_error():
            while True:
                ending: list[Event] = []
                async with aclosing(_up_to_answer(family, invoke(**arguments), ending)) as events:
                    async for event in events:
                        yield event
                paused = bool(ending) and _waits(ending[0])
                if paused or not ending or await _is_over(family, ending[0]):
                    break
                arguments = {"new_message": said("user", session.take_note())}
    finally:
        del FAMILIES[session.run]
    if paused:
        session.pause()
    elif not session.finish():
        unfinished = session.end(await _history(runner, names))
        ending = [Event(author=runner.agent.name, content=said("model", str(unfinished)))]
    for event in ending:
        yield event


async def _up_to_answer(
    family: Family, events: AsyncGenerator[Event, None], ending: list[Event]
) -> AsyncGenerator[Event, None]:
    """Callers take a final response for the answer, so the last one waits in `ending` for its verdict."""
    try:
        async with aclosing(family.root.stream(events)) as timed:
            async for event in timed:
                if family.root.stopped:
                    ending.clear()
                    break
                says_something = event.content is not None or event.output is not None
                while says_something and ending:
                    yield ending.pop(0)
                if ending or (says_something and event.is_final_response()):
                    ending.append(event)
                else:
                    yield event
    except Deadline:
        family.root.out_of_time()
        ending.clear()
    except RuntimeError as error:  # in which ADK wraps whatever a plugin raises
        if isinstance(error.__cause__, StopwiseError):
            raise error.__cause__ from None
        raise
    finally:
        family.release()


def _waits(event: Event) -> bool:
    return bool(
        event.long_running_tool_ids
        or event.actions.requested_tool_confirmations
        or event.actions.requested_auth_configs
    )


async def _is_over(family: Family, event: Event) -> bool:
    if NOTICE in (event.custom_metadata or {}):
        family.root.halt("sub_agent", "the agent that had the last word was stopped")
        return True
    answer = event.output
    if results := event.get_function_responses():
        answer = results[-1].response
    elif event.content is not None:
        answer = parsed(text_of(event)) if family.root.typed else text_of(event)
    return await family.root.claimed(answer)


async def _history(runner: Runner, names: dict[str, Any]) -> list[Event]:
    """The session's events, once the calls that a deadline left open have been answered in it."""
    stored = await runner.session_service.get_session(app_name=runner.app_name, **names)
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
