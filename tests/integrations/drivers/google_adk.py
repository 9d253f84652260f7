import json
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, FunctionTool
from google.genai import types
from pydantic import BaseModel

from turnkeep.integrations.google_adk import TurnkeepSessionService
from turnkeep.testing import Outcome


class Answer(BaseModel):
    answer: int


class Scripted(BaseLlm):
    stage: Any
    counted: Any

    async def generate_content_async(self, llm_request, stream=False):
        contents = [content.model_dump(mode="json", exclude_none=True) for content in llm_request.contents]
        step = self.stage.ask([llm_request.config.system_instruction, contents])
        if stream:
            async for piece in step.pieces():
                yield LlmResponse(content=types.ModelContent(piece), partial=True)
        arguments = {"delegate": {"request": "Look into it."}, "transfer_to_agent": {"agent_name": "second"}}
        calls = [
            types.FunctionCall(id=id, name=name, args=arguments.get(name, {}))
            for id, name in step.calls.items()
        ]
        parts = [types.Part(text=json.dumps(step.output) if step.output else step.text)]
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=step.input_tokens, candidates_token_count=step.output_tokens
        )
        self.counted.append(usage)
        content = types.Content(
            role="model", parts=parts + [types.Part(function_call=call) for call in calls]
        )
        yield LlmResponse(content=content, usage_metadata=usage)


def runner_for(stage, service, counted, sub_agents=()):
    def tool(name):
        async def run() -> dict:
            return {"said": await stage.tool(name)}

        run.__name__ = run.__doc__ = name
        return FunctionTool(run, require_confirmation=name == "refund")

    model = Scripted(model="scripted", stage=stage, counted=counted)
    helper = AgentTool(LlmAgent(name="delegate", instruction="Help.", model=model))
    agent = LlmAgent(
        name="main",
        instruction="Be brief.",
        model=model,
        tools=[] if stage.is_structured else [*map(tool, ("look", "slow", "refund")), helper],
        output_schema=Answer if stage.is_structured else None,
        sub_agents=[LlmAgent(name=name, instruction=f"You are {name}.", model=model) for name in sub_agents],
    )
    return Runner(app=App(name="shop", root_agent=agent), session_service=service, auto_create_session=True)


async def drive(store, stage, sub_agents=()):
    """ADK keeps no total, and an `AgentTool` hides its events. So the responses are counted."""
    counted, where = [], {"user_id": "ann", "session_id": stage.session_id}
    config = RunConfig(streaming_mode=StreamingMode.SSE if stage.streams else StreamingMode.NONE)
    service = TurnkeepSessionService(store) if store else SqliteSessionService(str(stage.folder / "own.db"))
    runner = runner_for(stage, service, counted, sub_agents)
    if store is None:
        message = types.UserContent(stage.prompt) if stage.prompt else await confirmation(service, where)
        events = [event async for event in runner.run_async(**where, new_message=message, run_config=config)]
    else:
        async with service.run(runner, **where, new_message=stage.prompt, **stage.options) as durable:
            events = [event async for event in runner.run_async(**durable, run_config=config)]
    text = "".join(part.text or "" for event in events[-1:] if event.content for part in event.content.parts)
    tokens = (
        sum(one.prompt_token_count for one in counted),
        sum(one.candidates_token_count for one in counted),
    )
    return Outcome(json.loads(text) if stage.is_structured else text, *tokens)


async def confirmation(service, where):
    session = await service.get_session(app_name="shop", **where)
    calls = [call for event in session.events for call in event.get_function_calls()]
    [call] = (call for call in calls if call.name == "adk_request_confirmation")
    response = types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": True})
    return types.Content(role="user", parts=[types.Part(function_response=response)])
