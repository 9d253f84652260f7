import asyncio
import json
import os
import sqlite3
from contextlib import closing

import pytest

import turnkeep
import turnkeep.aio
from tests.interchange import test_cowagent
from tests.support.children import run_cli, running_python
from tests.support.transcripts import claude_chain, claude_line, jsonl, kept_records, take, whole_log, write
from tests.support.turns import texts, turn
from turnkeep.interchange.pipeline import staging
from turnkeep.interchange.reading.source import Source

FOUR = claude_chain("one", "1", "two", "2")


def test_importing_again_adds_only_what_is_new(store, tmp_path):
    path = write(tmp_path / "s.jsonl", [*FOUR[:2], {"type": "mode"}])
    before = take(store, path).transcript()
    session = take(store, write(path, [*FOUR[:2], {"type": "mode"}, *FOUR[2:], {"type": "mode"}]))
    assert (texts(session), session.transcript()[:2]) == (["one", "1", "two", "2"], before)
    assert kept_records(store, "cc") == [{"type": "mode"}] * 2


def test_an_unchanged_file_is_not_opened_and_a_touched_one_adds_nothing(store, tmp_path, monkeypatch):
    path = write(tmp_path / "s.jsonl", FOUR)
    take(store, path)
    before = turnkeep.export_session(store, "cc")
    with monkeypatch.context() as patch:
        patch.delattr(Source, "__enter__")
        assert turnkeep.import_sessions(store, path).unchanged == ["cc"]
    os.utime(path, (0, 0))
    assert turnkeep.import_sessions(store, path).unchanged == ["cc"]
    assert turnkeep.export_session(store, "cc") == before


def test_an_older_copy_takes_nothing_away(store, tmp_path):
    write(tmp_path / "in/a.jsonl", FOUR)
    write(tmp_path / "in/b.jsonl", FOUR[:2])
    assert texts(take(store, tmp_path / "in")) == ["one", "1", "two", "2"]


def test_a_line_that_was_torn_is_taken_once_it_is_whole(store, tmp_path):
    take(store, write(tmp_path / "s.jsonl", jsonl(FOUR)[:-20]), damaged=True)
    session = take(store, write(tmp_path / "s.jsonl", FOUR))
    assert (texts(session), len(session.branches())) == (["one", "1", "two", "2"], 1)


def test_turns_added_here_stay_active_and_the_sources_go_to_a_side_branch(store, tmp_path):
    take(store, write(tmp_path / "s.jsonl", FOUR[:2]))
    with store.resume("cc") as session:
        turn(session, "mine", "my answer")
        session.update(title="My title")
        request = session.history("anthropic").request
    for lines in (FOUR[:3], [*FOUR, {"type": "custom-title", "customTitle": "Theirs"}]):
        report = turnkeep.import_sessions(store, write(tmp_path / "s.jsonl", lines))
        assert "side branch" in report.files[0].notes[0]
    with store.resume("cc") as session:
        assert (session.history("anthropic").request, session.info().title) == (request, "My title")
        [_, theirs] = session.branches()
        session.switch(theirs.id)
        assert texts(session) == ["one", "1", "two", "2"]


def test_a_session_with_a_live_writer_waits_for_the_next_import(store, tmp_path):
    path = write(tmp_path / "s.jsonl", FOUR[:2])
    take(store, path)
    with store.resume("cc"):
        report = turnkeep.import_sessions(store, write(path, FOUR))
        assert (report.imported, "import again later" in report.skipped[0].skipped[0]) == ([], True)
    assert texts(take(store, path)) == ["one", "1", "two", "2"]


def test_a_session_of_our_own_is_never_taken_for_an_imported_one(store, tmp_path):
    with store.create("cc") as own:
        turn(own, "mine")
    first = take(store, write(tmp_path / "s.jsonl", FOUR[:2]))
    assert take(store, write(tmp_path / "s.jsonl", FOUR)).id == first.id != "cc"
    assert texts(store.read("cc")) == ["mine", "answer to mine"]


def test_asyncio_imports_and_exports_too(tmp_path):
    async def there_and_back():
        async with turnkeep.aio.open(":memory:") as store:
            report = await turnkeep.aio.import_sessions(store, write(tmp_path / "s.jsonl", FOUR))
            return await turnkeep.aio.export_session(store, report.imported[0], "anthropic")

    assert len(json.loads(asyncio.run(there_and_back()))["messages"]) >= 4


def test_namespaces_import_apart(store, tmp_path):
    path = write(tmp_path / "s.jsonl", FOUR)
    take(store.namespace("a"), path)
    assert store.sessions() == []
    assert take(store.namespace("b"), path).id == "cc"


def test_a_store_that_keeps_no_reasoning_imports_none(open_store, tmp_path):
    reply = [{"type": "thinking", "thinking": "private", "signature": "s"}, {"type": "text", "text": "1"}]
    store = open_store(keep_reasoning=False)
    take(store, write(tmp_path / "s.jsonl", claude_chain("one", reply)))
    assert "private" not in turnkeep.export_session(store, "cc")


def test_an_import_that_was_stopped_carries_on_where_it_was(store, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_TRANSACTION_BYTES", 1)
    words = [f"message {number}" for number in range(200)]
    lines = [
        *claude_chain(*words),
        claude_line("x", "u99", "user", "other"),
        {"type": "ai-title", "aiTitle": "Late"},
    ]
    path = write(tmp_path / "s.jsonl", lines)

    def stop(done, total):
        if store.sessions() and len(texts(store.read("cc"))) > 60:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        turnkeep.import_sessions(store, path, progress=stop)
    assert 60 < len(texts(store.read("cc"))) < 200
    session = take(store, path)
    assert (texts(session), session.info().title) == ([*words[:100], "other"], "Late")
    assert sum(isinstance(entry, turnkeep.Message) for entry in whole_log(store, "cc")) == 201


def test_two_imports_at_once_store_each_message_once(store, open_store, tmp_path):
    path = write(tmp_path / "in/a.jsonl", FOUR)
    write(tmp_path / "in/b.json", [{"role": "user", "content": "other"}])

    def overtake(done, total):
        if 0 < done < total:
            turnkeep.import_sessions(open_store(), path)

    report = turnkeep.import_sessions(store, tmp_path / "in", progress=overtake)
    assert (len(report.imported), "changed during the import" in report.files[0].skipped[0]) == (1, True)
    assert (texts(store.read("cc")), len(store.sessions())) == (["one", "1", "two", "2"], 2)


def files_in(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_closed_database_is_left_exactly_as_it_was(store, tmp_path, journal):
    path = test_cowagent.database(tmp_path / "in/index.db", test_cowagent.OLDEST, "ab")
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA journal_mode = {journal}")
    before = files_in(path.parent)
    assert texts(take(store, path)) == ["a", "b"]
    assert files_in(path.parent) == before


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_live_database_gives_its_committed_rows_and_no_others(store, tmp_path, journal):
    path = test_cowagent.database(tmp_path / "in/index.db", test_cowagent.OLDEST, "ab")
    owner = """
        import sqlite3, sys
        database = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=0)
        insert = "INSERT INTO messages (session_id, seq, role, content) VALUES ('s', ?, 'user', ?)"
        database.execute(f"PRAGMA journal_mode = {sys.argv[2]}")
        database.execute(insert, (10, "committed"))
        database.execute("BEGIN IMMEDIATE")
        database.execute(insert, (11, "later"))
        print("ready")
        input()
        database.execute("COMMIT")
        print("done")
        input()
    """
    with running_python(owner, path, journal) as child:
        assert child.stdout.readline() == "ready\n"
        before = files_in(path.parent)
        assert texts(take(store, path.parent)) == ["a", "b", "committed"]
        assert files_in(path.parent) == before
        print(file=child.stdin, flush=True)
        assert child.stdout.readline() == "done\n"
    assert texts(take(store, path))[-1] == "later"  # now from the files of a killed owner


def test_the_command_counts_names_reasons_and_fails_only_for_a_named_file(tmp_path):
    write(tmp_path / "good.jsonl", FOUR)
    write(tmp_path / "torn.json", b'[{"role": "user", "content": "kept"},\n{"role": "assi')
    notes = write(tmp_path / "notes\x1b[31m.txt", b"plain text")
    command = "--db", tmp_path / "store.db", "import"
    first = run_cli(*command, tmp_path)
    assert (first.returncode, "\x1b" in first.stderr) == (0, False)
    assert first.stdout.startswith("Sessions: 2 imported, 0 unchanged. Files: 1 damaged, 2 skipped.")
    assert "torn.json: line 2: " in first.stderr and "unknown format" in first.stderr
    assert "store.db: it belongs to the store" in first.stderr
    second = run_cli(*command, "--json", notes, tmp_path / "missing", tmp_path / "good.jsonl")
    assert (second.returncode, json.loads(second.stdout)["unchanged"]) == (1, 1)
    assert len(second.stderr.splitlines()) == 2


def test_with_no_path_the_command_shows_what_it_would_take(tmp_path):
    write(tmp_path / "claude/projects/app/cc.jsonl", FOUR)
    options = {"env": {"CLAUDE_CONFIG_DIR": str(tmp_path / "claude")}}
    shown = run_cli("--db", tmp_path / "store.db", "import", **options)
    assert "claude-code" in shown.stdout and str(tmp_path / "claude/projects") in shown.stdout
    assert not (tmp_path / "store.db").exists()
    assert "1 imported" in run_cli("--db", tmp_path / "store.db", "import", "--yes", **options).stdout
