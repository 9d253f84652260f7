"""A Google ADK agent whose tool results survive a kill. The model is scripted, so it runs offline."""

import asyncio
from collections.abc import AsyncGenerator

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import Runner
from google.genai import types

import turnkeep.aio
from turnkeep.integrations.google_adk import TurnkeepSessionService


def weather(city: str) -> str:
    """Today's weather."""
    return f"{city}: sunny"


class Scripted(BaseLlm):
    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        if llm_request.contents[-1].parts[0].function_response:
            part = types.Part(text="It is sunny in Oslo.")
        else:
            part = types.Part.from_function_call(name="weather", args={"city": "Oslo"})
        yield LlmResponse(content=types.ModelContent(part))


async def main() -> None:
    async with turnkeep.aio.open("agent.db") as store:
        sessions = TurnkeepSessionService(store)
        agent = LlmAgent(name="forecaster", model=Scripted(model="scripted"), tools=[weather])
        runner = Runner(app_name="weather", agent=agent, session_service=sessions)

        question = "What is the weather in Oslo?"
        async with sessions.run(
            runner, user_id="ann", session_id="weather-adk", new_message=question
        ) as durable:
            events = [event async for event in runner.run_async(**durable)]
        print(events[-1].content.parts[0].text)


asyncio.run(main())
