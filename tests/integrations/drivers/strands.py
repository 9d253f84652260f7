import json

import strands
from pydantic import BaseModel
from strands import Agent
from strands.hooks import BeforeToolCallEvent
from strands.models.model import Model
from strands.session.snapshot_session_manager import SnapshotSessionManager
from strands.storage import LocalFileStorage

from turnkeep.integrations.strands import TurnkeepSessionManager
from turnkeep.testing import Outcome


class Answer(BaseModel):
    answer: int


class Scripted(Model):
    def __init__(self, stage):
        self.stage = stage

    def update_config(self, **config):
        pass

    def get_config(self):
        return {"model_id": "scripted"}

    def structured_output(self, *arguments, **options):
        raise NotImplementedError

    async def stream(self, messages, tool_specs=None, system_prompt=None, **options):
        step = self.stage.ask(
            [system_prompt, [[message["role"], message["content"]] for message in messages]]
        )
        yield {"messageStart": {"role": "assistant"}}
        async for piece in step.pieces():
            yield {"contentBlockDelta": {"delta": {"text": piece}}}
        if step.text:
            yield {"contentBlockStop": {}}
        calls = {f"call_{len(messages)}_output": "Answer"} if step.output else step.calls
        for id, name in calls.items():
            input = step.output or ({"input": "Look into it."} if name == "delegate" else {})
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": id, "name": name}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(input)}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}
        usage = {"inputTokens": step.input_tokens, "outputTokens": step.output_tokens}
        yield {
            "metadata": {"usage": {**usage, "totalTokens": sum(usage.values())}, "metrics": {"latencyMs": 1}}
        }


def approve(event: BeforeToolCallEvent) -> None:
    if event.tool_use["name"] == "refund" and not event.interrupt("approval", reason="Refund?"):
        event.cancel_tool = "Refused."


def agents_for(stage, manager, **options):
    def tool(name):
        async def run() -> str:
            return await stage.tool(name)

        return strands.tool(run, name=name, description=name)

    quiet = {"model": Scripted(stage), "callback_handler": None, "retry_strategy": None}
    helper = Agent(name="delegate", system_prompt="Help.", **quiet)
    tools = [*map(tool, ("look", "slow", "refund")), helper.as_tool()]
    return Agent(
        system_prompt="Be brief.", tools=tools, hooks=[approve], session_manager=manager, **quiet, **options
    ), helper


async def drive(store, stage):
    output_model = Answer if stage.is_structured else None
    if store is None:
        storage, asked = LocalFileStorage(str(stage.folder / "own")), stage.folder / "interrupt"
        agent, helper = agents_for(stage, SnapshotSessionManager(stage.session_id, storage=storage))
        prompt = stage.prompt or [{"interruptResponse": {"interruptId": asked.read_text(), "response": True}}]
        result = await agent.invoke_async(prompt, structured_output_model=output_model)
        for interrupt in result.interrupts or ():
            asked.write_text(interrupt.id)
    else:
        agent, helper = agents_for(stage, manager := TurnkeepSessionManager(stage.session_id, store))
        async with manager.run(stage.prompt, **stage.options) as prompt:
            result = await agent.invoke_async(prompt, structured_output_model=output_model)
    usage = [one.event_loop_metrics.accumulated_usage for one in (agent, helper)]
    output = result.structured_output.model_dump() if stage.is_structured else str(result).strip()
    return Outcome(
        output, sum(one["inputTokens"] for one in usage), sum(one["outputTokens"] for one in usage)
    )
