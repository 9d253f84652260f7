import json

import agents
from agents import Agent, Runner, RunState, SQLiteSession, function_tool
from agents.testing import assistant_message, function_call
from openai.types.responses import Response, ResponseCompletedEvent, ResponseTextDeltaEvent, ResponseUsage
from pydantic import BaseModel

from turnkeep.integrations.openai_agents import TurnkeepSession
from turnkeep.testing import Outcome

agents.set_tracing_disabled(True)


class Answer(BaseModel):
    answer: int


class Scripted(agents.Model):
    def __init__(self, stage):
        self.stage = stage

    def _output(self, step, turn):
        text = json.dumps(step.output) if step.output else step.text
        message = assistant_message(text).model_copy(update={"id": f"msg_{turn}"})
        arguments = {"delegate": {"input": "Look into it."}}
        return [
            message,
            *(function_call(name, arguments.get(name, {}), call_id=id) for id, name in step.calls.items()),
        ]

    async def get_response(self, system_instructions, input, *_, **__):
        step = self.stage.ask([system_instructions, input])
        usage = agents.Usage(requests=1, input_tokens=step.input_tokens, output_tokens=step.output_tokens)
        return agents.ModelResponse(self._output(step, len(input)), usage, None)

    async def stream_response(self, system_instructions, input, *_, **__):
        step = self.stage.ask([system_instructions, input])
        async for piece in step.pieces():
            yield ResponseTextDeltaEvent.model_construct(type="response.output_text.delta", delta=piece)
        counts = {"input_tokens": step.input_tokens, "output_tokens": step.output_tokens, "total_tokens": 0}
        usage = ResponseUsage.model_construct(**counts, input_tokens_details=None, output_tokens_details=None)
        response = Response.model_construct(id="r", output=self._output(step, len(input)), usage=usage)
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=response)


def agent_for(stage):
    def tool(name):
        async def run() -> str:
            return await stage.tool(name)

        return function_tool(run, name_override=name, needs_approval=name == "refund")

    model = Scripted(stage)
    helper = Agent("helper", instructions="Help.", model=model).as_tool("delegate", "Asks a helper.")
    tools = [*map(tool, ("look", "slow", "refund")), helper]
    return Agent(
        "main",
        instructions="Be brief.",
        model=model,
        tools=tools,
        output_type=Answer if stage.is_structured else None,
    )


async def drive(store, stage):
    agent = agent_for(stage)
    if store is None:
        result = await with_own_store(agent, stage)
    elif stage.streams:
        session = TurnkeepSession(stage.session_id, store)
        async with session.streamed_turn(agent, stage.prompt, **stage.options) as result:
            async for _ in result.stream_events():
                pass
    else:
        result = await TurnkeepSession(stage.session_id, store).turn(agent, stage.prompt, **stage.options)
    output, usage = result.final_output, result.context_wrapper.usage
    return Outcome(
        output.model_dump() if stage.is_structured else output, usage.input_tokens, usage.output_tokens
    )


async def with_own_store(agent, stage):
    session, saved, input = (
        SQLiteSession(stage.session_id, stage.folder / "own.db"),
        stage.folder / "state",
        stage.prompt,
    )
    if input is None:
        input = await RunState.from_string(agent, saved.read_text())
        for interruption in input.get_interruptions():
            input.approve(interruption)
    if stage.streams:
        result = Runner.run_streamed(agent, input, session=session)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, input, session=session)
    if result.interruptions:
        saved.write_text(result.to_state().to_string())
    return result
