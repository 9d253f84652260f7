import asyncio
import gc
import threading

import pytest

import turnkeep
import turnkeep.aio
from tests.support.children import running_python
from tests.support.following import Screen, stored
from tests.support.turns import ask_for_tools, say, turn
from tests.support.waiting import wait_until

SECRET = "hunter2hunter2"


@pytest.fixture
def store(open_store):
    return open_store(delta_window=0)


def until(events, condition):
    seen = []
    for event in events:
        seen.append(event)
        if condition(event):
            return seen
    pytest.fail(f"the events ended: {seen}")


def caught_up(events):
    return until(events, lambda event: event.caught_up)


def types(events):
    return [event.type for event in events]


def test_a_follower_hears_a_whole_turn_from_another_store(session, open_store):
    turn(session, "earlier")
    events = open_store(read_only=True).follow("s", timeout=20)
    assert types(caught_up(events)) == ["message", "message", "status"]
    session.add_user("go")
    assert [(one.type, one.at_rest) for one in caught_up(events)] == [("message", False), ("status", False)]
    with session.reply(session.history("anthropic")) as reply:
        for text, reasoning in [("hm", True), ("Hel", False), ("lo", False)]:
            reply.write(text, reasoning=reasoning)
            [piece] = caught_up(events)
            assert (piece.type, piece.text) == ("reasoning" if reasoning else "text", text)
    message, status = caught_up(events)
    assert message.message == reply.message and piece.message_id == reply.message.id
    assert (status.status, status.at_rest) == ("idle", True) and not hasattr(status, "message")


def test_calls_decisions_and_failures_are_heard(store, session):
    session.add_user("go")
    events = store.follow("s", timeout=20)
    caught_up(events)
    [call] = ask_for_tools(session, "refund")
    session.hold_tool(call)
    seen = until(events, lambda event: event.at_rest)
    assert (seen[-2].call.status, seen[-1].status) == ("waiting", "waiting")
    store.control("s").approve(call.key)
    assert caught_up(events)[0].call.approved
    session.fail("no luck")
    [last] = caught_up(events)
    assert (last.status, last.reason) == ("failed", "no luck")


def test_the_death_of_a_worker_is_heard(store, target):
    code = """
        import sys, turnkeep
        from tests.support.turns import ask_for_tools
        session = turnkeep.open(sys.argv[1]).create("s")
        session.add_user("go")
        session.start_tool(*ask_for_tools(session, "slow"))
        print(flush=True)
        input()
    """
    with running_python(code, target) as child:
        child.stdout.readline()
        events = store.follow("s", timeout=20)
        assert caught_up(events)[-1].status == "running"
    call, status = caught_up(events)
    assert (call.call.status, status.status) == ("unknown", "unfinished")


def test_a_stopped_turn_is_at_rest_only_once_its_writer_has_let_go(store, session):
    session.add_user("go")
    with pytest.raises(turnkeep.Stopped), session.reply(session.history("anthropic")) as reply:
        reply.write("so far")
        store.control("s").stop()
        events = store.follow("s", timeout=20)
        last = caught_up(events)[-1]
        assert (last.status, last.at_rest) == ("stopped", False)
    [last] = caught_up(events)
    assert last.message.stopped and last.at_rest


@pytest.mark.parametrize("before", ["idle", "stopped", "failed", "waiting"])
def test_a_session_is_not_at_rest_while_a_worker_is_about_to_take_its_input(store, session, before):
    if before != "idle":
        session.add_user("go")
    if before == "stopped":
        store.control("s").stop()
    elif before == "failed":
        session.fail("why")
    elif before == "waiting":
        session.hold_tool(*ask_for_tools(session, "refund"))
    session.close()
    worker = turnkeep.aio.Worker(turnkeep.aio.Store(store), asyncio.sleep)  # never entered
    asyncio.run(worker.submit("s", "queued"))
    with store.resume("s"):  # as a worker holds it, just before it adds the prompt
        assert caught_up(store.follow("s", timeout=20))[-1].at_rest == (before == "waiting")
        asyncio.run(worker.submit("s", "at once", if_busy="interrupt"))
        assert not caught_up(store.follow("s", timeout=20))[-1].at_rest


def test_text_that_a_stream_takes_back_gives_a_reset(store, session):
    session.add_user("go")
    screen = Screen()
    with session.reply(session.history("anthropic")) as reply:
        for index, text in [(1, "second"), (1, "second, whole"), (0, "first "), (1, "changed")]:
            block = {"type": "text", "text": text}
            reply.feed({"type": "content_block_start", "index": index, "content_block": block})
            assert screen.catch_up(store, "s", reconnect_after=1).shown() == stored(store.read("s"))
    assert screen.partial["text"] == "first changed"


def test_no_follower_gets_text_that_a_write_filter_withholds(open_store):
    session = open_store(redact=[SECRET], delta_window=0).create("s")
    session.add_user("go")
    other, screen = open_store(), Screen()
    with session.reply(session.history("anthropic")) as reply:
        for letter in f"{'padding ' * 9}{SECRET} {'padding ' * 9}":
            reply.write(letter)
            assert "hunt" not in screen.catch_up(other, "s").partial["text"]
    assert "REDACTED" in screen.partial["text"]


def test_a_redaction_in_mid_reply_resets_and_drops_what_was_queued(store, session):
    for _ in range(3):
        turn(session, SECRET)
    with session.reply(session.history("anthropic")) as reply:
        reply.write(f"it is {SECRET}, ")
        events, screen = store.follow("s", timeout=20), Screen()
        screen.take(next(events))
        store.redact(SECRET)
        caught_up(store.follow("s"))  # so that the watcher has looked
        reply.write("or was")
    seen = until(events, lambda event: event.at_rest)
    assert seen[0].type == "reset" and SECRET not in repr([getattr(one, "message", "") for one in seen])


def test_a_cursor_from_anywhere_else_is_refused(store, session):
    turn(session, "hi")
    own = caught_up(store.follow("s"))[0].cursor
    foreign = []
    for view, id in [(store, "t"), (store.namespace("other"), "s")]:
        turn(view.create(id), "hi")
        foreign.append(caught_up(view.follow(id))[0].cursor)
    for cursor in [*foreign, "", "nonsense", own[:-3], own + "AAAA", "é\0", "A" * 10**6, 7, own.encode()]:
        with pytest.raises(turnkeep.InvalidInput) as refusal:
            store.follow("s", after=cursor)
        assert refusal.value.code == "bad_cursor"
    with pytest.raises(turnkeep.SessionNotFound):
        store.namespace("nobody").follow("s", after=own)


def test_a_cursor_that_is_out_of_date_gives_a_reset(store, session):
    prompt = turn(session, "hi")
    cursor = caught_up(store.follow("s"))[-1].cursor
    assert list(store.follow("s", after=cursor, timeout=0)) == []
    session.regenerate(prompt.id)
    assert types(store.follow("s", after=cursor, timeout=0)) == ["reset", "message", "status"]


@pytest.mark.parametrize("new_target", ["sqlite"], indirect=True)
def test_a_cursor_from_before_a_restore_gives_a_reset(store, session, tmp_path):
    session.add_user("go")
    store.backup(tmp_path / "backup.db")
    say(session, "lost")
    cursor = caught_up(store.follow("s"))[-1].cursor
    with turnkeep.open(tmp_path / "backup.db") as restored, restored.resume("s", takeover=True) as again:
        say(again, "other")
        assert types(restored.follow("s", after=cursor, timeout=0))[0] == "reset"


def test_following_ends_with_an_error_when_the_session_or_the_store_goes(store, open_store):
    other = open_store()
    for id in "st":
        store.create(id).close()
    deleted, closed = store.follow("s", timeout=20), other.follow("t", timeout=20)
    store.delete("s")
    other.close()
    with pytest.raises(turnkeep.SessionNotFound):
        list(deleted)
    with pytest.raises(turnkeep.StorageError, match="closed"):
        list(closed)


def test_a_follower_that_does_not_read_holds_only_its_place(store, session):
    events = store.follow("s", timeout=20)
    next(events)
    session.append([{"role": "user", "content": str(number)} for number in range(900)], "anthropic")
    next(events)
    assert len(events.gi_frame.f_locals["follower"]._events) < 256
    assert len(caught_up(events)) == 900


def test_many_followers_share_one_thread_which_goes_with_them(store, session):
    session.add_user("go")

    def watchers():
        gc.collect()
        return sum(thread.name == "turnkeep-follow" for thread in threading.enumerate())

    async def listen(ready):
        screen = Screen()
        async for event in turnkeep.aio.Store(store).follow("s", timeout=20):
            screen.take(event)
            if event.at_rest:
                return screen.shown()
            ready.set()
        return None

    async def main():
        ready = [asyncio.Event() for _ in range(50)]
        listeners = asyncio.gather(*map(listen, ready))
        await asyncio.gather(*(one.wait() for one in ready))
        assert watchers() == 1
        await asyncio.to_thread(say, session, "hello")
        return await listeners

    wait_until(lambda: not watchers())
    assert asyncio.run(main()) == [stored(store.read("s"))] * 50
    wait_until(lambda: not watchers())
