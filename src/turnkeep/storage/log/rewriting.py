"""A log's rows as they are stored, for the few acts that change or check them: redact, prune and doctor."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from turnkeep.model.entries import Entry
from turnkeep.storage.codec import Codec, Damaged, Escaped, decode_row, join_row, split_row
from turnkeep.storage.database import Database, Source, Transaction
from turnkeep.storage.log.reading import MAX_NUMBER, first_number, position
from turnkeep.storage.maintenance import lineage
from turnkeep.storage.records import StoredRecord

_ROWS_A_QUERY, _RECORDS_A_QUERY = 64, 500


class StoredRow(NamedTuple):
    """Reading one may raise `Damaged`."""

    log: int
    last: int
    size: int
    data: bytes

    @property
    def first(self) -> int:
        return first_number(self.last, self.size)

    def entries(self, codec: Codec) -> Sequence[Entry | Escaped | Damaged]:
        return decode_row(codec.decrypt(self.data, self.log, self.last), self.first)

    def payloads(self, codec: Codec) -> list[bytes]:
        return split_row(codec.decrypt(self.data, self.log, self.last), self.first)


def begin(db: Database, tx: Transaction, log: int) -> bool:
    """Hold off a log's writer and new forks, and have all who read it load it again. False if it is gone."""
    lineage.lock_session(db, tx, log)
    if not tx.query("SELECT 1 FROM logs WHERE log = ? FOR UPDATE", log):
        return False
    revise(tx, [log, *(heir.log for heir in lineage.heirs(tx, log))])
    return True


def revise(tx: Transaction, logs: Sequence[int]) -> None:
    """Make every reader and writer of these sessions load them again."""
    tx.run_many("UPDATE sessions SET revision = revision + 1 WHERE log = ?", [(log,) for log in logs])


def records(source: Source, namespace: str, log: int) -> Iterator[StoredRecord]:
    sql = "SELECT kind, key, rank, data FROM records WHERE log = ? AND namespace = ? AND (kind, key) > (?, ?)"
    after = ("", "")
    while page := source.query(f"{sql} ORDER BY kind, key LIMIT ?", log, namespace, *after, _RECORDS_A_QUERY):
        yield from (StoredRecord(log, *row) for row in page)
        if len(page) < _RECORDS_A_QUERY:
            return
        after = page[-1][:2]


def rows(source: Source, log: int, after: int = 0) -> Iterator[StoredRow]:
    """Oldest first. Sealing moves entries only to later rows, so none is missed beside a live writer."""
    sql = "SELECT position, size, data FROM entries WHERE position > ? AND position <= ? ORDER BY 1 LIMIT ?"
    while True:
        page = source.query_payloads(sql, position(log, after), position(log, MAX_NUMBER), _ROWS_A_QUERY)
        yield from (StoredRow(log, at & MAX_NUMBER, size, data) for at, size, data in page)
        if len(page) < _ROWS_A_QUERY:
            return
        if page[-1][0] & MAX_NUMBER <= after:
            raise Damaged("the entries are out of order")
        after = page[-1][0] & MAX_NUMBER


def put_row(tx: Transaction, codec: Codec, log: int, first: int, payloads: list[bytes]) -> None:
    last = first + len(payloads) - 1
    tx.run(
        "INSERT INTO entries VALUES (?, ?, ?)"
        " ON CONFLICT (position) DO UPDATE SET size = excluded.size, data = excluded.data",
        *(position(log, last), len(payloads), codec.encrypt(join_row(payloads, first), log, last)),
    )


def start_of_row(source: Source, codec: Codec, log: int, last: int) -> tuple[int, list[bytes]] | None:
    """The first number of the row that holds entry `last`, and its payloads up to it. None if damaged."""
    row = next(rows(source, log, last - 1), None)
    try:
        if row is None or row.first > last:
            return None
        return row.first, row.payloads(codec)[: last - row.first + 1]
    except Damaged:
        return None


def blobs_used(source: Source, codec: Codec, log: int) -> set[bytes] | None:
    """The digests that a log's entries name, or None if damage hides some of them."""
    digests: set[bytes] = set()
    try:
        for row in rows(source, log):
            for entry in row.entries(codec):
                if isinstance(entry, Damaged):
                    return None
                if isinstance(entry, Escaped):
                    digests.update(entry.digests)
    except Damaged:
        return None
    return digests


def blobs_claimed(source: Source, codec: Codec, log: int) -> set[bytes]:
    return set(map(codec.digest_from, _blob_names(source, codec.namespace, log)))


def _blob_names(source: Source, namespace: str, log: int) -> set[bytes]:
    sql = "SELECT digest FROM blob_uses WHERE log = ? AND namespace = ?"
    return {bytes(name) for (name,) in source.query(sql, log, namespace)}


def release_blobs(tx: Transaction, codec: Codec, log: int, keep: Set[bytes]) -> None:
    """Give up the log's claim on every other blob, and delete those that nobody else claims."""
    namespace, where = codec.namespace, "WHERE namespace = ? AND digest = ?"
    names = _blob_names(tx, namespace, log)
    for digest in sorted(names - set(map(codec.blob_name, keep))):
        # Two prunes that share a blob take turns, or each would leave it to the other.
        tx.query(f"SELECT 1 FROM blobs {where} FOR UPDATE", namespace, digest)
        tx.run(f"DELETE FROM blob_uses {where} AND log = ?", namespace, digest, log)
        sql = f"DELETE FROM blobs {where} AND NOT EXISTS (SELECT 1 FROM blob_uses {where})"
        tx.run(sql, namespace, digest, namespace, digest)
