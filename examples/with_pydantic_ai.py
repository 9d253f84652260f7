"""A Pydantic AI agent that saves as it runs. The model is scripted, so it runs offline."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.test import TestModel

import turnkeep.aio
from turnkeep.integrations.pydantic_ai import TurnkeepConversationStore


def weather(city: str) -> str:
    return f"{city}: sunny"


async def main() -> None:
    async with turnkeep.aio.open("agent.db") as store:
        conversations = TurnkeepConversationStore(store)
        model = TestModel(custom_output_text="It is sunny in Oslo.")
        agent = Agent(model, tools=[weather], capabilities=[conversations.capability()])

        id = "weather-pydantic"
        conversation = await conversations.load(id) or Conversation(conversation_id=id)
        result = await agent.run("What is the weather in Oslo?", conversation=conversation)
        print(result.output)


asyncio.run(main())
