"""`Store.salvage`: everything that can still be read, written into a new store. The old one is only read."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from msgspec.structs import replace

from turnkeep.model.entries import Entry, Jump, Note, message_id, now_ms
from turnkeep.model.errors import StorageError
from turnkeep.model.messages import Message, Text
from turnkeep.model.reports import Checkup, Problem
from turnkeep.storage import search_index
from turnkeep.storage.codec import (
    NOTICE,
    Codec,
    Damaged,
    Escaped,
    from_column,
    resolve,
    to_column,
    unframe,
)
from turnkeep.storage.database import Database, Settings, Transaction
from turnkeep.storage.encryption import cells
from turnkeep.storage.encryption.opening import mark_encrypted
from turnkeep.storage.log import blobs, streams
from turnkeep.storage.log.batch import Batch
from turnkeep.storage.log.reading import MAX_NUMBER
from turnkeep.storage.log.rewriting import StoredRow
from turnkeep.storage.maintenance import inspection, salvaging
from turnkeep.storage.maintenance.salvaging import Fields, Wreck
from turnkeep.storage.migrate import LEDGER
from turnkeep.storage.records import NAMESPACE_ITSELF, StoredRecord
from turnkeep.storage.target import Target, open_database
from turnkeep.upkeep.backup import new_file
from turnkeep.upkeep.doctor import Doctor

# A count further than this past the last sound entry is itself garbled.
_MOST_LOST = 100_000
_LATEST_TIME_US = 2**55


def salvage(db: Database, codec: Codec, path: Target) -> Checkup:
    """The new store's checkup. What was lost is among its problems, as warnings of the check "salvage"."""
    with new_file(path) as draft, closing(open_database(draft, Settings(durability="process"))) as new:
        losses = _Salvage(Wreck(db, new), new, codec := codec.on(new)).run()
        checkup = Doctor(new, codec, None).repair()
        if not checkup.sessions and any(loss.session_id is None for loss in losses):
            raise StorageError(
                f"{db.label}: no session can be read from it; restore a backup, or try the `.recover` command"
                " of the sqlite3 shell on a copy",
                code="corrupt",
            )
    return replace(checkup, problems=[*losses, *checkup.problems], repaired=[])


class _Salvage:
    def __init__(self, wreck: Wreck, new: Database, codec: Codec) -> None:
        self._wreck, self._new, self._codec = wreck, new, codec
        self._unlocked: set[str] = set()
        self._logs, self._sessions = wreck.by_log("logs"), wreck.by_log("sessions")
        self._shared: dict[int, int] = {}  # how many of a log's entries its forks need
        for fields in self._logs.values():
            self._shared[fields["parent"]] = max(self._shared.get(fields["parent"], 0), fields["base"])
        self._written: dict[int, Fields] = {}
        self._losses: list[Problem] = []
        self._id: str | None = None

    def run(self) -> list[Problem]:
        if self._codec.encrypts:
            self._keys()
        for log in sorted({*self._logs, *self._sessions, *self._wreck.logs_with_entries()}):
            self._new.write("salvage", partial(self._log, log))
        self._id = None
        kept = self._wreck.all_of("erased_usage")
        self._new.write("salvage", lambda tx: [salvaging.insert(tx, "erased_usage", fact) for fact in kept])
        self._new.write("salvage", partial(self._records, NAMESPACE_ITSELF, None))
        self._new.write("salvage", partial(search_index.start_all_over, self._new))
        for table in sorted(self._wreck.unreadable - {"sqlite_sequence", LEDGER}):
            self._lost(f"some of the table {table} could not be read")
        return self._losses

    def _keys(self) -> None:
        """Raises "wrong_key" rather than count as lost what it cannot open."""
        sound = []
        for fields in self._wreck.all_of("data_keys"):
            with suppress(Damaged):
                unframe(fields["wrapped"])
                sound.append(fields)

        def work(tx: Transaction) -> None:
            mark_encrypted(tx)
            for fields in sound:
                salvaging.insert(tx, "data_keys", fields)

        self._new.write("salvage", work)
        for fields in sound:
            self._codec.of(fields["namespace"]).unlock(self._new)
            self._unlocked.add(fields["namespace"])

    def _has_no_key(self, namespace: str) -> bool:
        return self._codec.encrypts and namespace not in self._unlocked

    def _lost(self, message: str) -> None:
        self._losses.append(Problem(check="salvage", message=message, session_id=self._id, is_error=False))

    def _log(self, log: int, tx: Transaction) -> None:
        session, row = self._sessions.get(log), self._logs.get(log)
        namespace = (session or row or {"namespace": ""})["namespace"]
        if self._has_no_key(namespace) and row:  # perhaps only that column is garbled
            namespace = row["namespace"]
        if self._has_no_key(namespace):
            self._id = None
            self._lost(f"log {log} is lost with the data key of namespace {namespace!r}")
            return
        found = dict(self._entries(log, self._codec.of(namespace), session["head"] if session else None))
        # With no session, it is either one that was pruned and that forks need, or one whose row is lost.
        is_pruned = log in self._shared and "sessions" not in self._wreck.unreadable
        if session is None and not found and log not in self._shared:
            return
        self._id = None if session is None and is_pruned else _sound((session or {}).get("id"), log)
        base, parent = self._origin(row, session, min(found, default=None))
        last = max([base, *found])
        for count in (session["head"] if session else 0, self._shared.get(log, 0)):
            last = max(last, count) if count <= last + _MOST_LOST else last
        fields = {"log": log, "uid": row["uid"] if row else os.urandom(16), "namespace": namespace}
        salvaging.insert(tx, "logs", fields | {"parent": parent, "base": base})
        self._written[log] = {"namespace": namespace, "base": base, "last": last, "parent": parent}
        Batch(base, self._with_gaps_filled(log, found, base + 1, last)).insert(
            tx, self._codec.of(namespace), log
        )
        if self._id is not None:
            self._session(
                tx, log, session, {"namespace": namespace, "base": base, "head": last, "sealed": base}
            )

    def _origin(
        self, row: Fields | None, session: Fields | None, first: int | None
    ) -> tuple[int, int | None]:
        """How many entries it inherits, and from which log. Without that log, it begins with a gap."""
        if first == 1 or not (said := row or session):
            return 0, None
        base = said["base"] if first is None else min(said["base"], first - 1)
        parent = row["parent"] if row else None
        if row is None and session:
            source = (session["namespace"], session["forked_from"])
            parent = next(
                (log for log, s in self._sessions.items() if (s["namespace"], s["id"]) == source), None
            )
        while (written := self._written.get(parent or 0)) and written["base"] >= base:
            parent = written["parent"]
        if written and base <= written["last"] and written["namespace"] == (session or said)["namespace"]:
            return base, parent
        return 0, None

    def _entries(self, log: int, codec: Codec, head: int | None) -> Iterator[tuple[int, Entry]]:
        for at, size, data in self._wreck.rows(log, head):
            with suppress(Damaged):
                row = StoredRow(log, at & MAX_NUMBER, size, data)
                for number, entry in enumerate(row.entries(codec), row.first):
                    if isinstance(entry, Escaped):
                        found: dict[bytes, bytes] = {}
                        for digest in entry.digests:
                            found |= blobs.fetch(self._wreck, codec, [digest])
                        if len(found) < len(set(entry.digests)):
                            self._id = _sound(self._sessions.get(log, {}).get("id"), log)
                            self._lost(f"a large part of entry {number} is lost")
                        entry = resolve(entry, found)
                    if not isinstance(entry, Damaged):
                        yield number, entry

    def _with_gaps_filled(self, log: int, found: dict[int, Entry], first: int, last: int) -> Iterator[Entry]:
        """Each entry keeps its number. A gap starts with a notice, and keeps its jumps."""
        jumps = {number: target for number, target, _ in inspection.derived(self._wreck, log).jumps}
        for number in range(first, last + 1):
            if number in found:
                yield found[number]
                continue
            if is_start := number == first or number - 1 in found:
                end = next((later - 1 for later in range(number, last + 1) if later in found), last)
                self._lost(f"entries {number} to {end} are lost")
            if isinstance(target := jumps.get(number), int) and 0 <= target < number:
                yield Jump(target)
            elif is_start:
                notice = Text("[Some of this conversation was lost to damage in the store.]")
                id = message_id(number, os.urandom(6).hex())
                yield Message("system", [notice], id, now_ms(), synthetic=True, audience="display")
            else:
                yield Note("", None)

    def _session(self, tx: Transaction, log: int, old: Fields | None, known: Fields) -> None:
        if old is None:
            self._lost("its title, folder and id are lost")
            blank = ("title", "title_source", "directory", "parent_id", "forked_from")
            old = dict.fromkeys(blank, "") | {"log": log, "kind": "chat", "created_at": 0, "updated_at": 0}
        fields: Fields = {
            name: _sound(value, log, "") if isinstance(value, str) else value for name, value in old.items()
        }
        fields |= self._readable(log, known["namespace"], fields)
        for name in ("created_at", "updated_at"):
            fields[name] = fields[name] if 0 < fields[name] < _LATEST_TIME_US else now_ms() * 1000
        # The doctor works these two out afterwards.
        fields |= known | {"id": self._id, "last_jump": 0, "context_start": 1}
        fields |= {
            "token": 0,
            "holder": "",
            "expires_at": 0,
            "status": "stopped" if fields.get("stopping") else "",
        }
        while not salvaging.insert(tx, "sessions", fields):
            fields["id"] += "+"
        draft, damaged = streams.load(self._wreck, codec := self._codec.of(known["namespace"]), log)
        if damaged:
            self._lost("some of its unfinished reply is lost")
        if draft.message().parts:
            streams.add(tx, codec, log, 0, draft.deltas())
        self._records(log, known["namespace"], tx)
        for fact in self._wreck.owned("usage", log):
            salvaging.insert(tx, "usage", fact | self._readable(log, known["namespace"], fact) | {"log": log})

    def _readable(self, log: int, namespace: str, fields: Fields) -> Fields:
        """Blanks for the columns that do not decrypt."""
        blanks = {}
        for column in filter(fields.get, cells.HIDDEN):
            try:
                cells.text(self._codec.of(namespace), log, column, fields[column])
            except Damaged:
                self._lost(f"its {column} is lost")
                blanks[column] = ""
        return blanks

    def _records(self, log: int, namespace: str | None, tx: Transaction) -> None:
        for record in self._wreck.owned("records", log):
            record |= {"log": log, "namespace": record["namespace"] if namespace is None else namespace}
            try:
                StoredRecord(*map(record.__getitem__, StoredRecord._fields)).value(
                    self._codec.of(record["namespace"]), object
                )
            except Damaged:
                self._lost(f"the record {record['key']!r} of kind {record['kind']!r} is lost")
            else:
                if record["kind"] != NOTICE:
                    salvaging.insert(tx, "records", record)


def _sound(text: str | None, log: int, blank: str | None = None) -> str:
    """The column's text if it can be read, or else a stand-in."""
    with suppress(Damaged):
        if text and to_column(from_column(text)) == text:
            return text
    return f"salvaged-{log}" if blank is None else blank
