import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnkeep
from tests.support.children import running_python
from turnkeep import InvalidInput, InvalidState, Message, SessionBusy, Text, ToolCall, ToolResult, aio


def said(text):
    return Message("user", [Text(text)])


def texts(messages):
    return [message.text for message in messages]


def test_a_missing_session_reads_as_empty_and_a_write_creates_it(store):
    log = store.log("s", "mine")
    assert (log.version(), log.context(), log.messages(), log.entries()) == ("", [], [], {})
    [stored], version = log.write([said("hi")], entries=lambda stored: {"first": stored[0].id}, expect="")
    assert version == log.version() != ""
    with store.resume("s") as session:  # no lease was kept
        assert session.entries.get("mine", "first") == stored.id
    assert [info.title for info in store.sessions()] == ["hi"]


def test_a_write_is_refused_while_another_holds_the_lease(store):
    log = store.log("s", "mine")
    log.write([said("one")])
    with store.resume("s") as session:
        with pytest.raises(SessionBusy):
            log.write([said("refused")], entries={"k": 1})
        session.log("mine").write([said("two")])
    log.write([said("three")])
    assert (texts(log.context()), log.entries()) == (["one", "two", "three"], {})


def test_a_write_first_settles_what_a_killed_writer_left(store, target):
    code = """
        import sys, turnkeep
        session = turnkeep.open(sys.argv[1]).create("s")
        session.append([turnkeep.Message("assistant", [turnkeep.ToolCall("c", "t")])])
        session.start_tool(session.open_calls[0])
        print("started")
        input()
    """
    with running_python(code, target) as child:
        assert child.stdout.readline() == "started\n"
    log = store.log("s", "mine")
    log.write([said("later")])
    assert log.context()[0].tool_calls[0].status == "unknown"


def test_expect_makes_a_write_a_compare_and_swap(store):
    one, other = store.log("s", "mine"), store.log("s", "mine")
    _, seen = one.write(entries={"k": 1})
    other.write(entries={"k": 2})
    with pytest.raises(InvalidState) as caught:
        one.write([said("stale")], entries={"k": 3}, expect=seen)
    assert caught.value.code == "log_changed"
    assert (one.get("k", "absent"), one.context()) == ({"k": 2}, [])


def test_writers_with_no_lease_lose_nothing_to_each_other(store):
    def write(name):
        log = store.log("s", "mine")
        for index in range(10):
            log.write([said(f"{name}{index}")])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    assert sorted(texts(store.read("s").transcript())) == [f"{n}{i}" for n in "abcd" for i in range(10)]


def test_entries_are_listed_by_prefix_and_found_across_sessions(store):
    log = store.log("s", "mine")
    log.write(entries={"a/1": 1, "a/2": 2, "a/3": 3, "b": 4})
    log.write(entries={"a/1": None})
    store.log("t", "mine").write(entries={"b": 5})
    store.namespace("other").log("u", "mine").write(entries={"b": 6})
    assert log.entries("a/") == {"a/2": 2, "a/3": 3}
    assert (log.entries("a/", last=1), log.entries("a/", before="a/3")) == ({"a/3": 3}, {"a/2": 2})
    assert store.find_entries("mine", "b") == {"s": 4, "t": 5}


def test_after_starts_a_branch_and_pairs_results_with_its_calls(store):
    log = store.log("s", "mine")
    stored, _ = log.write([said("go"), Message("assistant", [ToolCall("c", "t")]), said("never mind")])
    log.write(after=stored[1].id)
    assert [call.status for call in store.read("s").open_calls] == ["unknown"]
    log.write([Message("tool", [ToolResult("c", "done")])], after=stored[1].id)
    assert log.context()[1].tool_calls[0].status == "finished"
    log.write([said("anew")], after="")
    assert texts(log.context()) == ["anew"]
    assert texts(log.messages()) == ["go", "", "never mind", "done", "anew"]


def test_replacing_leaves_no_branch_and_no_call_looks_as_if_never_run(store):
    log = store.log("s", "mine")
    calls = Message("assistant", [ToolCall("a", "t"), ToolCall("b", "t")])
    results = [Message("tool", [ToolResult(id, id)]) for id in "ab"]
    stored, _ = log.write([said("go"), calls, *results])
    log.write([results[1]], replacing=stored[2].id)
    assert [call.status for call in log.context()[1].tool_calls] == ["unknown", "finished"]
    assert len(store.read("s").branches()) == 1


def test_replacing_keeps_what_is_only_shown_and_takes_a_summary_too(store):
    with store.create("s") as session:
        log, shown = session.log("mine"), Message("user", [Text("shown")], audience="display")
        stored, _ = log.write([said("one"), said("two"), shown, said("three")])
        log.write([said("2")], replacing=stored[1].id)
        assert (texts(log.context()), texts(session.transcript())) == (["one", "2"], ["one", "shown", "2"])
        session.compact("so far", keep_turns=1)
        log.write([said("anew")], replacing=log.context()[0].id)
        assert texts(log.context()) == ["anew"]


def test_a_write_that_meets_a_redaction_gives_a_version_that_is_out_of_date(store):
    with store.create("s") as session:
        log = session.log("mine")
        _, version = log.write([said("the password is swordfish")])
        store.redact("swordfish")
        _, version = log.write(entries={"k": 1}, expect=version)
        assert version != log.version()


def test_writes_with_no_lease_are_packed_though_nothing_is_closed(store):
    for index in range(134):
        store.log("s", "mine").write([said(str(index))])
    assert store._db.query("SELECT count(*) FROM entries") == [(1 + 6,)]
    assert texts(store.log("s", "mine").context()) == [str(index) for index in range(134)]


@pytest.mark.parametrize(
    "arguments",
    [
        {"entries": {"k": object()}},
        {"entries": {"\0": 1}},
        {"entries": {"k": {"a set"}}},
        {"entries": [("k", 1)]},
        {"after": "", "replacing": "1-a"},
        {"format": "x"},
    ],
)
def test_bad_input_stores_nothing(store, arguments):
    with pytest.raises(InvalidInput):
        store.log("s", "mine").write([said("hi")], **arguments)
    assert store.log("s", "mine").version() == ""


def test_the_log_has_an_asynchronous_twin(store):
    async def main():
        twin = aio.Store(store)
        await twin.log("s", "mine").write(entries={"k": 1})
        async with twin.resume("s") as session:
            await session.log("mine").write(turnkeep.parse([{"role": "user", "content": "hi"}], "anthropic"))
            return session.needs_reply, await twin.find_entries("mine", "k")

    assert asyncio.run(main()) == (True, {"s": 1})
