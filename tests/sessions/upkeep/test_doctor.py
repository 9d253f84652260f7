import os
import random
from contextlib import closing
from types import SimpleNamespace

import pytest

import turnkeep
from tests.support.checker import violations
from tests.support.children import run_python
from tests.support.stored import decoded
from tests.support.turns import ask_for_tools, say, texts, turn
from turnkeep import File, Message, Text, TurnkeepError
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Settings
from turnkeep.storage.migrate import LEDGER
from turnkeep.storage.target import connect
from turnkeep.upkeep.doctor import Doctor
from turnkeep.upkeep.salvage import salvage

PAGE_BYTES = 4096


def fill(store):
    """A segment, single rows, a blob, a jump, a compaction, state and a fork."""
    with store.create("s") as session:
        roles = ("user", "assistant")
        session.append([Message(roles[number % 2], [Text(f"filler {number}")]) for number in range(260)])
        session.add_user(["picture", File("application/pdf", random.Random(0).randbytes(5000))], key="k")
        session.run_tool(ask_for_tools(session, "read", path="数据库.txt")[0], lambda path: "result")
        say(session, "done")
        session.rewind(turn(session, "rewound").id)
        session.compact("summary", keep_turns=1)
        session.todos.set([{"content": "finish"}])
        session.inputs.admit("queued", id="q")
        with session.fork() as fork:
            turn(fork, "forked")
    store.search("filler")
    return ["s", fork.id]


def reads(ids):
    def of_session(id):
        return [
            lambda store: store.read(id).transcript(),
            lambda store: store.read(id).history("anthropic").request,
            lambda store: store.read(id).todos.get(),
            lambda store: store.read(id).inputs.pending(),
        ]

    def search(store):
        return [(hit.message_id, hit.snippet) for hit in store.search("filler", limit=0)]

    return [read for id in ids for read in of_session(id)] + [search]


def run_sql(store, sql):
    store._db.write("damage", lambda tx: tx.run(sql))


def test_a_sound_store_passes_and_the_check_changes_nothing(store, open_store):
    fill(store)
    live = store.create("live")
    ask_for_tools(live, "unanswered")
    before = decoded(store)
    checkup = open_store(read_only=True).doctor()
    assert (checkup.sessions, checkup.problems) == (3, []) and store.doctor() == checkup
    assert decoded(store) == before
    assert store.namespace("other").doctor().sessions == 0


@pytest.mark.parametrize(
    ("sql", "check"),
    [
        ("DELETE FROM jumps", "links"),
        ("DELETE FROM marks", "links"),
        ("DELETE FROM blob_uses", "links"),
        ("UPDATE sessions SET head = head - 1, context_start = 7, listed = 0", "links"),
        ("DELETE FROM search_index", "index"),
    ],
)
def test_what_is_derived_is_rebuilt(store, sql, check):
    all_reads = reads(fill(store))
    expected = [read(store) for read in all_reads]
    run_sql(store, sql)
    assert {(one.check, one.remedy) for one in store.doctor().problems} == {(check, "repair")}
    checkup = store.doctor(repair=True)
    assert checkup.problems == [] and checkup.repaired
    assert [read(store) for read in all_reads] == expected


def test_a_wrong_word_in_the_index_is_found_and_mended():
    with turnkeep.open(":memory:") as store:
        fill(store)
        run_sql(store, "REPLACE INTO search_index (rowid, words) SELECT min(rowid), 'x' FROM search_index")
        assert [problem.check for problem in store.doctor().problems] == ["index"]
        assert store.doctor(repair=True).ok and len(store.search("filler", limit=0)) == 260


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("UPDATE entries SET data = 'x' WHERE position = (SELECT max(position) FROM entries)", "damaged"),
        ("DELETE FROM entries WHERE position = (SELECT min(position) FROM entries)", "entries 1 to"),
        ("UPDATE blobs SET data = 'x'", "blob"),
        ("UPDATE records SET data = 'x' WHERE kind = 'input'", "record 'q'"),
        ("DELETE FROM sessions WHERE id <> 's'", "session is missing"),
        ("DELETE FROM logs WHERE parent IS NULL", "log that is missing"),
    ],
)
def test_damage_is_named_and_salvaged_into_a_new_store_never_in_place(store, tmp_path, sql, words):
    fill(store)
    run_sql(store, sql)
    before = store._db.query("SELECT * FROM entries ORDER BY position")
    checkup = store.doctor(repair=True)
    assert any(words in one.message and one.remedy == "salvage" for one in checkup.problems)
    assert not checkup.ok and store._db.query("SELECT * FROM entries ORDER BY position") == before

    assert store.salvage(tmp_path / "new").ok
    with turnkeep.open(tmp_path / "new") as new:
        assert len(new.sessions()) == 2 and new.doctor().problems == []
        for info in new.sessions():
            session = new.resume(info.id)
            assert "done" in texts(session) and "rewound" not in texts(session)
            turn(session, "carry on")
            assert violations(session.history("anthropic").request, "anthropic") == []


def test_checks_that_a_faulty_ledger_prevents_are_not_listed_as_made(store):
    run_sql(store, f"UPDATE {LEDGER} SET checksum = 'other'")
    checkup = store.doctor()
    assert [problem.check for problem in checkup.problems] == ["ledger"] and "resume" not in checkup.checks


def test_a_dead_writer_and_an_open_file_are_warnings(tmp_path):
    path = tmp_path / "s.db"
    run_python("import os, sys, turnkeep; s = turnkeep.open(sys.argv[1]).create('s'); os._exit(0)", path)
    path.chmod(0o644)
    with turnkeep.open(path) as store:
        checkup = store.doctor()
        assert checkup.ok and {problem.check for problem in checkup.problems} == {"leases", "file modes"}
        store.resume("s").close()
        assert store.doctor(repair=True).problems == [] and path.stat().st_mode & 0o777 == 0o600


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "s.db"
    with turnkeep.open(path, durability="process") as store:
        all_reads = reads(fill(store))
        expected = [read(store) for read in all_reads]
        pages = store._db.query("SELECT name, pageno FROM dbstat WHERE payload > 0")
        payloads = [
            data for table in ("entries", "blobs") for (data,) in store._db.query(f"SELECT data FROM {table}")
        ]
    return SimpleNamespace(
        data=path.read_bytes(), reads=all_reads, expected=expected, pages=pages, payloads=payloads
    )


def flipped(sound, path, at, rng):
    data = bytearray(sound.data)
    data[at] ^= rng.randrange(1, 256)
    path.write_bytes(data)
    path.chmod(0o600)
    return str(path)


def outcomes(sound, path, caplog):
    """Any error that is not turnkeep's own fails the test."""
    found = set()
    for read, expected in zip(sound.reads, sound.expected, strict=True):
        caplog.clear()
        try:
            with turnkeep.open(path, read_only=True) as store:
                found.add("right" if read(store) == expected else "reported" if caplog.text else "wrong")
        except TurnkeepError:
            found.add("error")
    return found


def test_a_flipped_byte_in_a_payload_is_never_read_as_data_and_always_named(sound, tmp_path, caplog):
    rng = random.Random(1)
    for number, payload in enumerate(sound.payloads * 2):
        offset = rng.randrange(min(len(payload), 400))
        path = flipped(sound, tmp_path / str(number), sound.data.index(payload[:400]) + offset, rng)
        assert "wrong" not in outcomes(sound, path, caplog)
        with turnkeep.open(path, read_only=True) as store:
            assert any(one.check == "checksums" and one.session_id for one in store.doctor().problems)


def test_a_flipped_byte_on_any_page_that_changes_a_read_is_named_and_can_be_mended(sound, tmp_path, caplog):
    rng, named = random.Random(2), 0
    for number, (name, page) in enumerate(sound.pages * 2):
        used = [at for at in range((page - 1) * PAGE_BYTES, page * PAGE_BYTES) if sound.data[at]]
        path = flipped(sound, tmp_path / str(number), rng.choice(used), rng)
        is_harmless = outcomes(sound, path, caplog) == {"right"}
        with closing(connect(path, Settings(read_only=True))) as db:
            checkup = Doctor(db, Codec(""), None).check()
            assert is_harmless or not checkup.ok, name
            named += not checkup.ok
            if needs_salvage := any(problem.remedy == "salvage" for problem in checkup.problems):
                assert name == "sqlite_schema" or salvage(db, Codec(""), f"{path}.new").ok
        if not needs_salvage and not checkup.ok:
            with turnkeep.open(path) as store:
                assert store.doctor(repair=True).ok
            assert outcomes(sound, path, caplog) == {"right"}
    assert named > len(sound.pages) / 2


def test_a_garbled_definition_does_not_cost_the_other_tables(sound, tmp_path):
    path = flipped(sound, tmp_path / "s.db", sound.data.index(b"CREATE TABLE marks"), random.Random(3))
    with closing(connect(path, Settings(read_only=True))) as db:
        assert salvage(db, Codec(""), tmp_path / "new").ok
    with turnkeep.open(tmp_path / "new") as store:
        assert [read(store) for read in sound.reads] == sound.expected
    assert sorted(os.listdir(tmp_path)) == ["new", "s.db"]
