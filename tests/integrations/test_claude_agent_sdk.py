import asyncio
import itertools
import json

import pytest
from claude_agent_sdk import SessionStore, get_session_messages_from_store, project_key_for_directory
from claude_agent_sdk.testing import run_session_store_conformance

import turnkeep
from tests.support.frameworks import SECRET, assert_portable, statuses
from turnkeep import aio
from turnkeep.integrations.claude_agent_sdk import TurnkeepSessionStore

ID = "11111111-2222-4333-8444-555555555555"
KEY = {"project_key": project_key_for_directory("/tmp"), "session_id": ID}
OUTPUT = "forty-two invoices were found"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD" * 20}}


def line(number, role, content, **more):
    parent = f"u{number - 1}" if number else None
    message = {"role": role, "content": content}
    return {
        "parentUuid": parent,
        "cwd": "/tmp",
        "type": role,
        "uuid": f"u{number}",
        "message": message,
        **more,
    }


LINES = [
    {"type": "queue-operation", "operation": "enqueue"},
    line(0, "user", f"Count the invoices with {SECRET}"),
    line(1, "assistant", [{"type": "thinking", "thinking": "I should count.", "signature": "c2ln"}]),
    line(
        2, "assistant", [{"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "ls | wc -l"}}]
    ),
    line(
        3,
        "user",
        [{"type": "tool_result", "tool_use_id": "t1", "content": OUTPUT}],
        toolUseResult={"stdout": OUTPUT},
    ),
    line(4, "assistant", [{"type": "text", "text": "There are 42."}]),
]


def test_the_sdks_own_suite_passes_with_nothing_skipped(store):
    made = itertools.count()
    for method in ("list_sessions", "list_session_summaries", "delete", "list_subkeys"):
        assert getattr(TurnkeepSessionStore, method) is not getattr(SessionStore, method)
    asyncio.run(
        run_session_store_conformance(
            lambda: TurnkeepSessionStore(aio.Store(store.namespace(str(next(made)))))
        )
    )
    assert next(made) == 1 + 14  # a probe, then one store for each contract


def test_lines_of_any_kind_come_back_as_given(store):
    odd = [
        line(5, "user", [IMAGE, {"type": "hologram", "$part": [0, 0, 0]}]),
        line(6, "assistant", 7),
        {"type": "user", "message": None, "text": "a lone \ud800 and a \0", "big": 2**70},
    ]
    asyncio.run(TurnkeepSessionStore(store).append(KEY, LINES + odd))
    assert json.dumps(asyncio.run(TurnkeepSessionStore(store).load(KEY))) == json.dumps(LINES + odd)
    assert OUTPUT not in str(store.read(ID).entries.items("claude-agent-sdk"))


def test_a_line_with_a_known_uuid_is_passed_over_and_one_without_never_is(store):
    asyncio.run(TurnkeepSessionStore(store).append(KEY, [*LINES[:3], LINES[2]]))
    asyncio.run(TurnkeepSessionStore(store).append(KEY, LINES))
    assert asyncio.run(TurnkeepSessionStore(store).load(KEY)) == [*LINES[:3], LINES[0], *LINES[3:]]


def test_a_transcript_is_an_ordinary_session(store):
    mirror = TurnkeepSessionStore(store)
    asyncio.run(
        mirror.append({**KEY, "subpath": "subagents/agent-1"}, [line(0, "user", "Look", isSidechain=True)])
    )
    asyncio.run(mirror.append(KEY, LINES[:4]))
    assert statuses(store, ID) == {"Bash": "unknown"}
    asyncio.run(mirror.append(KEY, [*LINES[4:], {"type": "custom-title", "customTitle": "Invoices"}]))
    assert len(asyncio.run(get_session_messages_from_store(mirror, ID, directory="/tmp"))) == 5
    assert [(info.id, info.title) for info in store.sessions("/tmp")] == [(ID, "Invoices")]
    assert [info.title for info in store.sessions(parent=ID)] == ["Look"]
    assert store.read(ID).history("anthropic").messages[1]["content"][0]["signature"] == "c2ln"
    assert_portable(store, ID, "invoices", OUTPUT)


def test_a_run_keeps_other_writers_out_until_it_ends(store):
    ours, theirs = TurnkeepSessionStore(store), TurnkeepSessionStore(store)

    async def main():
        async with ours.run(ID, cwd="/tmp"):
            await ours.append({**KEY, "subpath": "subagents/a"}, LINES[:2])
            await ours.append(KEY, LINES[:2])
            for second in (ours, theirs):
                with pytest.raises(turnkeep.SessionBusy):
                    async with second.run(ID, cwd="/tmp"):
                        pass
            with pytest.raises(turnkeep.SessionBusy):
                await theirs.append(KEY, LINES[2:])
            await ours.append(KEY, LINES[2:3])
        async with theirs.run(ID, cwd="/tmp"):
            await theirs.append(KEY, LINES[3:4])
        await ours.append(KEY, LINES[4:])
        return await ours.load(KEY)

    assert asyncio.run(main()) == LINES
    assert [info.id for info in store.sessions(directory="/tmp")] == [ID]


@pytest.mark.parametrize("cut", [4, 6])
def test_a_tool_counts_once_whether_or_not_its_result_comes_with_its_call(store, cut):
    mirror = TurnkeepSessionStore(store)

    async def main():
        async with mirror.run(ID, cwd="/tmp"):
            for lines in (LINES[:cut], LINES):
                await mirror.append(KEY, lines)

    asyncio.run(main())
    assert store.usage.total().tool_calls == 1


@pytest.mark.parametrize(("kept", "texts"), [({}, []), ({"headUuid": "u4"}, ["There are 42."])])
def test_a_compaction_shortens_the_context_and_keeps_the_lines(store, kept, texts):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "u5", "parentUuid": None}
    lines = [
        *LINES,
        boundary | {"compactMetadata": {"preservedSegment": kept}},
        line(6, "user", "We counted invoices.", isCompactSummary=True),
        line(7, "user", "And receipts?"),
    ]
    asyncio.run(TurnkeepSessionStore(store).append(KEY, lines))
    context = [message.text for message in store.log(ID, "claude-agent-sdk").context()]
    assert context == ["We counted invoices.", *texts, "And receipts?"]
    assert asyncio.run(TurnkeepSessionStore(store).load(KEY)) == lines


def test_redaction_reaches_lines_and_summaries(store):
    mirror = TurnkeepSessionStore(store)
    asyncio.run(mirror.append(KEY, LINES))
    store.redact(SECRET)
    store.redact("should count")
    lines = asyncio.run(mirror.load(KEY))
    assert len(lines) == len(LINES) and lines[2]["message"]["content"] == []
    assert SECRET not in str([lines, asyncio.run(mirror.list_session_summaries(KEY["project_key"]))])


@pytest.mark.parametrize(("key", "lines"), [({"session_id": ID}, LINES), (KEY, [LINES[1], "text"])])
def test_bad_input_stores_nothing(store, key, lines):
    with pytest.raises(turnkeep.InvalidInput):
        asyncio.run(TurnkeepSessionStore(store).append(key, lines))
    assert store.sessions() == []


def test_real_transcripts_come_back_as_given(open_store, target, corpus):
    """Each database takes half of them."""
    mirror, count = TurnkeepSessionStore(open_store(durability="process")), 0
    for path in sorted(corpus.glob("*claude*/**/*.jsonl"))[target.startswith("postgresql") :: 2]:
        try:
            lines = [json.loads(text) for text in path.read_text().splitlines() if text.strip()]
        except ValueError:
            continue
        lines = [line for line in lines if isinstance(line, dict)]
        first = {}
        lines = [l for l in lines if not l.get("uuid") or first.setdefault(str(l["uuid"]), l) is l]  # noqa: E741
        key, count = {"project_key": "p", "session_id": str(count)}, count + 1
        asyncio.run(mirror.append(key, lines))
        assert asyncio.run(mirror.load(key)) == (lines or None)
    assert count
