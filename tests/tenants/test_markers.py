"""Nothing that is content can be read from an encrypted store, and nothing in it can be changed unseen."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

import turnkeep
from tests.compatibility.surface import current
from tests.support.children import run_cli
from tests.support.encryption import KEY, in_base64, rows_of
from tests.support.markers import fill
from tests.support.postgres import find_program
from tests.support.stored import decoded, raw_bytes
from tests.support.turns import texts, turn
from turnkeep import File
from turnkeep.storage import codec

pytestmark = pytest.mark.own_keys
MARK = "zq7marker9w"

HOLDERS = ("Store", "Session", "Control", "SessionLog", "Reply", "WorkflowRun")
STORE_NOTHING = """all backup call can_reach can_write clear count_hits drift edits entries erase facts
    find_entries follow get is_fresh items on_resume pending preview prune read recent redact rekey
    related_directories resume_latest revoke revoke_host revoke_write salvage search sessions total totals
    transcript wait waiting_calls"""
# Ids, and words of the program, which docs/encryption.md lists as visible.
VISIBLE = """id ids message_id parent before after replacing keep_from expect calls kind source format
    title_source delivery"""
NOT_TEXT = """archived attach call cost_budget create delete duration ends_turn failed files fn force
    history is_error keep keep_turns on_unknown part permanently pinned reasoning repair rerun retry
    takeover thinking time_budget token_budget tokens wait workers"""
EXCUSED = {
    *(("history", name) for name in ("model", "tools", "turns", "context_tokens", "text_only", "harness")),
    *(
        ("history", name) for name in ("count_tokens", "restore", "scope", "quirks")
    ),  # kept as digests, if at all
    *(("record", name) for name in ("model", "provider", "key")),  # visible
    *((name, "key") for name in ("put", "delete", "approve", "deny", "finish_tool", "finish_step")),  # ids
    ("namespace", "name"),
    ("actor", "name"),  # part of an id
    ("delete", "name"),
    ("write", "mode"),
    ("finish_step", "result"),  # kept where a step's own result is
}


def test_the_marker_reaches_every_field_of_the_public_api_that_takes_content(tmp_path):
    reached = set()

    def note(frame, event, _):
        code = frame.f_code
        if (
            event == "call"
            and code.co_name[0] not in "_<"
            and f"{os.sep}turnkeep{os.sep}" in code.co_filename
        ):
            for name, value in frame.f_locals.items():
                for field, given in [(name, value), *(value.items() if isinstance(value, dict) else ())]:
                    if isinstance(given, str | dict | list | tuple | os.PathLike) and MARK in repr(given):
                        reached.add((code.co_name, field))

    with turnkeep.open(":memory:") as store:
        sys.setprofile(note)
        try:
            fill(store, tmp_path, MARK)
        finally:
            sys.setprofile(None)
    fields = {
        (path.rpartition(".")[2], parameter.partition("=")[0].removesuffix("..."))
        for path, parameters in current().items()
        if path.startswith(tuple(f"turnkeep.{holder}." for holder in HOLDERS))
        for parameter in parameters
    }
    missed = {
        (method, field)
        for method, field in fields - reached - EXCUSED
        if method not in STORE_NOTHING.split() and field not in f"* {VISIBLE} {NOT_TEXT}".split()
    }
    assert len(fields) > 150 and missed == set(), "mark it in tests/support/markers.py, or excuse it here"


def from_outside(store, target):
    """The files or a dump, and every cell, decompressed where that can be done with no key."""
    seen = [raw_bytes(target)]
    if "://" in target:
        url, _, schema = target.rpartition("schema=")
        dump = [find_program("pg_dump"), "--schema", schema, url[:-1]]
        seen.append(subprocess.run(dump, capture_output=True, check=True).stdout)
    for cell in (cell for rows in rows_of(store).values() for row in rows for cell in row):
        seen.append(cell if isinstance(cell, bytes) else str(cell).encode())
        with suppress(Exception):
            seen.append(codec.zstandard.decompress(cell[cell.index(b"\x28\xb5\x2f\xfd") :]))
    return b"\n".join(seen)


def shows_the_marker(store, target):
    everything = from_outside(store, target)
    return any(form.encode() in everything for form in (MARK, MARK[:7], MARK[2:], MARK.encode().hex()))


def test_no_marker_is_in_the_files_a_dump_or_a_row(open_store, new_target, target, tmp_path):
    store = open_store(key=KEY, delta_window=0)
    fill(store, tmp_path, MARK)
    assert len(store.search(MARK, limit=0)) > 20 and store.doctor().problems == []
    assert MARK.encode() in decoded(store) and not shows_the_marker(store, target)

    plain, again = new_target(), new_target()
    with_key = {"TURNKEEP_KEY": in_base64(KEY)}
    assert run_cli("--db", target, "copy", "--decrypt", plain, env=with_key).returncode == 0
    assert run_cli("--db", plain, "copy", again, env=with_key).returncode == 0
    assert (
        "0 sessions copied and verified, 7 already there"
        in run_cli("--db", plain, "copy", again, env=with_key).stdout
    )
    with turnkeep.open(plain) as decrypted, turnkeep.open(again, key=KEY) as encrypted:
        for copy in (decrypted, encrypted):
            assert [one for one in copy.doctor().problems if one.is_error] == []
            assert exported(copy) == exported(store) and len(copy.search(MARK, limit=0)) > 20
            assert len(copy.sessions(metadata={"user": MARK})) == 3
        assert shows_the_marker(decrypted, plain) and not shows_the_marker(encrypted, again)


def exported(store):
    sessions = store.sessions(limit=0, subagents=True)
    held = {info.id: (info.title, info.metadata, texts(store.read(info.id))) for info in sessions}
    return held, store.usage.facts(), store.settings.all(directory=sessions[0].directory)


@pytest.mark.parametrize(
    "query",
    ["parse", "pars*", "pa*", "p*", "header", "parseHT*", "東", "東京", "прив*", "seHTTP*", "par* tok*"],
)
def test_an_encrypted_index_finds_what_a_plain_one_does(query):
    found = []
    for key in (None, KEY):
        with turnkeep.open(":memory:", key=key) as store:
            with store.create("s") as session:
                for text in (
                    "parseHTTPHeader token",
                    "parse it",
                    "a party",
                    "東京に行く",
                    "привет",
                    "sparse",
                ):
                    session.add_user(text)
            found.append(([hit.snippet for hit in store.search(query)], store.count_hits(query)))
    assert sorted(found[0][0]) == sorted(found[1][0]) and found[0][1] == found[1][1] == len(found[0][0])
    assert found[0][0] or query == "seHTTP*"


# Each table's cell that is to be tampered with, and what tells one session's from the other's.
CELLS = {
    "message": ("entries", "data", "position = ? * 4294967296 + 1"),
    "delta": ("deltas", "data", "position = ? * 4294967296"),
    "metadata": ("records", "data", "log = ? AND kind = 'metadata'"),
    "title": ("sessions", "title", "log = ?"),
    "blob": ("blobs", "data", "digest = (SELECT digest FROM blob_uses WHERE log = ?)"),
}


def two_sessions(store):
    for id in "ab":
        session = store.create(id, title=f"title {id}", metadata={"user": id})
        session.add_user([f"from {id}", File("text/plain", id.encode() * 3000)])
        session.reply(session.history("anthropic")).__enter__().write(f"to {id}")


def test_a_row_that_is_altered_moved_or_replaced_by_plain_text_is_reported(open_store, caplog):
    store = open_store(key=KEY, delta_window=0)
    two_sessions(store)
    with turnkeep.open(":memory:") as plain:
        two_sessions(plain)
        for what, (table, column, where) in CELLS.items():
            select = f"SELECT {column} FROM {table} WHERE {where}"
            [[(own,)], [(others,)], [(readable,)]] = (
                store._db.query(select, 1),
                store._db.query(select, 2),
                plain._db.query(select, 1),
            )
            middle = len(own) // 2
            altered = (
                own[:middle]
                + own[middle + 1 : middle + 3][::-1]
                + own[middle : middle + 1]
                + own[middle + 3 :]
            )

            def put(cell, sql=f"UPDATE {table} SET {column} = ? WHERE {where}"):
                store._db.write("test", lambda tx: tx.run(sql, cell, 1))

            for forged in (altered, others, readable, own[:-4]) if altered != own else (others, readable):
                put(forged)
                problems = store.doctor().problems
                assert {(one.session_id, one.remedy) for one in problems} == {("a", "salvage")}, what
                reader = store.read("a")
                shown = repr((reader.info().title, reader.info().metadata, reader.transcript()))
                assert (
                    "title b" not in shown
                    and "from b" not in shown
                    and "to b" not in shown
                    and "'user': 'b'" not in shown
                )
            put(own)
    assert store.doctor().problems == [] and "run `turnkeep doctor`" in caplog.text


def test_neither_salvage_nor_copy_makes_a_forged_row_authentic(open_store, target, tmp_path):
    store = open_store(key=KEY)
    with store.create("s") as session:
        turn(session, "true", "answer")
    forged = codec.join_row(
        [codec.encode_entry(turnkeep.Message("user", [turnkeep.Text("forged")], "1-x")).payload], 1
    )
    store._db.write(
        "test", lambda tx: tx.run("UPDATE entries SET data = ? WHERE position = 4294967297", forged)
    )
    assert [one.message for one in store.salvage(tmp_path / "new").problems] == ["entries 1 to 1 are lost"]
    with turnkeep.open(tmp_path / "new", key=KEY) as new:
        assert texts(new.read("s"))[1:] == ["answer"] and b"forged" not in decoded(new)
    run = run_cli("--db", target, "copy", tmp_path / "copy", env={"TURNKEEP_KEY": in_base64(KEY)})
    assert run.returncode == 1 and "not encrypted" in run.stderr
