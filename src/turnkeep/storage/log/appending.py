"""The one way to add to a log, and the packing of its settled rows into compressed segments."""

from collections.abc import Iterator

from msgspec.structs import replace

from turnkeep.history.transcript import title_from
from turnkeep.storage import catalog, identity, leases, statuses
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import Codec, Damaged
from turnkeep.storage.database import Database, Transaction
from turnkeep.storage.log.batch import Batch, is_full
from turnkeep.storage.log.reading import MAX_NUMBER, Log, position
from turnkeep.storage.log.rewriting import StoredRow, put_row

# Below this, packing at the end of a session would save less than it costs.
WORTH_SEALING_BYTES = 1024
# Its indexes are half of the pages that an append would write, so a session already on top stays put.
_MOVE_TO_TOP = (
    f"UPDATE sessions SET updated_at = greatest(appended_at, {catalog.ABOVE_OTHERS}) WHERE log = ?"
    " AND (updated_at < appended_at - 1000000 OR EXISTS (SELECT 1 FROM sessions AS other"
    " WHERE other.namespace = sessions.namespace AND other.updated_at >= sessions.updated_at"
    " AND other.log <> sessions.log))"
)


def append(tx: Transaction, codec: Codec, state: State, batch: Batch, *, live: bool) -> State:
    """Add the entries and move the columns that describe the log. Returns where it stands then.

    Fails with `Conflict` if the log was taken or changed since `state`. What is said `live` also lists
    the session, at the top, and gives it a title; an import or a fork brings its own title and times.
    """
    batch.pack()
    new = replace(state, head=batch.head, last_jump=batch.last_jump or state.last_jump)
    if batch.is_packed and not live:
        new.sealed = batch.head
    if live and batch.has_message:
        new.listed = 1
    status = batch.status_after(None if state.stopping or not state.status else state.status)
    new.status, new.stopping = status or state.status, 0
    columns: dict[str, int | str] = {"head": new.head, "status_head": new.head}
    for name in ("last_jump", "sealed", "listed", "status", "stopping"):
        if (value := getattr(new, name)) != getattr(state, name):  # naming one rewrites its index
            columns[name] = value
    touch = live and (batch.has_message or batch.moves_context or new.status != state.status)
    leases.advance(tx, state, columns, touch=touch)
    if touch:
        tx.run(_MOVE_TO_TOP, state.log)
    if not (live and state.token):  # taking the lease has done it
        catalog.to_be_indexed(tx, state.log, state.head)
    batch.insert(tx, codec, state.log)
    if live and state.untitled and batch.first_prompt and (title := title_from(batch.first_prompt)):
        catalog.name_after_prompt(tx, codec, state.log, title)
        new.untitled = 0
    if batch.moves_context:
        new.context_start = Log(tx, codec, state.log, state.base).context_start(new.head)
        tx.run("UPDATE sessions SET context_start = ? WHERE log = ?", new.context_start, state.log)
    if status is None:
        new.status = statuses.last_round(tx, codec, new).status
        if new.status != state.status:
            tx.run("UPDATE sessions SET status = ? WHERE log = ?", new.status, state.log)
    return new


def seal(tx: Transaction, codec: Codec, log: int, sealed: int) -> int:
    """Pack the rows after entry `sealed` into segments; return the last entry that is in a full one.

    The rows are read back rather than taken from memory, so that nothing redacted can return. A short
    last segment is packed again with what follows it. A damaged row is left just as it is.
    """
    rows = tx.query_payloads(
        "SELECT position, size, data FROM entries WHERE position > ? AND position <= ? ORDER BY position",
        *(position(log, sealed), position(log, MAX_NUMBER)),
    )
    stretches: list[tuple[int, list[bytes]]] = []
    for at, size, data in rows:
        try:
            row = StoredRow(log, at & MAX_NUMBER, size, data)
            first, payloads = row.first, row.payloads(codec)
        except Damaged:
            continue
        if stretches and stretches[-1][0] + len(stretches[-1][1]) == first:
            stretches[-1][1].extend(payloads)
        else:
            stretches.append((first, payloads))
    for first, payloads in stretches:
        ends = position(log, first), position(log, first + len(payloads) - 1)
        tx.run("DELETE FROM entries WHERE position BETWEEN ? AND ?", *ends)
        for start, segment in _segments(first, payloads):
            put_row(tx, codec, log, start, segment)
            sealed = start - 1 + (len(segment) if is_full(len(segment), sum(map(len, segment))) else 0)
    tx.run("UPDATE sessions SET sealed = ? WHERE log = ?", sealed, log)
    return sealed


def seal_if_idle(db: Database, codec: Codec, state: State) -> None:
    """`seal` with no lease. Fails with `Conflict` if the log was taken or changed since `state`."""

    def work(tx: Transaction) -> None:
        identity.require_log(tx, state.log, state.uid, state.epoch)
        sql = "SELECT 1 FROM sessions WHERE log = ? AND head = ? AND sealed = ? AND token = 0 FOR UPDATE"
        tx.require(sql, state.log, state.head, state.sealed)
        seal(tx, codec, state.log, state.sealed)

    db.write("seal", work, durable=False)


def _segments(first: int, payloads: list[bytes]) -> Iterator[tuple[int, list[bytes]]]:
    start = size = 0
    for end, payload in enumerate(payloads, 1):
        size += len(payload)
        if is_full(end - start, size) or end == len(payloads):
            yield first + start, payloads[start:end]
            start, size = end, 0
