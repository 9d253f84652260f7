"""An OpenAI Agents SDK agent whose tool results survive a kill. The model is scripted, so it runs offline."""

import asyncio

from agents import Agent, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

import turnkeep.aio
from turnkeep.integrations.openai_agents import TurnkeepSession


@function_tool
def weather(city: str) -> str:
    return f"{city}: sunny"


async def main() -> None:
    set_tracing_disabled(True)
    async with turnkeep.aio.open("agent.db") as store:
        session = TurnkeepSession("weather-openai", store)
        call = function_call("weather", {"city": "Oslo"}, call_id=f"call_{len(await session.get_items())}")
        model = ScriptedModel([[call], [assistant_message("It is sunny in Oslo.")]])
        agent = Agent("Forecaster", model=model, tools=[weather])

        result = await session.turn(agent, "What is the weather in Oslo?")
        print(result.final_output)


asyncio.run(main())
