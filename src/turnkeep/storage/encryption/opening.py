"""Whether a store is encrypted, and the codec that goes with it. A store is encrypted whole or not at all."""

from contextlib import suppress
from typing import TYPE_CHECKING

from turnkeep.model.errors import MissingExtra, StorageError
from turnkeep.storage.codec import Codec, Filter
from turnkeep.storage.database import Database, Source, Transaction
from turnkeep.storage.encryption.keys import Key, wrong_key
from turnkeep.storage.migrate import LEDGER

if TYPE_CHECKING:
    from turnkeep.storage.encryption.codec import EncryptingCodec

# The mark is the ledger's own: it also shuts out the release that knows only format 1.
_FORMAT = 2
_MARK = f"SELECT 1 FROM {LEDGER} WHERE version = {_FORMAT} AND min_reader = {_FORMAT}"
_ANY_KEY = "SELECT 1 FROM data_keys LIMIT 1"
_STANDING = (
    f"SELECT CASE WHEN EXISTS ({_MARK}) OR EXISTS ({_ANY_KEY}) THEN 1 ELSE 0 END,"
    " CASE WHEN EXISTS (SELECT 1 FROM logs WHERE log <> ?)"
    " OR EXISTS (SELECT 1 FROM records WHERE log = 0 AND kind <> 'changes') THEN 0 ELSE 1 END"
)


def is_encrypted(source: Source) -> bool:
    return bool(source.query(_STANDING, 0)[0][0])


def namespaces_with_keys(source: Source) -> list[str]:
    return [name for (name,) in source.query("SELECT namespace FROM data_keys ORDER BY 1")]


def mark_encrypted(tx: Transaction) -> None:
    tx.run(f"UPDATE {LEDGER} SET min_reader = {_FORMAT}, min_writer = {_FORMAT} WHERE version = {_FORMAT}")


def open_codec(db: Database, key: Key | None, namespace: str = "", filter: Filter | None = None) -> Codec:
    """Checks the key. An empty store that is opened with one becomes encrypted."""
    [(is_marked, is_empty)] = db.query(_STANDING, 0)
    if key is None:
        if is_marked:
            raise _needs_key(db)
        return _Undecided(namespace, filter, db, [True]) if is_empty else Codec(namespace, filter)

    def mark(tx: Transaction) -> None:
        if tx.query(_STANDING, 0) == [(0, 0)]:
            raise not_encrypted(db)
        mark_encrypted(tx)

    codec = with_key(db, key, namespace, filter)
    if not is_marked and not is_empty:
        raise not_encrypted(db)
    if not is_marked and not db.settings.read_only:
        db.write("key", mark)
    codec.keyring.check(namespace)
    return codec


def codec_for_wreck(db: Database, key: Key | None) -> Codec:
    """For a store that may be damaged, or of an earlier format. It changes nothing."""
    signs = []
    for sql in (_MARK, _ANY_KEY):
        with suppress(StorageError):
            signs.append(bool(db.upkeep.query_wreck(sql)))
    if key is None and any(signs):
        raise _needs_key(db)
    return Codec("") if key is None or (signs and not any(signs)) else with_key(db, key)


def with_key(db: Database, key: Key, namespace: str = "", filter: Filter | None = None) -> "EncryptingCodec":
    """With no check of the store, or of the key."""
    try:
        from turnkeep.storage.encryption.codec import EncryptingCodec
        from turnkeep.storage.encryption.keyring import Keyring
    except ImportError as error:
        raise MissingExtra.needed_by("Encryption", "encryption") from error
    return EncryptingCodec(namespace, filter, Keyring(db, key))


def _needs_key(db: Database) -> Exception:
    return wrong_key(db, "this store is encrypted, and no key was given")


def not_encrypted(db: Database) -> Exception:
    advice = "open it with no key, or encrypt it into a new store with `turnkeep copy`"
    return wrong_key(db, "a key was given, but this store is not encrypted", advice)


class _Undecided(Codec):
    """For a store that was empty: until it holds something, a process that has a key may encrypt it."""

    def __init__(self, namespace: str, filter: Filter | None, db: Database, is_open: list[bool]) -> None:
        super().__init__(namespace, filter)
        self._db, self._is_open = db, is_open  # shared with the codecs made from it

    def of(self, namespace: str) -> Codec:
        if not self._is_open:
            return super().of(namespace)
        return _Undecided(namespace, self.filter, self._db, self._is_open)

    def unlock(self, source: Source, log: int = 0) -> None:
        self._look(source, 0)

    def claim(self, tx: Transaction, log: int = 0) -> None:
        self._look(tx, log)

    def _look(self, source: Source, new_log: int) -> None:
        if self._is_open:
            [(is_marked, is_empty)] = source.query(_STANDING, new_log)
            if is_marked:
                raise _needs_key(self._db)
            if not is_empty:
                self._is_open.clear()
