"""The sessions table: creating, finding and listing. Nothing here reads a log."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from turnkeep.model.errors import InvalidInput
from turnkeep.model.info import SessionInfo
from turnkeep.model.limits import checked_id
from turnkeep.model.turn import TurnStatus, shown_status
from turnkeep.storage import changes, details, records, statuses
from turnkeep.storage.codec import Codec, Damaged, from_column, to_column
from turnkeep.storage.database import Holders, Row, Source, Transaction, placeholders
from turnkeep.storage.encryption import cells
from turnkeep.storage.encryption.cells import HIDDEN
from turnkeep.storage.identity import SAME_TENANT
from turnkeep.storage.log import streams
from turnkeep.storage.log.reading import MAX_NUMBER
from turnkeep.storage.maintenance import lineage

ID_LENGTH = 24
WORKFLOW_KIND = "workflow"
_EPOCH = datetime.fromtimestamp(0, UTC)


class State(msgspec.Struct, array_like=True):
    """Where a session's log and lease stand."""

    log: int
    uid: bytes  # whose the number `log` is, and the server's epoch when this was read: see `identity`
    epoch: int
    base: int
    head: int
    sealed: int
    context_start: int
    last_jump: int
    revision: int
    token: int
    holder: str
    expires_in_us: int
    listed: int
    untitled: int
    kind: str
    archived_at: int
    deleted_at: int
    streaming: int
    pending_inputs: int = 0
    status: TurnStatus | Literal[""] = ""
    stopping: int = 0
    closed_by: int = 0


class NewSession(msgspec.Struct, kw_only=True):
    """The columns a session starts with. Times are microseconds; 0 is now."""

    id: str
    kind: str = "chat"
    title: str = ""
    title_source: str = ""
    directory: str = ""
    parent_id: str = ""
    forked_from: str = ""
    listed: int = 0
    created_at: int = 0
    updated_at: int = 0
    repository: str = ""
    source: str = ""


STATE_COLUMNS = (
    "log, (SELECT uid FROM logs WHERE logs.log = sessions.log), epoch(),"
    " base, head, sealed, context_start, last_jump, revision, token, holder,"
    " expires_at - now_us(), listed, CASE WHEN title_source = '' THEN 1 ELSE 0 END, kind,"
    f" archived_at, deleted_at, {streams.ARE_THERE}, pending_inputs, status, stopping, closed_by"
)
_STATE = f"SELECT {STATE_COLUMNS} FROM sessions"
# `updated_at` orders the lists, so it must rise even after the clock steps back. While it lies in the future,
# `appended_at` has the true time.
ABOVE_OTHERS = (
    "(SELECT max(top.updated_at) + 1 FROM sessions AS top WHERE top.namespace = sessions.namespace)"
)
LAST_WRITTEN = (
    "CASE WHEN appended_at > updated_at OR (appended_at > 0 AND updated_at > now_us())"
    " THEN appended_at ELSE updated_at END AS last_written"
)
_TOUCH = f"listed = 1, appended_at = now_us(), updated_at = greatest(now_us(), {ABOVE_OTHERS})"
# No damage leaves this many entries missing at the end of a log. A flipped bit in `head` does.
MOST_MISSING = 2**14
_INFO = (
    "SELECT log, has_details, id, title, title_source, directory, kind, parent_id, forked_from, source,"
    f" channel, workspace, trace, created_at, updated_at, {LAST_WRITTEN}, pinned, archived_at,"
    " deleted_at, status, pending_inputs, token, holder, expires_at - now_us() FROM sessions"
)


def find(source: Source, namespace: str, id: str) -> State | None:
    sql = f"{_STATE} WHERE namespace = ? AND id = ? AND {SAME_TENANT}"
    return state_from(source, source.query(sql, namespace, to_column(id), namespace))


def state_of(source: Source, log: int) -> State | None:
    return state_from(source, source.query(f"{_STATE} WHERE log = ?", log))


def state_from(source: Source, rows: list[Row]) -> State | None:
    try:
        state = msgspec.convert(rows[0], State) if rows else None
    except msgspec.ValidationError as error:
        raise Damaged(f"a session's row: {error}") from error
    if state and not _is_possible(source, state):
        raise Damaged("a session's row is out of range")
    return state


def _is_possible(source: Source, state: State) -> bool:
    head = state.head
    return (
        0 < state.log <= MAX_NUMBER // 2
        and 0 <= state.base <= head < MAX_NUMBER
        and 0 <= state.sealed <= head
        and 0 <= state.last_jump <= head
        and 0 <= state.context_start <= head + 1
        and state.token >= 0
        and (
            head - state.sealed < MOST_MISSING or head - lineage.last_entry(source, state.log) < MOST_MISSING
        )
    )


class Inheritance(NamedTuple):
    """The entries 1 to `base` of another log, which a fork begins with."""

    log: int | None = None
    base: int = 0
    context_start: int = 1
    last_jump: int = 0


def insert(tx: Transaction, codec: Codec, new: NewSession, inherited: Inheritance | None = None) -> int:
    """Add a session and its log, and return the log's id. Fails with `Conflict` if the id is taken."""
    parent_log, base, context_start, last_jump = inherited or Inheritance()
    sql = "INSERT INTO logs (uid, namespace, parent, base) VALUES (?, ?, ?, ?) RETURNING log, now_us()"
    [(log, now)] = tx.query(sql, os.urandom(16), codec.namespace, parent_log, base)
    codec.claim(tx, log)
    given = msgspec.structs.asdict(new) | {"title": codec.filtered(new.title)}
    values = {name: cells.stored(codec, log, name, value) for name, value in given.items()}
    values["created_at"], values["updated_at"] = new.created_at or now, new.updated_at or now
    values.update(log=log, namespace=codec.namespace, base=base, head=base, sealed=base)
    values.update(context_start=context_start, last_jump=last_jump, status="" if base else "idle")
    columns, marks = ", ".join(values), placeholders(list(values))
    tx.require(f"INSERT INTO sessions ({columns}) VALUES ({marks}) ON CONFLICT DO NOTHING", *values.values())
    to_be_indexed(tx, log)
    if new.updated_at:  # it may sort too low for `changes.version` to notice
        changes.announce(tx, codec.namespace)
    elif new.listed:
        touch(tx, log)
    return int(log)


def to_be_indexed(tx: Transaction, log: int, after: int = MAX_NUMBER) -> None:
    """Have the next search look at the entries after this one, or at those written from now on."""
    sql = "INSERT INTO unindexed SELECT namespace, log, CASE WHEN head < ? THEN head ELSE ? END, 0"
    tx.run(f"{sql} FROM sessions WHERE log = ? ON CONFLICT DO NOTHING", after, after, log)


def lock(tx: Transaction, log: int) -> None:
    """Take turns with the session's writer. Fails with `Conflict` if the session has been deleted."""
    tx.require("SELECT 1 FROM sessions WHERE log = ? AND deleted_at = 0 FOR UPDATE", log)


def update(
    tx: Transaction,
    codec: Codec,
    log: int,
    *,
    title: str | None = None,
    title_source: str = "user",
    archived: bool | None = None,
    summary: str | None = None,
    folders: Sequence[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    **columns: str | int,
) -> None:
    """Change metadata. None leaves a value as it is, and only the user's title replaces the user's."""
    if title is not None:
        guard = "" if title_source == "user" else " AND title_source <> 'user'"
        sql = f"UPDATE sessions SET title = ?, title_source = ? WHERE log = ?{guard}"
        tx.run(sql, codec.title(codec.filtered(title), log), title_source if title else "", log)
    if archived:
        tx.run("UPDATE sessions SET archived_at = now_us() WHERE log = ? AND archived_at = 0", log)
    elif archived is not None:
        columns["archived_at"] = 0
    if summary or folders or metadata:
        columns["has_details"] = 1
    if columns:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        values = [cells.stored(codec, log, name, value) for name, value in columns.items()]
        tx.run(f"UPDATE sessions SET {assignments} WHERE log = ?", *values, log)
    details.write(tx, codec, log, summary, folders, metadata)
    changes.announce(tx, codec.namespace)


def name_after_prompt(tx: Transaction, codec: Codec, log: int, title: str) -> None:
    sql = "UPDATE sessions SET title = ?, title_source = 'prompt' WHERE log = ? AND title_source = ''"
    tx.run(sql, codec.title(title, log), log)


def inherit(tx: Transaction, codec: Codec, source: int, log: int, *kinds: str) -> None:
    """Give a new fork the labels, folders and metadata of its source, and its records of these kinds."""
    columns = "source, channel, workspace, trace, repository, has_details"
    sql = f"UPDATE sessions SET ({columns}) = (SELECT {columns} FROM sessions WHERE log = ?) WHERE log = ?"
    tx.run(sql, source, log)
    records.copy(tx, codec, source, log, records.FOLDER, records.METADATA, *kinds)


def count_inputs(tx: Transaction, log: int, change: int) -> None:
    """A waiting input is content: the session is listed, so that a restart can find it."""
    tx.run(f"UPDATE sessions SET pending_inputs = pending_inputs + ?, {_TOUCH} WHERE log = ?", change, log)


def touch(tx: Transaction, log: int) -> None:
    """List the session, at the top."""
    tx.run(f"UPDATE sessions SET {_TOUCH} WHERE log = ?", log)


def note_activity(tx: Transaction, log: int) -> None:
    """For a write with no message, lest a prune take the session for idle. To the minute, to spare pages."""
    tx.run(
        "UPDATE sessions SET updated_at = now_us() WHERE log = ? AND updated_at < now_us() - 60000000", log
    )


def stored_namespace(name: str) -> str:
    return to_column(checked_id(name, "a namespace", allow_empty=True))


def new_id() -> str:
    return os.urandom(ID_LENGTH // 2).hex()


def pin_log(tx: Transaction, log: int) -> None:
    """Lock a log's row, so that a fork and a prune of it take turns. Its writer is not held up."""
    tx.require("SELECT 1 FROM logs WHERE log = ? FOR UPDATE", log)


def info_of(source: Source, codec: Codec, log: int) -> SessionInfo | None:
    rows = source.query(f"{_INFO} WHERE log = ?", log)
    return _infos(source, codec, rows)[0] if rows else None


def ids_starting_with(source: Source, namespace: str, prefix: str, limit: int) -> list[str]:
    sql = "SELECT id FROM sessions WHERE namespace = ? AND id BETWEEN ? AND ? ORDER BY id LIMIT ?"
    prefix = to_column(prefix)
    return [from_column(id) for (id,) in source.query(sql, namespace, prefix, prefix + "\U0010ffff", limit)]


def namespaces(source: Source) -> list[str]:
    """Those with a session, a setting, a prompt or kept usage. It hops through the indexes."""
    found: set[str] = set()
    for table, where in (
        ("sessions", "TRUE"),
        ("erased_usage", "TRUE"),
        ("records", f"log = 0 AND kind <> '{records.CHANGES}'"),
    ):
        rows = source.query(
            f"WITH RECURSIVE hops(hop) AS (SELECT min(namespace) FROM {table} WHERE {where} UNION ALL"
            f" SELECT (SELECT min(namespace) FROM {table} WHERE {where} AND namespace > hop) FROM hops"
            " WHERE hop IS NOT NULL) SELECT hop FROM hops WHERE hop IS NOT NULL"
        )
        found.update(name for (name,) in rows)
    return sorted(found)


def page(
    source: Source,
    codec: Codec,
    /,
    *,
    limit: int | None,
    after: str | None = None,
    subagents: bool = False,
    archived: bool | None = False,
    deleted: bool | None = False,
    folder: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    status: Sequence[TurnStatus] = (),
    **equal_to: str | int | None,
) -> list[SessionInfo]:
    """Sessions with content, newest first. `equal_to` filters on columns; None matches everything."""
    codec.unlock(source)
    clauses: list[str] = ["namespace = ?", "listed = 1"]
    params: list[Any] = [codec.namespace]
    for column, value in equal_to.items():
        if value is not None:
            clauses.append(f"{column} = ?")
            params.append(cells.stored(codec, 0, column, value))
    if equal_to.get("kind") is None:
        clauses.append(f"kind <> '{WORKFLOW_KIND}'")  # a run has no conversation to resume
    for clause, values in details.conditions(codec, folder, metadata):
        clauses.append(clause)
        params += values
    time = "updated_at"
    for relative in filter(equal_to.get, ("parent_id", "forked_from")):
        clauses.append(f"{relative} <> '' AND {SAME_TENANT}")  # lets the partial index serve
        params.append(codec.namespace)
        time = "updated_at + 0"  # or SQLite walks all sessions by time instead, to spare a sort
    if status:
        clauses.append(statuses.condition(*status))
        time = time if "idle" in status else "updated_at + 0"
    if not subagents and not equal_to.get("parent_id"):
        clauses.append("parent_id = ''")
    for column, wanted in (("archived_at", archived), ("deleted_at", deleted)):
        if wanted is not None:
            clauses.append(f"{column} {'>' if wanted else '='} 0")
    found: list[SessionInfo] = []
    wanted_rows = min(limit or MAX_NUMBER, MAX_NUMBER)
    while True:  # only a look at its lease tells which of two statuses a session has
        later = [] if after is None else [f"({time}, log) < (?, ?)"]
        sql = f"{_INFO} WHERE {' AND '.join(clauses + later)} ORDER BY {time} DESC, log DESC LIMIT ?"
        rows = source.query(sql, *params, *([] if after is None else _parse_cursor(after)), wanted_rows)
        infos = _infos(source, codec, rows)
        found += [info for info in infos if not status or info.status in status]
        if len(rows) < wanted_rows or len(found) >= (limit or MAX_NUMBER):
            return found[: limit or None]
        after, wanted_rows = infos[-1].cursor, min(wanted_rows * 4, MAX_NUMBER)


def _parse_cursor(cursor: str) -> list[int]:
    fields = cursor.split(":") if isinstance(cursor, str) else []
    if len(fields) != 2 or not all(
        field.removeprefix("-").isdecimal() and len(field) < 19 for field in fields
    ):
        raise InvalidInput(f"{cursor!r:.60} is no cursor; give the last session of a page, or its `cursor`")
    return [int(field) for field in fields]


def time_of(microseconds: int) -> datetime:
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except (OverflowError, TypeError, ValueError) as error:
        raise Damaged("a time is out of range") from error


def _infos(source: Source, codec: Codec, rows: list[Row]) -> list[SessionInfo]:
    if rows:
        codec.unlock(source, max(row[0] for row in rows))
    found = details.read(source, codec, [row[0] for row in rows if row[1]])
    return [
        _info(codec, row[:-5], {**found.get(row[0], {}), "status": _status(source, codec, row)})
        for row in rows
    ]


def _status(source: Source, codec: Codec, row: Row) -> TurnStatus:
    """Inside a transaction, leases are not looked at."""
    stored, inputs, token, holder, expires_in_us = row[-5:]
    if stored not in get_args(TurnStatus):
        state = state_of(source, row[0])
        stored = statuses.worked_out(source, codec, state) if state else "idle"
    holders: Holders | None = getattr(source, "holders", None)
    may_be_held = token and (stored == "unfinished" or inputs)
    is_held = may_be_held and holders and holders.is_alive(token, holder, expires_in_us <= 0)
    return shown_status(stored, is_held=bool(is_held), has_inputs=bool(inputs))


def revealed(codec: Codec, log: int, column: str, cell: str) -> str:
    try:
        return cells.text(codec, log, column, cell)
    except Damaged as error:  # one altered title must not take the whole list with it
        import logging

        logging.getLogger("turnkeep").warning("a session's %s is left out: %s", column, error)
        return ""


def _info(codec: Codec, row: Row, more: dict[str, Any]) -> SessionInfo:
    log, _, *texts, created_at, sorted_at, updated_at, pinned, archived_at, deleted_at = row
    id, title, title_source, directory, kind, parent, forked_from, *labels = map(from_column, texts)
    source, *labels = labels
    if codec.encrypts:
        hidden = zip(HIDDEN, (title, directory, *labels), strict=True)
        title, directory, *labels = (revealed(codec, log, column, cell) for column, cell in hidden)
    channel, workspace, trace = labels
    return SessionInfo(
        id=id,
        title=title or None,
        title_source=title_source or None,
        directory=directory or None,
        kind=kind,
        created_at=time_of(created_at),
        updated_at=time_of(updated_at),
        parent=parent or None,
        forked_from=forked_from or None,
        pinned=bool(pinned),
        archived=bool(archived_at),
        deleted=bool(deleted_at),
        cursor=f"{sorted_at}:{log}",
        channel=channel or None,
        workspace=workspace or None,
        trace=trace or None,
        source=source or None,
        **more,
    )
