"""OpenAI Agents: `Stopwise(policy).run(agent, input)`, in place of `Runner.run(agent, input)`."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Unpack

from agents import (
    Agent,
    FunctionTool,
    ItemHelpers,
    Model,
    ModelResponse,
    ModelSettings,
    RunConfig,
    RunHooks,
    RunInputQueue,
    Runner,
    RunResult,
    RunResultStreaming,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailData,
    tool_input_guardrail,
)
from agents.models import get_default_model
from agents.run import DEFAULT_MAX_TURNS, AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.run_config import CallModelData, ModelInputData

from stopwise.adapters.guard import Guard, Settings
from stopwise.adapters.session import CUT_OFF_TEXT, NextCall, Session
from stopwise.core.policy import PolicyData
from stopwise.core.step import ToolCall, Usage
from stopwise.live.deadline import Deadline
from stopwise.wire.messages import parsed

# The SDK's input queue takes 64 KiB, and a character is at most four bytes.
MOST_FEEDBACK_CHARACTERS = 15_000

_within: ContextVar["_Steering | None"] = ContextVar("stopwise_openai_agents", default=None)


class Stopwise(AgentRunner):
    """Has `run`, `run_sync` and `run_streamed`, with the arguments of `Runner`'s."""

    def __init__(self, policy: PolicyData | None = None, **settings: Unpack[Settings]) -> None:
        self._guard = Guard(policy, settings, describe=_describe, resolve=str)

    async def run(self, starting_agent: Agent[Any], input: Any, **arguments: Any) -> RunResult:
        return await _Steering(self._guard, starting_agent, arguments).run(input)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **arguments: Any) -> RunResult:
        return super().run_sync(starting_agent, input, **{"max_turns": None} | arguments)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **arguments: Any) -> RunResultStreaming:
        return _Steering(self._guard, starting_agent, arguments).run_streamed(input)


class _Stop(Exception):
    pass


class _Steering(RunHooks[Any]):
    def __init__(self, guard: Guard, agent: Agent[Any], arguments: dict[str, Any]) -> None:
        if not isinstance(runner := get_default_agent_runner(), _SubAgentRunner):
            set_default_agent_runner(_SubAgentRunner(runner))
        given = arguments.get("run_config") or {}
        self.given: RunConfig = RunConfig(**given) if isinstance(given, dict) else given
        self.session, self.agent = Session(guard), agent
        self.hooks: RunHooks[Any] = arguments.get("hooks") or RunHooks()
        for name in ("on_handoff", "on_tool_start", "on_llm_start"):
            setattr(self, name, getattr(self.hooks, name))
        self.max_turns = arguments.get("max_turns")
        on_server = ("previous_response_id", "auto_previous_response_id", "conversation_id")
        self.sends_history = not any(map(arguments.get, on_server))
        routes = self.session.run.options.get("router") is not None
        self.queue = self.given.input_queue or (
            RunInputQueue() if routes or guard.verifier is not None else None
        )
        model = _Steered(self) if routes or guard.policy.closing_call else self.given.model
        config = replace(self.given, call_model_input_filter=self.filter, input_queue=self.queue, model=model)
        self.arguments = arguments | {"hooks": self, "run_config": config, "max_turns": None}
        self.call: NextCall | None = None
        self.context: Any = None
        self.responses: list[ModelResponse] = []
        self.asides: list[tuple[int, Any]] = []
        self.sent: list[Any] = []
        self.reply: ModelResponse | None = None
        self.results: dict[str, str] = {}

    async def run(self, input: Any) -> RunResult:
        with self.session.ending_on_error(), self.active():
            try:
                result: RunResult = await self.session.timed(
                    lambda: Runner.run(self.agent, input, **self.arguments)
                )
                if self.conclude(result):
                    return result
            except Deadline:
                self.session.out_of_time()
            except _Stop:
                pass
        history = self.history()
        unfinished = self.session.end(history)
        return RunResult(history, [], self.responses, unfinished, [], [], [], [], self.context, self.agent)

    def run_streamed(self, input: Any) -> RunResultStreaming:
        with self.session.ending_on_error(), self.active():
            result = Runner.run_streamed(self.agent, input, **self.arguments)
        events, left = result.stream_events(), self.session.run.seconds_left

        def expire() -> None:
            if not result.is_complete:
                self.session.out_of_time()
                result.cancel()

        timer = None if left is None else asyncio.get_running_loop().call_later(left, expire)

        async def stream_events() -> AsyncIterator[Any]:
            with self.session.ending_on_error():
                try:
                    async with aclosing(events):  # type: ignore[type-var]
                        async for event in events:
                            yield event
                    if self.conclude(result):
                        return
                except _Stop:
                    pass
                finally:
                    if timer is not None:
                        timer.cancel()
            result.final_output = None
            result.final_output = self.session.end(self.history())

        result.stream_events = stream_events  # type: ignore[method-assign]
        return result

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _within.set(self)
        try:
            with self.session.as_parent():
                yield
        finally:
            _within.reset(token)

    def conclude(self, result: RunResult | RunResultStreaming) -> bool:
        """Whether the SDK's result is the caller's as it stands."""
        if result.interruptions or result.checkpoint_reason:
            self.session.pause()
            return True
        cancelled = result.final_output is None and self.session.run.progress.stop is None
        return bool(self.session.finish()) or cancelled

    def history(self) -> list[Any]:
        items = list(self.sent)
        if self.reply is not None:
            items += self.reply.to_input_items()
            for item in self.reply.output:
                if item.type == "function_call":
                    items.append(_output(item.call_id, self.results.get(item.call_id, CUT_OFF_TEXT)))
        return items

    async def filter(self, data: CallModelData[Any]) -> ModelInputData:
        session, request, self.agent = self.session, data.model_data, data.agent
        for item in reversed(request.input):
            if item.get("type") == "function_call":
                break
            if "call_id" in item and "output" in item:
                session.returned(item["call_id"], item["output"])  # type: ignore[typeddict-item]
        items, length = request.input, len(request.input)
        if self.max_turns is not None and len(self.responses) >= self.max_turns:
            session.at_own_limit("max_turns")
        self.sent, self.reply = self.with_asides(items), None
        self.call = await session.before_call(
            self.given.model or data.agent.model or get_default_model(),
            lambda: [request.instructions, items],
            messages=length if self.sends_history else 0,
            max_output=data.agent.model_settings.resolve(self.given.model_settings).max_tokens,
        )
        if self.call is None:
            raise _Stop
        if self.call.note:
            self.sent.append({"role": "user", "content": self.call.note})
            if self.sends_history:
                self.asides.append((length, self.sent[-1]))
        request.input = list(self.sent)
        if self.given.call_model_input_filter is None:
            return request
        filtered = self.given.call_model_input_filter(data)
        return await filtered if inspect.isawaitable(filtered) else filtered

    def with_asides(self, items: list[Any]) -> list[Any]:
        """The SDK keeps nothing that a filter adds, so it is put back in its place for every call."""
        self.asides = [(place, aside) for place, aside in self.asides if _is_boundary(items, place)]
        items = list(items)
        for place, aside in reversed(self.asides):
            items.insert(place, aside)
        return items

    async def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        self.context = context
        if self.session.may_hold:
            owners: list[Any] = [*agent.mcp_servers, *(t for t in agent.tools if isinstance(t, FunctionTool))]
            for owner in owners:
                if _hold not in (guardrails := owner.tool_input_guardrails or []):
                    owner.tool_input_guardrails = [_hold, *guardrails]
        await self.hooks.on_agent_start(context, agent)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        items: list[Any] = [item for item in response.output if hasattr(item, "call_id")]
        calls = [
            ToolCall(item.name, parsed(item.arguments), id=item.call_id)
            if item.type == "function_call"
            else ToolCall(item.type, item.model_dump(exclude={"id", "call_id"}), id=item.call_id)
            for item in items
        ]
        text = "".join(ItemHelpers.extract_text(item) or "" for item in response.output)
        self.session.replied(text, calls, _usage(response), None)
        self.responses.append(response)
        self.reply, self.results = response, {}
        if any(item.type != "function_call" and self.session.held(item.call_id) for item in items):
            self.reply = None  # a shell or a computer takes no guardrail, so none of the batch runs
            raise _Stop
        await self.hooks.on_llm_end(context, agent, response)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        if (call_id := getattr(context, "tool_call_id", None)) is not None:
            self.session.returned(call_id, result)
            self.results[call_id] = str(result)
        await self.hooks.on_tool_end(context, agent, tool, result)

    async def on_agent_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        # The SDK takes no follow-up to an answer that is a tool's result.
        if not await self.session.claimed(output, last=self.queue is None or self.session.awaits_tools):
            assert self.queue is not None
            self.queue.add_input(self.session.take_note()[:MOST_FEEDBACK_CHARACTERS])
        elif not self.session.run.so_far(output):
            raise _Stop
        else:
            await self.hooks.on_agent_end(context, agent, output)


class _Steered(Model):
    """Makes the call that the session chose. The SDK picks its model before any hook has seen the input."""

    def __init__(self, steering: _Steering) -> None:
        self.steering = steering

    async def get_response(self, *given: Any, **named: Any) -> ModelResponse:
        model, arguments = self._chosen(given, named)
        return await model.get_response(**arguments)

    def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
        model, arguments = self._chosen(given, named)
        return model.stream_response(**arguments)

    def _chosen(self, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Model, dict[str, Any]]:
        arguments = inspect.signature(Model.get_response).bind(self, *given, **named).arguments
        del arguments["self"]
        call, config, settings = self.steering.call, self.steering.given, arguments["model_settings"]
        assert call is not None
        model = call.routed or config.model or self.steering.agent.model
        if not isinstance(model, Model):
            model = config.model_provider.get_model(model)
            settings = (model.get_default_model_settings() or ModelSettings()).resolve(settings)
        if call.closing and (arguments["tools"] or arguments["handoffs"]):
            settings = replace(settings, tool_choice="none")
        return model, arguments | {"model_settings": settings}


class _SubAgentRunner(AgentRunner):
    """Guards the runs that begin within a guarded one, as `Agent.as_tool` hands no hooks down to them."""

    def __init__(self, inner: AgentRunner) -> None:
        self.inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **arguments: Any) -> RunResult:
        if (child := _child(starting_agent, arguments)) is not None:
            return await child.run(input)
        return await self.inner.run(starting_agent, input, **arguments)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **arguments: Any) -> RunResult:
        return (super() if _within.get() else self.inner).run_sync(starting_agent, input, **arguments)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **arguments: Any) -> RunResultStreaming:
        if (child := _child(starting_agent, arguments)) is not None:
            return child.run_streamed(input)
        return self.inner.run_streamed(starting_agent, input, **arguments)


@tool_input_guardrail
def _hold(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    """Stays on the tool, since a run has no guardrails for tools. It lets all other runs' calls through."""
    if (steering := _within.get()) is not None and (held := steering.session.held(data.context.tool_call_id)):
        return ToolGuardrailFunctionOutput.reject_content(str(held))
    return ToolGuardrailFunctionOutput.allow()


def _child(agent: Agent[Any], arguments: dict[str, Any]) -> _Steering | None:
    if (parent := _within.get()) is None or isinstance(arguments.get("hooks"), _Steering):
        return None
    as_tool = getattr(arguments.get("run_config"), "call_model_input_filter", None) == parent.filter
    if as_tool:
        arguments["run_config"] = replace(parent.given, input_queue=None)
    if arguments.get("max_turns") == DEFAULT_MAX_TURNS:
        del arguments["max_turns"]
    # The SDK hides a tool's error from the model, so the parent is told by a flagged answer.
    return _Steering(parent.session.guard.for_sub_agents(partial=as_tool), agent, arguments)


def _is_boundary(items: list[Any], place: int) -> bool:
    """A handoff's filter can shorten the history, and nothing may come between a call and its result."""
    return place == len(items) or (place < len(items) and "output" not in items[place])


def _output(call_id: str, text: str) -> dict[str, str]:
    return {"type": "function_call_output", "call_id": call_id, "output": str(text)}


def _describe(model: Any) -> tuple[str | None, int | None]:
    return model if isinstance(model, str) else getattr(model, "model", None), None


def _usage(response: ModelResponse) -> Usage:
    used, cache = response.usage, response.usage.input_tokens_details
    written = getattr(cache, "cache_write_tokens", None) or 0
    return Usage(used.input_tokens, used.output_tokens, cache.cached_tokens or 0, written)
