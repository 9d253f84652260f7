import json

from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, RequestUsage, RunContext, Tool, models
from pydantic_ai import messages as ai
from pydantic_ai.conversation import Conversation, ConversationTypeAdapter
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from turnkeep.integrations.pydantic_ai import TurnkeepConversationStore
from turnkeep.testing import Outcome

models.ALLOW_MODEL_REQUESTS = False


class Answer(BaseModel):
    answer: int


def said(messages):
    fields = ("part_kind", "content", "tool_name", "tool_call_id", "args", "outcome")
    dumped = ai.ModelMessagesTypeAdapter.dump_python(messages, mode="json")
    return [
        [one.get("instructions"), [[part.get(key) for key in fields] for part in one["parts"]]]
        for one in dumped
    ]


def model_for(stage):
    def calls_of(step, turn):
        if step.output:
            return [ai.ToolCallPart("final_result", json.dumps(step.output), f"call_{turn}_output")]
        return [ai.ToolCallPart(name, "{}", id) for id, name in step.calls.items()]

    def reply(messages, info):
        step = stage.ask(said(messages))
        usage = RequestUsage(input_tokens=step.input_tokens, output_tokens=step.output_tokens)
        return ai.ModelResponse(
            [*[ai.TextPart(step.text)] * bool(step.text), *calls_of(step, len(messages))], usage=usage
        )

    async def stream(messages, info):
        step = stage.ask(said(messages))
        async for piece in step.pieces():
            yield piece
        for index, call in enumerate(calls_of(step, len(messages))):
            yield {index: DeltaToolCall(call.tool_name, call.args, tool_call_id=call.tool_call_id)}

    return FunctionModel(reply, stream_function=stream)


def agent_for(stage, capabilities):
    def tool(name):
        async def run() -> str:
            return await stage.tool(name)

        return Tool(run, name=name, requires_approval=name == "refund")

    model = model_for(stage)
    helper = Agent(model, name="helper", instructions="Help.", capabilities=capabilities)

    async def delegate(ctx: RunContext) -> str:
        return (await helper.run("Look into it.", usage=ctx.usage)).output

    return Agent(
        model,
        name="main",
        instructions="Be brief.",
        tools=[*map(tool, ("look", "slow", "refund")), delegate],
        output_type=Answer if stage.is_structured else [str, DeferredToolRequests],
        capabilities=capabilities,
    )


async def drive(store, stage):
    """Pydantic AI ships no store that outlasts a process, so its own is the conversation as a JSON file."""
    saved, options = stage.folder / "conversation.json", {}
    if store is None:
        agent = agent_for(stage, [])
        conversation = ConversationTypeAdapter.validate_json(saved.read_bytes()) if saved.exists() else None
        if stage.prompt is None:
            options["deferred_tool_results"] = conversation.deferred_tool_requests.build_results(
                approve_all=True
            )
    else:
        conversations = TurnkeepConversationStore(store)
        agent = agent_for(stage, [conversations.capability()])
        conversation = await conversations.load(stage.session_id)
        options["capabilities"] = [conversations.capability(**stage.options)] * bool(stage.options)
    options["conversation"] = conversation = conversation or Conversation(conversation_id=stage.session_id)
    before = conversation.usage.input_tokens, conversation.usage.output_tokens
    if stage.streams and stage.is_structured:
        async with agent.run_stream(stage.prompt, **options) as result:
            output = await result.get_output()
        conversation = Conversation(conversation_id=stage.session_id, messages=result.all_messages())
    else:
        result = await agent.run(
            stage.prompt, event_stream_handler=listen if stage.streams else None, **options
        )
        output, conversation = result.output, result.conversation
    if store is None:
        saved.write_bytes(ConversationTypeAdapter.dump_json(conversation))
    output = output.model_dump() if stage.is_structured else output if isinstance(output, str) else None
    return Outcome(output, result.usage.input_tokens - before[0], result.usage.output_tokens - before[1])


async def listen(ctx, events):
    async for _ in events:
        pass
