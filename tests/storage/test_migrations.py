import pytest

import turnkeep
from tests.support.turns import texts
from turnkeep.storage import migrate
from turnkeep.storage.migrate import Migration, known_migrations
from turnkeep.testing import Fault, inject

ADD_COLUMN = "ALTER TABLE sessions ADD COLUMN colour TEXT NOT NULL DEFAULT 'red'"


@pytest.fixture(autouse=True)
def _stored_by_this_release(target):
    with turnkeep.open(target) as store:
        store.create("s").add_user("hello")


@pytest.fixture
def next_release(target, monkeypatch):
    """Opens the store as a release with these further migrations would."""

    def open_with(*scripts, reader=1, writer=1, **options):
        header = f"-- min-reader: {reader}\n-- min-writer: {writer}\n"
        more = tuple(Migration.parse(f"9{index}_next", header + sql) for index, sql in enumerate(scripts))
        with monkeypatch.context() as patch:
            patch.setattr(migrate, "known_migrations", lambda dialect: known_migrations(dialect) + more)
            return turnkeep.open(target, **options)

    return open_with


def code_of(attempt):
    with pytest.raises(turnkeep.StorageError) as caught:
        attempt()
    return caught.value.code


def test_an_upgrade_keeps_the_data_and_the_older_release_keeps_working(next_release, open_store):
    heard = []
    with next_release(ADD_COLUMN, progress=heard.append) as upgraded:
        assert upgraded._db.query("SELECT colour FROM sessions") == [("red",)]
    assert [(step.phase, step.migration) for step in heard] == [
        ("checking", None),
        ("migrating", "90_next"),
        ("committing", None),
        ("ready", None),
    ]
    older = open_store().resume("s")
    older.add_user("still writable")
    assert texts(older) == ["hello", "still writable"]


def test_an_older_release_refuses_what_it_cannot_write_or_read(next_release, open_store):
    next_release(ADD_COLUMN, writer=99).close()
    assert code_of(open_store) == "schema_too_new"
    assert texts(open_store(read_only=True).read("s")) == ["hello"]
    next_release(ADD_COLUMN, "CREATE TABLE more (a INTEGER)", reader=99).close()
    assert code_of(lambda: open_store(read_only=True)) == "schema_too_new"


def test_a_changed_migration_is_refused_but_a_changed_comment_is_not(next_release):
    next_release(ADD_COLUMN).close()
    next_release("-- a better comment\n" + ADD_COLUMN.replace(" ", "\n  ", 1)).close()
    assert code_of(lambda: next_release(ADD_COLUMN.replace("red", "blue"))) == "checksum_mismatch"


def test_a_failing_migration_leaves_none_applied(next_release, open_store):
    heard = []
    assert code_of(lambda: next_release(ADD_COLUMN, "NOT SQL", progress=heard.append)) == "sql_failed"
    assert [(step.phase, step.error) for step in heard if step.phase in ("ready", "failed")] == [
        ("failed", "sql_failed")
    ]
    for skip in range(4):
        with inject(Fault("db.migrate.*", skip=skip)):
            assert code_of(lambda: next_release(ADD_COLUMN)) == "io_error"
    assert code_of(lambda: open_store()._db.query("SELECT colour FROM sessions")) == "sql_failed"


def test_read_only_never_migrates(next_release):
    assert code_of(lambda: next_release(ADD_COLUMN, read_only=True)) == "needs_migration"
