import asyncio
import dataclasses
import itertools
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, models
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.exceptions import UserError
from pydantic_ai.models.function import FunctionModel

import turnkeep
from tests.support.frameworks import (
    SECRET,
    UNKNOWN,
    assert_portable,
    effects,
    kill_when,
    note_effect,
    statuses,
)
from turnkeep import aio
from turnkeep.integrations.pydantic_ai import TurnkeepConversationStore

models.ALLOW_MODEL_REQUESTS = False
CHARGED = {"charged": 5, "currency": "euros"}


def agent_with(folder, *capabilities, pause=0.05, approval=False, seen=None, **options):
    """Its model asks for both tools whenever the last thing it hears is "pay"."""

    def model(messages, info):
        if seen is not None:
            seen.append(messages)
        if getattr(messages[-1].parts[-1], "content", None) != "pay":
            return ai.ModelResponse([ai.TextPart("done")])
        calls = [ai.ToolCallPart(name, {}, f"{name}{len(messages)}") for name in ("slow", "charge")]
        return ai.ModelResponse([ai.ThinkingPart("Both, then.", signature="c2ln"), *calls])

    async def stream(messages, info):
        yield "do"
        yield "ne"

    agent = Agent(FunctionModel(model, stream_function=stream), capabilities=capabilities, **options)

    @agent.tool_plain(requires_approval=approval)
    async def slow() -> str:
        note_effect(folder, "slow")
        await asyncio.sleep(pause)
        return "slept"

    @agent.tool_plain
    async def charge() -> dict:
        note_effect(folder, "charge")
        return CHARGED

    return agent


async def turn(conversations, agent, prompt, **options):
    conversation = await conversations.load("s") or Conversation(conversation_id="s")
    return await agent.run(prompt, conversation=conversation, **options)


def returns(messages):
    return {p.tool_name: p.content for m in messages for p in m.parts if isinstance(p, ai.ToolReturnPart)}


def texts(store):
    return [message.text for message in store.log("s", "pydantic-ai").messages()]


def sample(kind, when):
    text = f"some text that is long enough \0\ud800 {kind}"
    image = ai.BinaryImage(b"\xff\xfe" * 20, media_type="image/png")
    parts = [
        [ai.UserPromptPart(text, timestamp=when)],
        [ai.SystemPromptPart(text, timestamp=when), ai.UserPromptPart([text, image], timestamp=when)],
        [
            ai.ToolReturnPart("t", {"$part": text}, "c", timestamp=when),
            ai.ToolReturnPart("t", text, "d", timestamp=when),
        ],
        [],
        [ai.TextPart(text)],
        [
            ai.ThinkingPart("hm", signature="c2ln"),
            ai.ToolCallPart("t", {"a": text}, "c"),
            ai.ToolCallPart("t", "{cut", "d"),
        ],
    ][kind]
    return (
        ai.ModelResponse(parts, timestamp=when)
        if kind > 3
        else ai.ModelRequest(parts, instructions="Be kind.")
    )


ids, small = st.sampled_from("abc"), st.integers(0, 5)
steps = st.tuples(
    st.sampled_from(
        ["save", "save", "save", "rewrite", "stale", "branch", "back", "fork", "update", "delete"]
    ),
    *(ids, ids, small, st.lists(small, max_size=3), st.sampled_from([None, None, "x", "y"])),
)


async def apply(store, step, when):
    action, id, other, number, kinds, scope = step
    loaded = await store.load(id, limit=number + 1 if number % 2 and action == "save" else None)
    conversation = loaded or Conversation(conversation_id=id)
    if action in ("save", "rewrite", "stale"):
        if action == "rewrite":
            conversation = Conversation(
                conversation_id=id, messages=conversation.messages[:number], revision=conversation.revision
            )
        conversation.revision = "old" if action == "stale" else conversation.revision
        conversation.messages += [sample(kind, when) for kind in kinds]
        return [entry.message for entry in await store.save(conversation, scope=scope)]
    if action == "branch":
        return (await store.branch(id, at=number, expected_revision=conversation.revision)).messages
    if action == "back" and loaded and (tips := (await store.read_record(id)).branches):
        return (await store.branch(id, from_entry=tips[0], expected_revision=loaded.revision)).messages
    if action == "fork":
        return (await store.fork(id, at=number or None, new_conversation_id=other, scope=scope)).messages
    if action == "update":
        return (await store.update(id, title=scope, metadata={"n": number}, expected_title=None)).metadata
    return await store.delete(id, scope=scope) if action == "delete" else None


async def observed(store, step, when):
    try:
        outcome = await apply(store, step, when)
    except UserError as error:
        outcome = type(error)
    found = [
        outcome,
        [record.conversation_id for record in await store.list_conversations(scope="x", limit=1)],
    ]
    for record in await store.list_conversations():
        lines = [await store.read_history(tip) for tip in (record.head_id, *record.branches)]
        found += [record.conversation_id, record.scope, record.title, record.metadata, record.forked_from]
        found.append([[entry.message for entry in line] for line in lines])
    return found


def test_the_store_agrees_with_the_in_memory_one(open_store):
    store, made = open_store(durability="process"), itertools.count()

    async def compare(sequence):
        ours = TurnkeepConversationStore(aio.Store(store.namespace(str(next(made)))))
        reference = InMemoryConversationStore()
        for index, step in enumerate(sequence):
            when = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=index)
            assert await observed(ours, step, when) == await observed(reference, step, when)

    @settings(max_examples=10)
    @given(st.lists(steps, min_size=8, max_size=16))
    def check(sequence):
        asyncio.run(compare(sequence))

    check()


@pytest.mark.parametrize("with_capability", [False, True])
def test_runs_are_stored_as_they_were_and_each_message_once(store, tmp_path, with_capability):
    conversations = TurnkeepConversationStore(store)
    agent = agent_with(tmp_path, *[conversations.capability()] * with_capability, instructions="Be brief.")

    async def main():
        for prompt in ("the invoice", "pay", "pay"):
            await conversations.save(result := await turn(conversations, agent, prompt))
        loaded = await TurnkeepConversationStore(store).load("s")
        assert (loaded.messages, loaded.usage) == (result.all_messages(), result.usage)
        assert (await conversations.read_record("s")).branches == []

    asyncio.run(main())
    assert len(texts(store)) == 2 + 5 + 5
    assert len(store.read("s").entries.items("pydantic-ai", prefix="entry/")) == 2 + 4 + 4
    assert "euros" not in str(store.read("s").entries.items("pydantic-ai"))
    assert_portable(store, "s", "invoice", "euros", "slept")
    *_, prompt, reply = asyncio.run(conversations.load("s")).messages
    assert (prompt.parts[0].content, reply.text) == ("And then?", "That is all.")


def child(target, folder):
    conversations = TurnkeepConversationStore(turnkeep.open(target))
    asyncio.run(turn(conversations, agent_with(folder, conversations.capability(), pause=600), "pay"))


@pytest.mark.parametrize("prompt", [None, "go on"])
def test_a_finished_tool_survives_a_kill_and_the_other_is_unknown(store, target, tmp_path, prompt):
    conversations, seen = TurnkeepConversationStore(store), []

    def second_run_fails():
        with pytest.raises(turnkeep.SessionBusy):
            asyncio.run(turn(conversations, agent_with(tmp_path, conversations.capability()), "pay"))
        asyncio.run(conversations.update("s", title="Paying"))

    kill_when(
        lambda: (
            statuses(store, "s") == {"slow": "running", "charge": "finished"} and len(effects(tmp_path)) == 2
        ),
        child,
        *(target, tmp_path),
        while_alive=second_run_fails,
    )
    store.resume("s", wait=10).close()
    asyncio.run(turn(conversations, agent_with(tmp_path, conversations.capability(), seen=seen), prompt))
    assert returns(seen[0]) == {"slow": UNKNOWN, "charge": CHARGED}
    assert seen[0][1].parts[0].signature == "c2ln"
    assert effects(tmp_path) == ["charge", "slow"]
    assert statuses(store, "s") == {"slow": "unknown", "charge": "finished"}
    assert len(texts(store)) == 4 + bool(prompt)
    assert returns(asyncio.run(conversations.load("s")).messages) == returns(seen[0])
    assert store.sessions()[0].title == asyncio.run(conversations.read_record("s")).title == "Paying"


def test_a_run_on_an_outdated_history_fails_before_any_tool_starts(store, tmp_path):
    conversations = TurnkeepConversationStore(store)
    agent = agent_with(tmp_path, conversations.capability())

    async def main():
        first = await turn(conversations, agent, "hello")
        await agent.run("again", message_history=first.all_messages())
        for history in ({"conversation": first.conversation}, {"conversation_id": "s"}):
            with pytest.raises(ConversationConflict):
                await agent.run("pay", **history)

    asyncio.run(main())
    assert (effects(tmp_path), texts(store)) == ([], ["hello", "done", "again", "done"])


def test_a_run_whose_model_failed_can_be_tried_again_as_it_was(store, tmp_path):
    conversations = TurnkeepConversationStore(store)
    agent = agent_with(tmp_path, conversations.capability(scope="ann"))

    async def main():
        conversation = (await turn(conversations, agent, "hello")).conversation
        with pytest.raises(ZeroDivisionError):
            await agent.run("again", conversation=conversation, model=FunctionModel(lambda *_: 1 / 0))
        await agent.run("again", conversation=conversation)
        return await conversations.load("s", scope="ann")

    assert len(asyncio.run(main()).messages) == 4
    assert texts(store) == ["hello", "done", "again", "done"]


def test_a_deferred_call_waits_and_then_runs(store, tmp_path):
    conversations = TurnkeepConversationStore(store)
    agent = agent_with(
        tmp_path, conversations.capability(), approval=True, output_type=[str, DeferredToolRequests]
    )

    async def main():
        await turn(conversations, agent, "pay")
        requests = (await conversations.load("s")).deferred_tool_requests
        result = await turn(
            conversations, agent, None, deferred_tool_results=requests.build_results(approve_all=True)
        )
        assert (await conversations.load("s")).messages == result.conversation.messages

    asyncio.run(main())
    assert (effects(tmp_path), len(texts(store))) == (["charge", "slow"], 5)


def test_streaming_trimming_retries_and_structured_output_are_saved(store, tmp_path):
    @dataclasses.dataclass
    class Answer:
        value: int

    conversations = TurnkeepConversationStore(store)
    replies = iter([ai.ToolCallPart("picky", {}, "p"), ai.ToolCallPart("final_result", {"value": 1}, "f")])
    structured = Agent(FunctionModel(lambda *_: ai.ModelResponse([next(replies)])), output_type=Answer)

    @structured.tool_plain
    def picky() -> str:
        raise ModelRetry("not like that")

    agent = agent_with(tmp_path, conversations.capability(), ProcessHistory(lambda messages: messages[-3:]))

    async def main():
        async with agent.run_stream("hello", conversation_id="s") as stream:
            await stream.get_output()
        await turn(conversations, structured, "answer", capabilities=[conversations.capability()])
        result = await turn(conversations, agent, "pay")
        assert (await conversations.load("s")).messages == result.conversation.messages

    asyncio.run(main())
    assert [message.role for message in store.log("s", "pydantic-ai").messages()] == [
        *("user", "assistant"),
        *("user", "assistant", "tool", "assistant", "tool"),
        *("user", "assistant", "tool", "tool", "assistant"),
    ]


def test_what_is_kept_from_load_to_load_is_private_and_up_to_date(store, tmp_path):
    watching, working = TurnkeepConversationStore(store), TurnkeepConversationStore(store)
    agent = agent_with(tmp_path, working.capability(), instructions=f"The key is {SECRET}")

    async def agree():
        loaded = (await watching.load("s")).messages
        assert loaded == (await TurnkeepConversationStore(store).load("s")).messages
        returns(loaded)["charge"].clear()
        return repr([dataclasses.asdict(one) for one in loaded])

    async def main():
        await turn(working, agent, "pay")
        await watching.read_history((await watching.read_record("s")).head_id, limit=1)
        await agree()
        await turn(working, agent, "more")
        await agree()
        many = [ai.ModelRequest([ai.UserPromptPart(str(number))]) for number in range(40)]
        (conversation := await working.load("s")).messages.extend(many)
        await working.save(conversation)
        assert SECRET in await agree()
        store.redact(SECRET)  # which is in no message of the session
        assert SECRET not in await agree()

    asyncio.run(main())


def test_a_rewind_a_compaction_and_a_redaction_show_in_what_is_loaded(store, tmp_path):
    conversations = TurnkeepConversationStore(store)
    agent = agent_with(tmp_path, conversations.capability(), instructions=f"The key is {SECRET}")

    def loaded():
        return [
            part.content
            for message in asyncio.run(conversations.load("s")).messages
            for part in message.parts
        ]

    for prompt in (f"use {SECRET}", "two"):
        asyncio.run(turn(conversations, agent, prompt))
    store.redact(SECRET)
    assert SECRET not in repr([dataclasses.asdict(m) for m in asyncio.run(conversations.load("s")).messages])
    with store.resume("s") as session:
        session.rewind(session.transcript()[2].id)
    assert len(loaded()) == 2
    with store.resume("s") as session:
        session.compact("We talked.")
    asyncio.run(turn(conversations, agent, "three"))
    assert loaded() == ["We talked.", "three", "done"]
