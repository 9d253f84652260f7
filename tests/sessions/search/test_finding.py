import base64
import random
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkeep
from tests.support.turns import ask_for_tools, turn
from turnkeep import File, InvalidInput, Message, Text
from turnkeep.search import words
from turnkeep.testing import Fault, inject


@pytest.fixture(params=["indexed", "scanned"])
def finder(request, store, open_store):
    """A read-only store cannot index, so it has to read the logs."""
    return store if request.param == "indexed" else open_store(read_only=True)


def marked(hit):
    return [hit.snippet[start:end] for start, end in hit.highlights]


def index_rows(store):
    return store._db.query("SELECT count(*) FROM search_index")[0][0]


TEXTS = {
    "chinese": "我们今天讨论数据库迁移的问题，然后用Python写脚本",
    "japanese": "昨日は東京でデータベースを直した",
    "korean": "오늘은 회의에서 데이터베이스를 고쳤다",
    "thai": "วันนี้ไปโรงเรียน",
    "accents": "Le cafe\u0301 de Zoë à Łódź, Straße ＦＵＬＬ",
    "russian": "Ошибка в Модуле",
    "code": "see src/auth/token_cache.py: parseHTTPHeader() on GitHub with sha256",
    "order": "the quick brown fox",
    "disorder": "brown is the fox, and quick",
    "odd": "nul\0byte and \ud83d lone",
}
FOUND = {
    "迁移": ("chinese", ["迁移"]),
    "数据库迁移": ("chinese", ["数据库迁移"]),
    "本": ("chinese", ["本"]),
    "python": ("chinese", ["Python"]),
    "用python写": ("chinese", ["用Python写"]),
    "東京": ("japanese", ["東京"]),
    "データ": ("japanese", ["データ"]),
    "회의": ("korean", ["회의"]),
    "โรงเรียน": ("thai", ["โรงเรียน"]),
    "cafe": ("accents", ["café"]),
    "CAFÉ zoe": ("accents", ["café", "Zoë"]),
    "lodz strasse full": ("accents", ["Łódź", "Straße", "ＦＵＬＬ"]),
    "ошибка модуле": ("russian", ["Ошибка", "Модуле"]),
    "auth/token_cache.py": ("code", ["auth/token_cache.py"]),
    "cache": ("code", ["cache"]),
    "http": ("code", ["HTTP"]),
    "HTTPHeader": ("code", ["HTTPHeader"]),
    "parsehttpheader": ("code", ["parseHTTPHeader"]),
    "github sha": ("code", ["GitHub", "sha"]),
    "gith*": ("code", ["GitH"]),
    '"quick brown"': ("order", ["quick brown"]),
    "byte lone": ("odd", ["byte", "lone"]),
}


def test_words_are_found_in_every_script_and_inside_identifiers(store, finder):
    ids = {name: store.create(name).add_user(text).id for name, text in TEXTS.items()}
    for query, (name, highlights) in FOUND.items():
        found = [(hit.session_id, hit.message_id, marked(hit)) for hit in finder.search(query)]
        assert found == [(name, ids[name], highlights)], query
    for query in ("据迁", "数据迁移", "ache", "gith", '"fox quick"', "quick zebra", "", "  ", "*", '""'):
        assert finder.search(query) == [], query


def test_prompts_rank_first_and_words_in_order_above_scattered_ones(store, session, finder):
    [call] = ask_for_tools(session, "read")
    session.finish_tool(call, "quick brown " + "filler " * 500)
    best = turn(session, "the quick brown fox", "no")
    scattered = turn(session, "brown fox, so quick", "no")
    hits = finder.search("quick brown")
    assert [hit.message_id for hit in hits[:2]] == [best.id, scattered.id]
    assert [hit.role for hit in hits] == ["user", "user", "tool"]
    assert len(finder.search("quick", limit=2)) == 2


def test_arguments_and_the_ends_of_tool_output_are_searched_but_no_base64(store, session, finder):
    noise = base64.b64encode(random.Random(1).randbytes(3000)).decode()
    session.add_user(["look", File("image/png", b"\x89PNG" * 900, "diagram.png")])
    shell, fetch = ask_for_tools(session, "shell", "fetch", command="ls\nunescaped")
    session.finish_tool(
        shell, f"opening {noise} " + "pad " * 9000 + "middle " + "pad " * 9000 + "\x1b[31mclosing"
    )
    session.finish_tool(fetch, {"body": "line\nnested"})
    assert [(hit.role, hit.tool) for hit in finder.search("unescaped")] == [("assistant", "shell")]
    assert [hit.tool for hit in finder.search("opening closing") + finder.search("nested")] == [
        "shell",
        "fetch",
    ]
    assert len(finder.search("diagram")) == 1
    assert finder.search("middle") == finder.search(max(noise.replace("+", "/").split("/"), key=len)) == []


def test_filters_narrow_by_folder_session_role_tool_and_date(store, finder, tmp_path):
    then = datetime(2024, 3, 1, tzinfo=UTC)
    one, two = (store.create(name, directory=tmp_path / name) for name in ("one", "two"))
    one.append([Message("user", [Text("old needle")], time_ms=int(then.timestamp() * 1000))])
    turn(two, "needle?", "a needle")
    for call in ask_for_tools(two, "grep", "read"):
        two.finish_tool(call, f"needle from {call.name}")

    def snippets(**filters):
        return sorted(hit.snippet for hit in finder.search("needle", **filters))

    assert snippets(directory=tmp_path / "one") == snippets(session="one") == ["old needle"]
    assert snippets(role="assistant") == ["a needle"]
    assert snippets(tool="grep") == ["needle from grep"]
    assert snippets(until=then + timedelta(days=1)) == snippets(since=then, session="one") == ["old needle"]
    assert snippets(since=then + timedelta(seconds=1), role="user") == ["needle?"]
    assert snippets(until=then) == snippets(session="three") == []


def test_it_finds_what_was_just_written_and_what_lies_before_a_compaction(store, session, finder):
    first = turn(session, "ancient topic", "noted")
    assert finder.search("fresh") == []
    session.compact("a summary")
    session.add_user("fresh topic")
    assert len(finder.search("fresh")) == 1
    assert [(hit.message_id, hit.active) for hit in finder.search("ancient")] == [(first.id, True)]
    with session.reply(session.history("anthropic")) as reply:
        reply.write("still streaming")
        reply._deltas._save()
        assert [(hit.snippet, hit.active) for hit in finder.search("streaming")] == [
            ("still streaming", True)
        ]
    session.close()
    assert len(finder.search("streaming")) == 1
    with store.resume("s") as resumed:
        resumed.add_user("after the resume")
    assert len(finder.search("resume")) == 1


def test_the_summary_of_a_compaction_is_found_as_its_marker(store, session, finder):
    turn(session, "ancient topic")
    session.compact("We settled on exponential backoff.")
    marker = session.transcript(markers=True)[-1]
    session.clear_context()
    [hit] = finder.search("backoff")
    assert (hit.message_id, hit.role, hit.active) == (marker.id, "system", True)
    assert store.doctor().problems == []


def test_appends_never_touch_the_index_and_a_caught_up_search_writes_nothing(store, session):
    for number in range(300):
        session.add_user(f"prompt {number}")
    session.close()
    assert index_rows(store) == 0
    assert len(store.search("prompt", limit=0)) == index_rows(store) == 300
    assert store._db.query("SELECT * FROM unindexed") == []
    with inject(fault := Fault("db.*")):
        assert len(store.search("299")) == 1
    assert not fault.fired


def test_what_is_written_with_no_lease_is_found(store):
    for word in ("first", "second"):
        store.log("s", "adapter").write([Message("user", [Text(word)])])
        assert len(store.search(word)) == 1


def test_a_full_disk_does_not_stop_a_search(store, session, caplog):
    session.add_user("needle")
    with inject(Fault("db.index.commit", code="ENOSPC")):
        assert len(store.search("needle")) == 1
    assert index_rows(store) == 0 and "without updating the index" in caplog.text


def test_shared_history_is_one_hit_that_outlives_the_parent(store, session, finder):
    shared = turn(session, "shared needle", "ok")
    fork = session.fork()
    turn(session, "private haystack", "ok")

    def places():
        return [(hit.session_id, hit.message_id, hit.active) for hit in finder.search("needle")]

    assert places() == [("s", shared.id, True)]
    assert [hit.session_id for hit in finder.search("needle", session=fork.id)] == [fork.id]
    session.rewind(shared.id)
    assert places() == [(fork.id, shared.id, True)]
    assert [hit.active for hit in finder.search("haystack")] == [False]
    session.close()
    for permanently in (False, True):
        store.delete("s", permanently=permanently)
        assert places() == [(fork.id, shared.id, True)]
        assert finder.search("haystack") == []


def test_nothing_crosses_namespaces(store, finder):
    for name in ("a", "b"):
        store.namespace(name).create("same").add_user(f"needle of {name}")
    assert [hit.snippet for hit in finder.namespace("a").search("needle")] == ["needle of a"]
    assert [hit.snippet for hit in finder.namespace("b").search("needle")] == ["needle of b"]
    assert finder.search("needle") == []


def test_no_query_is_a_syntax_error(store, session):
    session.add_user("cats AND dogs NOT near(birds) don't a:b")
    for query in (
        "cats AND",
        "NOT",
        '"cats',
        "near(",
        "don't",
        "a:b",
        "-cats ^dogs",
        "dogs & !birds |",
        "(cats\\",
    ):
        assert len(store.search(query)) == 1, query

    @settings(max_examples=60)
    @given(st.text(st.sampled_from("\"'*():&|!\\<->^{} \0\ud800aZ9_%?") | st.characters(), max_size=30))
    def finds_itself(text):
        message = session.add_user(f"x {text} y")
        ids = [hit.message_id for hit in store.search(text, limit=0)]
        assert not ids or message.id in ids

    finds_itself()


@pytest.mark.parametrize(
    "arguments", [{"query": 5}, {"query": "x" * 20_000}, {"role": "bot"}, {"since": "monday"}, {"limit": -1}]
)
def test_bad_arguments_are_refused(arguments):
    with turnkeep.open(":memory:") as store, pytest.raises(InvalidInput):
        store.search(**{"query": "x", **arguments})


def test_a_message_with_a_huge_vocabulary_is_indexed(store, session):
    session.add_user(
        "needle " + "".join(map(chr, random.Random(2).choices(range(0x4E00, 0x9FFF), k=200_000)))
    )
    [hit] = store.search("needle")
    assert len(hit.snippet) < 250 and index_rows(store) == 1


def test_a_long_word_is_not_read_again_for_each_time_that_it_holds_the_query(monkeypatch):
    read, parts_of = [], words.parts_of
    monkeypatch.setattr(words, "parts_of", lambda word: read.append(len(word)) or parts_of(word))
    with turnkeep.open(":memory:") as store:
        store.create().add_user(f"{'gattaca' * 300} gattaca")
        assert [len(hit.highlights) for hit in store.search("gattaca")] == [1]
    assert max(read) < 200


def test_a_session_filter_of_the_wrong_type_is_refused(store):
    with pytest.raises(InvalidInput):
        store.search("word", session=5)


def test_signs_count_in_a_name_and_as_a_whole_query(session, finder):
    for text in ("I like C++", "plan c", "C# too", "a -> b", "a - b"):
        session.add_user(text)
    found = {query: [marked(hit) for hit in finder.search(query)] for query in ("c++", "C#", "->")}
    assert found == {"c++": [["C++"]], "C#": [["C#"]], "->": [["->"]]}
