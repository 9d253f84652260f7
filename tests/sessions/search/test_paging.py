import random

import pytest

from turnkeep import InvalidInput, Message, Text, ToolCall
from turnkeep.search import candidates, order


@pytest.fixture(params=["indexed", "scanned"])
def finder(request, store, open_store):
    return store if request.param == "indexed" else open_store(read_only=True)


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr(order, "WINDOW", 7)
    monkeypatch.setattr(candidates, "_FEW", 5)
    monkeypatch.setattr(candidates, "_NEWEST_SESSIONS", (1, 3))


def places(hits):
    return [(hit.session_id, hit.message_id) for hit in hits]


def fill(store):
    """Six sessions that take turns. Returns the places of their messages, oldest first."""
    chance, written = random.Random(1), []
    sessions = [store.create(f"s{number}") for number in range(6)]
    for number in range(40):
        session = chance.choice(sessions)
        message = Message("user", [Text("common " * chance.randint(1, 5) + "word")], time_ms=10**12 + number)
        written.append((session.id, session.append([message])[0].id))
    return written


def test_each_window_holds_the_next_newest_matches_best_first(store, finder):
    newest = fill(store)[::-1]
    hits = finder.search("common", limit=0)
    for start in range(0, 40, 7):
        window = hits[start : start + 7]
        assert set(places(window)) == set(newest[start : start + 7])
        assert [hit.score for hit in window] == sorted((hit.score for hit in window), reverse=True)


def test_a_new_message_in_an_old_session_is_on_the_first_page(store, finder):
    old = store.create("old")
    old.add_user("hello")
    fill(store)
    message = old.add_user("common " * 9)
    assert places(finder.search("common", limit=1)) == [("old", message.id)]


@pytest.mark.parametrize("size", [3, 20])
def test_pages_follow_one_order_while_the_store_changes(store, finder, size):
    fill(store)
    for id in ("s1", "s2"):
        store.control(id).update(title=f"Common {id}")
    with store.create("t", title="Common ground") as titled:
        titled.add_user("hello")
    whole, paged = finder.search("common", limit=0), finder.search("common", limit=size)
    assert paged == whole[:size] and finder.count_hits("common") == len(whole) == 41
    while page := finder.search("common", limit=size, after=paged[-1].cursor):
        paged += page
        with store.create() as session:
            session.add_user("common " * 20)
    assert [place for place in places(paged) if len(place[0]) <= 2] == places(whole)


def test_a_deletion_between_pages_skips_no_other_hit(store, finder):
    fill(store)
    with store.create("gone") as session:
        session.append([Message("user", [Text("common " * 9)])] * 3)
    whole = finder.search("common", limit=0)
    store.delete("gone")
    assert places(finder.search("common", limit=0, after=whole[4])) == places(whole[5:])


def test_the_count_is_the_number_of_hits(store, finder):
    fill(store)
    with store.create("other", source="codex") as session:
        session.add_user("word common parseHeader 东京都")
        session.add_user("common: parse the header, 东京 京都")
        session.fork().close()
    store.delete("other")
    queries = ["common", "comm*", '"common word"', '"word common"', "parseHeader", "东京", "东京都", "no", ""]
    for query in queries:
        for filters in ({}, {"session": "s1"}, {"role": "assistant"}, {"source": "codex"}):
            assert finder.count_hits(query, **filters) == len(finder.search(query, limit=0, **filters))
    assert [hit.source for hit in finder.search("common", source="codex")] == ["codex", "codex"]


def test_titles_are_found_as_they_are_now(store, finder):
    with store.create("a", title="Café migration") as session:
        first = session.add_user("hello")
        session.add_user("the migration failed")
    title, message = finder.search("migration")
    assert (title.role, title.message_id, title.snippet) == ("title", first.id, "Café migration")
    assert title.highlights == [(5, 14)] and message.role == "user"
    assert len(finder.search("cafe")) == len(finder.search("migration", role="title")) == 1
    assert finder.search("cafe", role="user") == store.namespace("other").search("cafe") == []
    store.control("a").update(title="Hello 100%_done")
    assert finder.search("cafe") == [] and [hit.role for hit in finder.search("DONE")] == ["title"]
    assert [hit.role for hit in finder.search("hello")] == ["user"]
    store.delete("a")
    assert finder.search("done") == []


@pytest.mark.parametrize(
    "arguments", ['{"a": "red\\nfox"}', '{"a": "r\\u00e9d fox"}', '{"a": ["RÉD", "fox"]}']
)
def test_the_quick_look_for_a_phrase_sees_through_escapes(store, session, finder, arguments):
    session.add_user("fox red")
    session.append([Message("assistant", [ToolCall("c", "f", arguments)])])
    session.finish_tool(session.open_calls[0], "\x1b[31mred\x1b[0m fox")
    assert sorted(hit.role for hit in finder.search('"red fox"')) == ["assistant", "tool"]


@pytest.mark.parametrize("after", ["", "1:2", "a:b:c:d:e:f:g", 7])
def test_a_bad_cursor_is_refused(store, after):
    with pytest.raises(InvalidInput, match="no cursor"):
        store.search("x", after=after)
