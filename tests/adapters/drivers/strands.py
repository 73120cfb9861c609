from strands import Agent, tool
from strands.models.openai import OpenAIModel

from stopwise.adapters.strands import Stopwise
from tests.adapters.driver import KEY, BaseDriver, Report


class Driver(BaseDriver):
    stopwise = Stopwise
    serves_many = False
    helper_argument = "input"

    def __init__(self, server, guard, tools, *, typed=False, helper=None):
        self.agent = Agent(
            self.model(server),
            tools=[*map(tool, tools), *([helper.agent.as_tool(name="helper")] if helper else [])],
            plugins=[guard] if guard else [],
            structured_output_model=Report if typed else None,
            callback_handler=None,
        )

    @classmethod
    def model(cls, server, name="strong"):
        return OpenAIModel(
            model_id=name, client_args={"base_url": server.url, "api_key": KEY, "max_retries": 0}
        )

    def run_sync(self, task, **more):
        return _answer(self.agent(task, **self._prepare(**more)))

    async def run_async(self, task, *, stream, **more):
        if not stream:
            return _answer(await self.agent.invoke_async(task, **self._prepare(**more)))
        return _answer(
            [event async for event in self.agent.stream_async(task, **self._prepare(**more))][-1]["result"]
        )

    def _prepare(self, history=(), step_limit=None):
        self.agent.messages[:] = history
        return {"limits": {"turns": step_limit}} if step_limit else {}


def _answer(result):
    return result.structured_output or str(result).strip()
