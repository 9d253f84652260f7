"""The data keys: one for each namespace, made at its first write, and stored wrapped by the caller's key."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from turnkeep.storage.codec import Damaged, frame, from_column, to_column, unframe
from turnkeep.storage.database import Database, NotYet, Source, Transaction
from turnkeep.storage.encryption.cipher import Cipher, unwrap, wrap
from turnkeep.storage.encryption.keys import KEY_BYTES, Key, key_for, wrong_key

# An erasure in another process ends a namespace's data key, and its next write begins another.
_TRUSTED_SECONDS = 1
_ROW = (
    "SELECT created_at, wrapped, (SELECT coalesce(max(log), 0) FROM logs) FROM data_keys WHERE namespace = ?"
)
_IS_IN_USE = (
    "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM data_keys WHERE namespace = ?)"
    " AND (EXISTS (SELECT 1 FROM sessions WHERE namespace = ?)"
    " OR EXISTS (SELECT 1 FROM records WHERE log = 0 AND namespace = ? AND kind <> 'changes'))"
)


class _Held(NamedTuple):
    cipher: Cipher
    created_at: int  # tells one data key of a namespace from another
    newest_log: int  # a log keeps one data key for life, so up to this one there is no need to look again
    trusted_until: float


class Keyring:
    def __init__(self, db: Database, key: Key) -> None:
        self._db, self._key = db, key
        self._held: dict[str, _Held] = {}
        self._empty: set[str] = set()
        self._witness: str | None = None  # a namespace that the key has opened
        self._blank = Cipher(os.urandom(KEY_BYTES))

    def on(self, db: Database) -> "Keyring":
        return Keyring(db, self._key)

    def for_reading(self, namespace: str) -> Cipher:
        """A namespace with no data key holds nothing, and any cipher will find that."""
        is_private = not self._db.is_server and self._db.file is None
        if namespace not in self._held and namespace not in self._empty and not is_private:
            self.unlock(self._db, namespace)
        return held.cipher if (held := self._held.get(namespace)) else self._blank

    def for_writing(self, namespace: str) -> Cipher:
        if (cipher := self.for_reading(namespace)) is self._blank:
            raise NotYet(partial(self.create, namespace))
        return cipher

    def unlock(self, source: Source, namespace: str, log: int = 0) -> None:
        held = self._held.get(namespace)
        if held and log <= held.newest_log and time.monotonic() < held.trusted_until:
            return
        rows = source.query(_ROW, namespace)
        if held and rows and rows[0][0] != held.created_at:  # `source` may be an old snapshot
            rows = self._db.query(_ROW, namespace)
        if rows:
            self._hold(namespace, *rows[0])
        elif source.query(_IS_IN_USE, namespace, namespace, namespace):
            raise Damaged(f"the data key of namespace {from_column(namespace)!r} is missing")
        elif not held:
            if len(self._empty) > 10_000:
                self._empty.clear()
            self._empty.add(namespace)

    def _hold(self, namespace: str, created_at: int, wrapped: bytes, newest_log: int) -> None:
        if (held := self._held.get(namespace)) and held.created_at == created_at:
            cipher = held.cipher
        else:
            cipher, self._witness = Cipher(self._opened(namespace, wrapped)), namespace
        self._held[namespace] = _Held(cipher, created_at, newest_log, time.monotonic() + _TRUSTED_SECONDS)

    def _opened(self, namespace: str, wrapped: bytes) -> bytes:
        if (data_key := _data_key(self._key, namespace, wrapped)) is None:
            raise wrong_key(self._db, f"this is not the key of {_named(namespace)}")
        return data_key

    def claim(self, tx: Transaction, namespace: str, log: int) -> None:
        """The lock keeps an erasure from ending the data key before this transaction has ended."""
        sql = "SELECT created_at FROM data_keys WHERE namespace = ?"
        rows = tx.query(f"{sql} FOR KEY SHARE" if self._db.is_server else sql, namespace)
        if not (held := self._held.get(namespace)) or rows != [(held.created_at,)]:
            raise NotYet(partial(self.create, namespace))  # a key service may be slow, so not under a lock
        self._held[namespace] = held._replace(newest_log=max(log, held.newest_log))

    def create(self, namespace: str) -> None:
        """Hold the namespace's data key, made now if it has none."""
        db = self._db
        while not (rows := db.query(_ROW, namespace)):
            if db.query(_IS_IN_USE, namespace, namespace, namespace):
                raise Damaged(f"the data key of namespace {from_column(namespace)!r} is missing")
            wrapped = frame(wrap(key_for(self._key, namespace), os.urandom(KEY_BYTES), namespace))
            db.write("key", partial(self._insert, namespace, wrapped))
        self._hold(namespace, *rows[0])

    def _insert(self, namespace: str, wrapped: bytes, tx: Transaction) -> None:
        if self._witness is not None and not callable(self._key):  # another process may have changed the key
            for (own,) in tx.query(
                "SELECT wrapped FROM data_keys WHERE namespace = ? FOR UPDATE", self._witness
            ):
                self._opened(self._witness, own)
        tx.run("INSERT INTO data_keys VALUES (?, now_us(), ?) ON CONFLICT DO NOTHING", namespace, wrapped)

    def check(self, namespace: str) -> None:
        """Refuse a wrong key at once. A tenant that is named and new may bring a key of its own."""
        self.unlock(self._db, namespace)
        if namespace in self._held or callable(self._key):
            return
        if not self._db.query("SELECT 1 FROM data_keys LIMIT 1"):
            if not self._db.settings.read_only:
                self.create(namespace)
        elif not namespace:
            rows = self._db.query("SELECT namespace, wrapped FROM data_keys")
            self._witness = next(
                (name for name, wrapped in rows if _data_key(self._key, name, wrapped)), None
            )
            if self._witness is None:
                raise wrong_key(self._db, "this is not the key of any namespace of this store")

    def change(self, new: Key, only: str | None) -> int:
        """Wrap the data keys anew, all or none. Those that the new key opens already are passed over."""
        where, params = ("", []) if only is None else (" WHERE namespace = ?", [only])
        select = f"SELECT namespace, wrapped FROM data_keys{where} ORDER BY namespace"

        def work(seen: list[tuple[str, bytes]], changes: list[tuple[bytes, str]], tx: Transaction) -> bool:
            tx.query(f"{select} FOR UPDATE", *params)
            if is_as_seen := tx.query(select, *params) == seen:
                tx.run_many("UPDATE data_keys SET wrapped = ? WHERE namespace = ?", changes)
            return is_as_seen

        while True:
            seen = self._db.query(select, *params)
            changes = [
                (frame(wrap(key, self._opened(name, wrapped), name)), name)
                for name, wrapped in seen
                if not _data_key(key := key_for(new, name), name, wrapped)
            ]
            if self._db.write("rekey", partial(work, seen, changes)):
                break
        self._key = new if only is None else _for_one(only, new, self._key)
        return len(changes)


def _for_one(namespace: str, new: Key, old: Key) -> Callable[[str], bytes]:
    return lambda name: key_for(new if name == from_column(namespace) else old, to_column(name))


def _data_key(key: Key, namespace: str, wrapped: bytes) -> bytes | None:
    """The checksum tells a damaged row from a wrong key."""
    return unwrap(key_for(key, namespace), bytes(unframe(wrapped)), namespace)


def _named(namespace: str) -> str:
    return f"namespace {from_column(namespace)!r}" if namespace else "this store"
