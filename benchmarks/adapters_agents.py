"""For each framework, an agent whose model answers at once, in the same process.

Each function takes the number of steps and what to attach, if anything. It gives a function for one run.
"""

import asyncio
import json
import time
from itertools import count

called_at = []
"""The CPU time at each model call."""


def lookup(query: str) -> str:
    """Search the notes.

    Args:
        query: What to look for.
    """
    return "\n".join(f"{query}, line {line}: the otters were counted at the weir" for line in range(20))


def script(steps):
    """The id and arguments of each step's call, and `None` for the answer, run after run."""
    for number in count(1):
        called_at.append(time.process_time())
        yield (f"call_{number}", {"query": f"shelf {number}"}) if number % steps else None


def langchain(steps, guard):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    replies = script(steps)

    class Model(BaseChatModel):
        model_name: str = "gpt-4o"
        _llm_type = property(lambda self: "scripted")

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, *_, **__):
            call = next(replies)
            message = AIMessage(
                "" if call else "42",
                tool_calls=[{"id": call[0], "name": "lookup", "args": call[1]}] if call else [],
                usage_metadata={"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100},
            )
            return ChatResult(generations=[ChatGeneration(message=message)])

    agent = create_agent(Model(), [lookup], middleware=[guard] if guard else [])
    return lambda: agent.invoke({"messages": [("user", "Count.")]})["messages"][-1].text


def idle_middleware():
    """With the hooks that any guard of both model and tool calls needs."""
    from langchain.agents.middleware import AgentMiddleware

    class Idle(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request)

        def wrap_tool_call(self, request, handler):
            return handler(request)

        def after_agent(self, state, runtime):
            return None

    return Idle()


def pydantic_ai(steps, guard):
    from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
    from pydantic_ai.models.function import FunctionModel

    replies = script(steps)

    async def model(messages, info):
        call = next(replies)
        part = ToolCallPart("lookup", call[1], call[0]) if call else TextPart("42")
        return ModelResponse([part], usage=RequestUsage(input_tokens=1000, output_tokens=100))

    agent = Agent(
        FunctionModel(model, model_name="gpt-4o"), tools=[lookup], capabilities=[guard] if guard else []
    )
    return lambda: agent.run_sync("Count.", usage_limits=UsageLimits(request_limit=None)).output


def openai_agents(steps, guard):
    from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

    set_tracing_disabled(True)
    replies = script(steps)

    class Scripted(Model):
        model, stream_response = "gpt-4o", None

        async def get_response(self, *_, **__):
            if call := next(replies):
                item = ResponseFunctionToolCall(
                    type="function_call", call_id=call[0], name="lookup", arguments=json.dumps(call[1])
                )
            else:
                content = [{"type": "output_text", "text": "42", "annotations": []}]
                item = ResponseOutputMessage(
                    id="1", type="message", role="assistant", status="completed", content=content
                )
            return ModelResponse([item], Usage(requests=1, input_tokens=1000, output_tokens=100), None)

    agent = Agent("counter", model=Scripted(), tools=[function_tool(lookup)])
    return lambda: (guard or Runner).run_sync(agent, "Count.", max_turns=None).final_output


def smolagents(steps, guard):
    from smolagents import ChatMessage, LogLevel, Model, TokenUsage, ToolCallingAgent, tool

    replies = script(steps)

    class Scripted(Model):
        def generate(self, *_, **__):
            call = next(replies)
            name, arguments = ("lookup", call[1]) if call else ("final_answer", {"answer": "42"})
            made = {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
            return ChatMessage("assistant", tool_calls=[made], token_usage=TokenUsage(1000, 100))

    agent = ToolCallingAgent(
        [tool(lookup)], Scripted(model_id="gpt-4o"), max_steps=steps, verbosity_level=LogLevel.OFF
    )
    if guard:
        guard.attach(agent)
    return lambda: agent.run("Count.")


def strands(steps, guard):
    from strands import Agent, tool
    from strands.models import Model

    replies = script(steps)

    class Scripted(Model):
        update_config = structured_output = None

        def get_config(self):
            return {"model_id": "gpt-4o"}

        async def stream(self, *_, **__):
            call = next(replies)
            start = {"toolUse": {"toolUseId": call[0], "name": "lookup"}} if call else {}
            delta = {"toolUse": {"input": json.dumps(call[1])}} if call else {"text": "42"}
            yield {"messageStart": {"role": "assistant"}}
            yield {"contentBlockStart": {"start": start}}
            yield {"contentBlockDelta": {"delta": delta}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "tool_use" if call else "end_turn"}}
            usage = {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100}
            yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}

    agent = Agent(Scripted(), tools=[tool(lookup)], plugins=[guard] if guard else [], callback_handler=None)

    def run():
        agent.messages.clear()
        return str(agent("Count.")).strip()

    return run


def google_adk(steps, guard):
    from google.adk.agents import Agent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    replies, sessions = script(steps), count()

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            call = next(replies)
            part = {"function_call": {"name": "lookup", "args": call[1]}} if call else {"text": "42"}
            usage = {"prompt_token_count": 1000, "candidates_token_count": 100}
            yield LlmResponse(content={"role": "model", "parts": [part]}, usage_metadata=usage)

    runner = InMemoryRunner(Agent(name="counter", model=Scripted(model="gpt-4o"), tools=[lookup]))
    runner.auto_create_session = True
    if guard:
        guard.attach(runner)

    async def run():
        events = runner.run_async(
            user_id="user", session_id=str(next(sessions)), new_message=types.UserContent("Count.")
        )
        return [event async for event in events][-1].content.parts[0].text

    return lambda: asyncio.run(run())
