"""A Strands agent whose tool results survive a kill. The model is scripted, so it runs offline."""

from collections.abc import AsyncIterator
from typing import Any

from strands import Agent, tool
from strands.models.model import Model

import turnkeep
from turnkeep.integrations.strands import TurnkeepSessionManager


@tool
def weather(city: str) -> str:
    """Today's weather."""
    return f"{city}: sunny"


class Scripted(Model):
    get_config = update_config = structured_output = lambda *_, **__: {}

    async def stream(self, messages: list[Any], *_: Any, **__: Any) -> AsyncIterator[Any]:
        has_result = "toolResult" in messages[-1]["content"][0]
        yield {"messageStart": {"role": "assistant"}}
        if has_result:
            yield {"contentBlockDelta": {"delta": {"text": "It is sunny in Oslo."}}}
        else:
            call = {"toolUseId": f"call_{len(messages)}", "name": "weather"}
            yield {"contentBlockStart": {"start": {"toolUse": call}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"city": "Oslo"}'}}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if has_result else "tool_use"}}


with turnkeep.open("agent.db") as store:
    manager = TurnkeepSessionManager("weather-strands", store)
    agent = Agent(Scripted(), tools=[weather], session_manager=manager, callback_handler=None)

    with manager.run("What is the weather in Oslo?") as prompt:
        print(agent(prompt))
