"""The model of a run that is routed, or that may end with a closing call."""

import inspect
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from agents import Agent, Model, ModelResponse, ModelSettings, RunConfig

from stopwise.adapters.session import NextCall


class Steered(Model):
    """Makes the call that the session chose. The SDK picks its model before any hook has seen the input."""

    def __init__(self, config: RunConfig, coming: Callable[[], tuple[Agent[Any], NextCall | None]]) -> None:
        self.config, self.coming = config, coming
        self.last: Model | None = None

    def get_retry_advice(self, request: Any) -> Any:
        return None if self.last is None else self.last.get_retry_advice(request)

    async def get_response(self, *given: Any, **named: Any) -> ModelResponse:
        model, arguments = self._chosen(given, named)
        return await model.get_response(**arguments)

    def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
        model, arguments = self._chosen(given, named)
        return model.stream_response(**arguments)

    def _chosen(self, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Model, dict[str, Any]]:
        arguments = inspect.signature(Model.get_response).bind(self, *given, **named).arguments
        del arguments["self"]
        (agent, call), config, settings = self.coming(), self.config, arguments["model_settings"]
        assert call is not None
        model = call.routed or config.model or agent.model
        if not isinstance(model, Model):
            model = config.model_provider.get_model(model)
            settings = (model.get_default_model_settings() or ModelSettings()).resolve(settings)
        if call.closing and (arguments["tools"] or arguments["handoffs"]):
            settings = replace(settings, tool_choice="none")
        self.last = model
        return model, arguments | {"model_settings": settings}
