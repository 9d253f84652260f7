"""An agent that is used as a tool. It inherits no hooks, only its call's `run_config` and `usage`."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

import agents
from agents import Agent, RunConfig
from agents.run_config import CallModelData, ModelInputData
from agents.tool_context import ToolContext

from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.openai_agents import _items
from turnkeep.integrations.openai_agents._items import FORMAT, Item
from turnkeep.integrations.openai_agents._usage import Billing


class Subagent:
    """Its history is stored before each of its requests, and its answer when the call ends."""

    def __init__(self, recorder: Recorder, billing: Billing, context: ToolContext[Any]) -> None:
        self._recorder, self._arguments = recorder, context.tool_arguments
        self._stored = recorder.log.items(FORMAT)
        self._agent: Agent[Any] | None = None
        config, total = context.run_config or RunConfig(), context.usage
        self._inner = config.call_model_input_filter
        context.run_config = replace(config, call_model_input_filter=self._before_request)
        context.usage = own = agents.Usage()

        def add(other: agents.Usage) -> None:
            agents.Usage.add(own, other)
            total.add(other)
            billing.count(self._agent, other, recorder)

        own.add = add  # type: ignore[method-assign]

    async def _before_request(self, data: CallModelData[Any]) -> ModelInputData:
        self._agent = data.agent
        await off_loop(partial(self._store, list(data.model_data.input)))
        filtered = self._inner(data) if self._inner else data.model_data
        return await filtered if inspect.isawaitable(filtered) else filtered

    def _store(self, history: list[Item]) -> None:
        """A history that does not go on from the stored one is that of a subagent's own subagent."""
        if history[: len(self._stored)] == self._stored and len(history) > len(self._stored):
            _items.add(self._recorder.write, history[len(self._stored) :])
            self._stored = history
        self._recorder.request_begins()

    def finish(self, output: Item) -> None:
        asked = [] if self._stored else [{"role": "user", "content": self._arguments}]
        _items.add(self._recorder.write, [*asked, {"role": "assistant", "content": str(output["output"])}])
        self._recorder.close()
