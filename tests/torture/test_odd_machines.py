"""A clock that steps, a bit that flips, and content at the size limit."""

import logging
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import turnkeep
from tests.support.children import run_python
from tests.support.turns import turn
from tests.torture.scale import FULL, scaled
from turnkeep.model import sizes


def ids(store):
    return [info.id for info in store.sessions()]


@pytest.mark.parametrize("lead", [timedelta(seconds=5), timedelta(days=3650)])
def test_the_last_written_session_is_first_after_the_clock_steps_back(store, lead):
    sessions = {id: store.create(id) for id in "ab"}
    for session in sessions.values():
        session.add_user("hello")
    ahead = lead // timedelta(microseconds=1)
    sql = "UPDATE sessions SET updated_at = updated_at + ?, appended_at = appended_at + ?"
    store._db.write("test", lambda tx: tx.run(sql, ahead, ahead))
    with store.create("c") as session:
        session.add_user("new")
    assert ids(store) == ["c", "b", "a"]
    sessions["a"].add_user("again")
    assert ids(store) == ["a", "c", "b"]
    sessions["b"].inputs.admit("queued")
    with store.fork("c") as fork:
        assert ids(store) == [fork.id, "b", "a", "c"]
    assert store.resume_latest().id == fork.id
    assert all(info.updated_at < datetime.now(UTC) + timedelta(seconds=1) for info in store.sessions())
    assert [session.id for session in store.prune(older_than=timedelta(0), dry_run=True).sessions] == ["c"]


def test_a_flipped_bit_in_a_sessions_row_brings_out_only_turnkeep_errors(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "turnkeep")
    with turnkeep.open(":memory:") as store:
        columns = store._db.query("SELECT name FROM pragma_table_info('sessions') WHERE type = 'INTEGER'")
    acts = [
        lambda store: store.sessions(),
        lambda store: store.search("hello"),
        lambda store: store.read("s").transcript(limit=5),
        lambda store: store.read("s").branches(),
        lambda store: turnkeep.export_session(store, "s"),
        lambda store: store.doctor(),
        lambda store: store.fork("s"),
        lambda store: turn(store.resume("s"), "more"),
        lambda store: store.prune(older_than=timedelta(0)),
    ]
    for (column,) in columns:
        for bit in scaled(
            (30, 62) if column in ("log", "head") else (62,), (*range(0, 64, 3), 14, 31, 32, 62)
        ):
            with suppress(turnkeep.TurnkeepError), turnkeep.open(":memory:", cache_bytes=0) as store:
                with store.create("s") as session:
                    turn(session, "hello")
                mask = 1 << bit if bit < 63 else -(2**63)
                sql = f"UPDATE sessions SET {column} = ({column} | {mask}) & ~({column} & {mask})"
                store._db.write("test", lambda tx, sql=sql: tx.run(sql))
                began = time.process_time()
                for act in acts:
                    with suppress(turnkeep.TurnkeepError):
                        act(store)
                assert time.process_time() - began < 20, (
                    column,
                    bit,
                )  # a walk up to a wrong head takes hours


@pytest.fixture
def room(monkeypatch):
    """At full size, the real limit."""
    if not FULL:
        monkeypatch.setattr(sizes, "ROOM", 2**18)
        monkeypatch.setattr("turnkeep.storage.codec.MAX_MESSAGE_BYTES", 2**18 + 2**12)
    return sizes.ROOM


def stream_too_much(reply, kind, room):
    for number in range(11):
        if kind == "pictures":
            part = {"inlineData": {"mimeType": "image/png", "data": f"{number:04}" * (room // 30)}}
            reply.feed({"candidates": [{"content": {"role": "model", "parts": [part]}}]})
        else:
            reply.write("\U0001f600" * (room // 40 + room // 20_000), reasoning=kind == "reasoning")
            if number == 9 and FULL:
                return  # the limit on characters comes next


@pytest.mark.parametrize("kind", ["pictures", "text"])
def test_a_reply_is_refused_before_it_is_too_large_to_store(store, session, room, kind):
    session.add_user("go")
    with pytest.raises(turnkeep.LimitExceeded), session.reply(session.history("gemini", model="m")) as reply:
        stream_too_much(reply, kind, room)
    assert reply.message.interrupted and sizes.size_of(reply.message) > room * 0.8
    session.close()
    turn(store.resume("s"), "again")


@pytest.mark.parametrize("kind", ["pictures", "text", "reasoning"])
def test_an_oversized_reply_of_format_1_is_recovered_whole(open_store, room, kind, monkeypatch):
    store = open_store(delta_window=0)
    session = store.create("s")
    session.add_user("go")
    monkeypatch.setattr(sizes.ReplySize, "admit", lambda *_: None)
    reply = session.reply(session.history("gemini", model="m")).__enter__()
    stream_too_much(reply, kind, room)
    session._writer._fence.end()  # as if it were killed
    sent = reply._draft.message().parts

    def content(parts):
        return b"".join(part.data if kind == "pictures" else part.text.encode() for part in parts)

    _, *fragments = store.resume("s", takeover=True).transcript()
    assert len(fragments) > 1 and fragments[-1].interrupted
    assert content(part for message in fragments for part in message.parts) == content(sent)


HUGE_OUTPUT = """
    import resource, sys, turnkeep

    session = turnkeep.open("agent.db", durability="process").create()
    session.add_user("go")
    session.append([turnkeep.Message("assistant", [turnkeep.ToolCall("c", "f", "{}")])])
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    try:
        print(session.run_tool(session.next_call(), lambda: eval(sys.argv[1])).text[-100:])
    except turnkeep.StorageError as error:
        print(error.code)
"""


@pytest.mark.parametrize(
    "output",
    [
        "'x' * 300 * 2**20",
        "'é' * 150 * 2**20",
        "[turnkeep.Text('x' * 300 * 2**20)]",
        "[turnkeep.File('image/png', bytes(300 * 2**20))]",
        "{'log': 'x' * 300 * 2**20}",
        "bytes(300 * 2**20)",
    ],
)
def test_a_tools_output_past_the_limit_is_cut_within_a_gibibyte_of_memory(tmp_path, output):
    done = run_python(HUGE_OUTPUT, output, cwd=tmp_path)
    assert "past the store's limit" in done.stdout, done.stdout + done.stderr


def test_an_output_that_memory_cannot_hold_is_a_typed_error(tmp_path):
    done = run_python(HUGE_OUTPUT, "'x' * 250 * 2**20", cwd=tmp_path)
    assert done.stdout.strip() in ("out_of_memory", "x" * 100), done.stderr
