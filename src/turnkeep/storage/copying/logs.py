"""Copies one log, with its session and its blobs."""

from typing import Literal, NamedTuple

from turnkeep.storage import catalog, changes, leases, search_index
from turnkeep.storage.codec import Codec, Damaged, from_column, split_row
from turnkeep.storage.copying.history import CopyHistory
from turnkeep.storage.copying.rows import LOG_TABLES, Columns, Rows, digest_of, mismatch, transfer
from turnkeep.storage.database import Database, Source, Transaction, placeholders
from turnkeep.storage.log import blobs, rewriting
from turnkeep.storage.log.reading import MAX_NUMBER, first_number, position
from turnkeep.storage.maintenance import lineage

Outcome = Literal["copied", "updated", "unchanged", "newer_in_target"]

ORIGINALS = (
    "SELECT l.log, l.uid, l.namespace, l.parent, p.uid, l.base, s.id, s.parent_id FROM logs l"
    " LEFT JOIN logs p ON p.log = l.parent LEFT JOIN sessions s ON s.log = l.log"
)


class Original(NamedTuple):
    """A log in the source. One that only forks keep alive has no session, and so no `id`."""

    log: int
    uid: bytes
    namespace: str
    parent: int | None
    parent_uid: bytes | None
    base: int
    id: str | None
    parent_id: str | None


class Refused(Exception):
    """Copying this log would destroy or misplace something in the target. The message says why."""


class LogCopier:
    """Give it logs in the order of their ids, which puts each before its forks."""

    def __init__(
        self,
        source: Source,
        origin: int,
        target: Database,
        columns: Columns,
        codecs: tuple[Codec, Codec],
        verbatim: bool,
    ) -> None:
        self._codecs, self._verbatim = codecs, verbatim
        self._old, self._new = codecs  # of the log in hand, in the source and in the target
        self._source, self._origin, self._target, self._columns = source, origin, target, columns
        self._logs: dict[bytes, int] = dict(target.query("SELECT uid, log FROM logs"))
        self._left_out: set[tuple[str, str | None]] = set()

    def copy(self, original: Original) -> Outcome:
        self._old, self._new = (codec.of(original.namespace) for codec in self._codecs)
        self._old.unlock(self._source, original.log)
        history = CopyHistory(
            self._source, self._target, self._origin, (self._old, self._new), original.uid.hex()
        )
        if (log := self._logs.get(original.uid)) is not None:
            return self._bring_up_to_date(original, log, history)
        try:
            self._logs[original.uid] = self._target.write("copy", lambda tx: self._add(tx, original, history))
        except Refused:
            self._left_out.add((original.namespace, original.id))
            raise
        return "copied"

    def _tables(self, codec: Codec, log: int) -> list[Rows]:
        return [Rows(table, self._columns[table], log, codec) for table in LOG_TABLES]

    def _add(self, tx: Transaction, original: Original, history: CopyHistory) -> int:
        self._check_id_is_free(tx, original)
        if original.parent_id and (original.namespace, original.parent_id) in self._left_out:
            raise Refused(f"its parent session {from_column(original.parent_id)!r} could not be copied")
        parent = None
        if original.parent is not None:
            parent = self._logs.get(original.parent_uid or b"")
            if not tx.query("SELECT 1 FROM logs WHERE log = ? FOR UPDATE", parent) or not self._agree(
                original.parent, tx, parent or 0, original.base
            ):
                raise Refused("the target lacks the history that it was forked from")
        names = self._columns["logs"]
        [[row]] = Rows("logs", names, original.log, self._old).pages(self._source)
        if self._verbatim:  # what is encrypted is bound to its log's number
            names, row = [*names, "log"], (*row, original.log)
        sql = f"INSERT INTO logs (parent, {', '.join(names)}) VALUES (?, {placeholders(names)}) RETURNING log"
        [(log,)] = tx.query(sql, parent, *row)
        self._new.claim(tx, log)
        self._fill(tx, original, log, history)
        return int(log)

    @staticmethod
    def _check_id_is_free(tx: Transaction, original: Original) -> None:
        if tx.query("SELECT 1 FROM sessions WHERE namespace = ? AND id = ?", original.namespace, original.id):
            raise Refused("the target has a different session with this id")

    def _bring_up_to_date(self, original: Original, log: int, history: CopyHistory) -> Outcome:
        if original.id is None and catalog.state_of(self._target, log):
            return "newer_in_target"  # a copy never deletes a session
        copies = self._tables(self._new, log)
        found = self._target.snapshot(lambda target: digest_of(target, copies))
        changed = history.changed(digest_of(self._source, self._tables(self._old, original.log)), found)
        if changed in ("neither", "target"):
            return "unchanged" if changed == "neither" else "newer_in_target"
        if changed == "both":
            raise Refused("it has changed in both stores")

        def replace(tx: Transaction) -> None:
            lineage.lock_session(self._target, tx, log)
            catalog.pin_log(tx, log)
            state = catalog.state_of(tx, log)
            if (state and leases.is_held(self._target, state)) or digest_of(tx, copies) != found:
                raise Refused("it is being written in the target")
            if not self._goes_on_from(original, tx, log, state):
                raise Refused("the target holds entries of it that the source does not")
            kept = rewriting.blobs_claimed(self._source, self._old, original.log)
            rewriting.release_blobs(tx, self._new, log, keep=kept)
            for rows in copies:
                rows.delete(tx)
            self._check_id_is_free(tx, original)
            self._fill(tx, original, log, history)

        self._target.write("copy", replace)
        return "updated"

    def _goes_on_from(
        self, original: Original, tx: Transaction, log: int, state: catalog.State | None
    ) -> bool:
        """A source that was restored from a backup has changed too, but backwards."""
        last = lineage.last_entry(tx, log)
        own = catalog.state_of(self._source, original.log)
        if own and state and own.revision != state.revision:  # a redaction has rewritten its entries
            return own.revision > state.revision and own.head >= last
        return not last or self._agree(original.log, tx, log, last)

    def _agree(self, source_log: int, tx: Transaction, log: int, number: int) -> bool:
        """Entries carry random ids and times, so logs that share one share all before it."""
        entry = _payload(self._source, self._old, source_log, number)
        return entry == _payload(tx, self._new, log, number)

    def _fill(self, tx: Transaction, original: Original, log: int, history: CopyHistory) -> None:
        namespace = original.namespace
        for digest in sorted(rewriting.blobs_claimed(self._source, self._old, original.log)):
            self._copy_blob(tx, namespace, digest)
        originals = self._tables(self._old, original.log)
        copied = transfer(self._source, originals, tx, self._tables(self._new, log), self._target.label)
        if not self._verbatim:
            history.note(tx, copied)
        search_index.start_over(self._target, tx, namespace, log)
        if original.id is not None:
            changes.announce(tx, namespace)

    def _copy_blob(self, tx: Transaction, namespace: str, digest: bytes) -> None:
        select = "SELECT data FROM blobs WHERE namespace = ? AND digest = ?"
        key = namespace, self._new.blob_name(digest)
        if tx.query(select.replace("data", "1"), *key):
            return
        found = self._source.query_payloads(select, namespace, self._old.blob_name(digest))
        rows = [(self._new.encrypt(self._old.decrypt(data, 0, digest), 0, digest),) for (data,) in found]
        tx.run_many("INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", [key + row for row in rows])
        # A writer in the target may just have stored the same content, compressed in its own way.
        if tx.query_payloads(select, *key) != rows and not blobs.fetch(tx, self._new, [digest]):
            raise mismatch(self._target.label)


def _payload(source: Source, codec: Codec, log: int, number: int) -> bytes | None:
    sql = "SELECT position, size, data FROM entries WHERE position BETWEEN ? AND ? ORDER BY position LIMIT 1"
    for at, size, data in source.query(sql, position(log, number), position(log, MAX_NUMBER)):
        try:
            first = first_number(at, size)
            data = codec.decrypt(data, log, at & MAX_NUMBER)
            return split_row(data, first)[number - first] if first <= number else None
        except Damaged:
            return bytes(data)  # damage is copied as it is, and must not keep a fork out
    return None
