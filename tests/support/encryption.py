"""Runs tests that know nothing of keys on encrypted stores."""

from base64 import b64encode
from pathlib import Path

KEY, OTHER_KEY = bytes(range(100, 132)), bytes(range(200, 232))


def in_base64(key):
    return b64encode(key).decode()


def rows_of(store, *tables):
    """As they are stored."""
    db = store._db
    tables = tables or db.tables(db) - {"receipts", "search_index"}
    return {table: sorted(db.query(f"SELECT * FROM {table}"), key=repr) for table in tables}


def give_key_by_default(patch):
    from turnkeep.sessions import opening
    from turnkeep.storage.encryption.opening import open_codec

    patch(opening, "open_codec", lambda db, key, *more: open_codec(db, key or KEY, *more))


def encrypt_everything(monkeypatch):
    """In this process, in its children, and on the command line."""
    give_key_by_default(monkeypatch.setattr)
    monkeypatch.setenv("TURNKEEP_KEY", in_base64(KEY))
    monkeypatch.setenv("TURNKEEP_TEST_CHILD_PATH", str(Path(__file__).parent / "keyed"))
