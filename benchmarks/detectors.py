"""Other tools' loop detectors with their default settings, made to stop a logged run where they first fire.

Two are the tools' own code, and need Python 3.12 with `pydantic-ai-harness` and `openhands-sdk` installed.
Gemini CLI is written in TypeScript, so its tool-call rule is rebuilt here.
"""

import asyncio
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import PackageNotFoundError, version
from types import SimpleNamespace

from stopwise.core.content import as_bytes
from stopwise.core.step import Step

Detector = Callable[[Sequence[Step]], int | None]
"""From a run's steps to the step after which it first fires."""


def detectors() -> dict[str, Detector]:
    """Those that can run here, by name. The others are named on standard error."""
    found: dict[str, Detector] = {"Gemini CLI, rebuilt": gemini_cli}
    for package, detector in (("openhands-sdk", openhands), ("pydantic-ai-harness", harness)):
        try:
            found[f"{package} {version(package)}"] = detector
        except PackageNotFoundError:
            print(f"{package} is not installed, so it is left out", file=sys.stderr)
    return found


def gemini_cli(steps: Sequence[Step]) -> int | None:
    """A cycle of 1 to 5 calls that comes round 5 times, whatever the results, since the user last spoke."""
    calls: list[tuple[str, bytes]] = []
    for number, step in enumerate(steps, 1):
        if step.after_human:
            calls.clear()
        for call in step.calls:
            calls.append((call.name, as_bytes(call.arguments)))
            if any(calls[-5 * size :] == calls[-size:] * 5 for size in range(1, 6)):
                return number
    return None


def harness(steps: Sequence[Step]) -> int | None:
    """`DetectLoops`, through the hooks that an agent calls around each model request."""
    from pydantic_ai import RunContext, RunUsage, messages
    from pydantic_ai.models.test import TestModel
    from pydantic_ai_harness.detect_loops import DetectLoops, LoopDetectedError

    context = RunContext(deps=None, model=TestModel(), usage=RunUsage())

    async def drive() -> int | None:
        for number, step in enumerate(steps, 1):
            if number == 1 or step.after_human:  # each turn of a person is a new run of the agent
                capability = DetectLoops(action="error")
            asked, answered = [messages.TextPart(step.text)], []
            for index, call in enumerate(step.calls):
                asked.append(messages.ToolCallPart(call.name, _text(call.arguments), f"{number}.{index}"))
                answered.append(messages.ToolReturnPart(call.name, _text(call.result), f"{number}.{index}"))
            response = messages.ModelResponse(asked)
            request = SimpleNamespace(messages=[response, messages.ModelRequest(answered)])
            await capability.after_model_request(context, request_context=request, response=response)
            try:
                await capability.before_model_request(context, request)
            except LoopDetectedError:
                return number
        return None

    return asyncio.run(drive())


def openhands(steps: Sequence[Step]) -> int | None:
    """`StuckDetector`, asked after each step about the events that the SDK would have made of it."""
    os.environ["OPENHANDS_SUPPRESS_BANNER"] = "1"
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing the SDK fetches a price list
    from openhands.sdk import event
    from openhands.sdk.conversation.stuck_detector import StuckDetector

    logging.getLogger(StuckDetector.__module__).setLevel(logging.ERROR)
    events: list[event.Event] = []
    detector = StuckDetector(SimpleNamespace(active_branch=lambda limit: events[-limit:]))

    def add(kind: type[event.Event], **fields: object) -> None:
        # The detector only compares these fields, so plain values stand in for each tool's own classes.
        events.append(kind.model_construct(id="", timestamp="", **fields))

    for number, step in enumerate(steps, 1):
        if step.after_human:
            add(event.MessageEvent, source="user", llm_message=step.prompt)
        if not step.calls:
            add(event.MessageEvent, source="agent", llm_message=step.text)
        for call in step.calls:
            add(event.ActionEvent, thought=step.text, action=call.arguments, tool_name=call.name)
            if call.error:
                add(event.AgentErrorEvent, error=call.result, tool_name=call.name)
            else:
                add(event.ObservationEvent, observation=call.result, tool_name=call.name)
        if detector.is_stuck():
            return number
    return None


def _text(value: object) -> str:
    return as_bytes(value).decode(errors="replace")
