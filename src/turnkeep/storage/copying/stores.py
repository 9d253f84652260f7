"""Copies every log of a store, then what belongs to its namespaces, and checks that all has arrived."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct, field

from turnkeep.model.errors import TurnkeepError
from turnkeep.storage.codec import Codec, Damaged, from_column, to_column
from turnkeep.storage.copying import history
from turnkeep.storage.copying.logs import ORIGINALS, LogCopier, Original, Outcome, Refused
from turnkeep.storage.copying.rows import Digest, Rows, columns_in, digest_of, mismatch, transfer
from turnkeep.storage.database import Conflict, Database, Source, Transaction, placeholders
from turnkeep.storage.encryption import opening
from turnkeep.storage.encryption.keys import is_about_the_key
from turnkeep.storage.failures import failure
from turnkeep.storage.migrate import is_from_a_later_release
from turnkeep.storage.records import NAMESPACE_ITSELF

OnProgress = Callable[[int, int], None]

_LOGS_A_PAGE = 500
# Counters, locks and dates, which mean something only in their own database.
_LOCAL_KINDS = ("changes", "prompt_lock", "retention", history.RECEIVED)


class Skipped(NamedTuple):
    namespace: str
    name: str
    reason: str


class CopyReport(Struct):
    sessions: Counter[Outcome] = field(default_factory=Counter)
    refused: list[Skipped] = []  # sessions that stay as they were in the target
    merged: list[Skipped] = []  # kinds of namespace records for which the target's values won


def copy_store(
    source: Database,
    target: Database,
    namespace: str | None = None,
    progress: OnProgress | None = None,
    codecs: tuple[Codec, Codec] | None = None,
) -> CopyReport:
    """Copy `source` as it is at this instant: one namespace, or all. Nothing is written to it.

    `codecs` are the source's and the target's. Without them, an encrypted store goes unopened into a new one.
    """
    for db in (source, target):
        if is_from_a_later_release(db):
            raise failure("schema_too_new", db.label, "this store may hold things that a copy would miss")
    return source.snapshot(
        lambda view: _Copy(view, target, namespace, codecs).run(progress or (lambda *_: None))
    )


class _Copy:
    def __init__(
        self, source: Source, target: Database, namespace: str | None, codecs: tuple[Codec, Codec] | None
    ) -> None:
        self._verbatim = codecs is None and opening.is_encrypted(source)
        self._codecs = codecs or (Codec(""), Codec(""))
        self._source, self._target = source, target
        self._origin, self._columns = history.identity(source), columns_in(target)
        self._only = [] if namespace is None else [namespace]
        self._report = CopyReport()

    def _in_namespace(self, column: str = "namespace") -> str:
        return f"{column} = ?" if self._only else "true"

    def run(self, progress: OnProgress) -> CopyReport:
        [(total,)] = self._source.query(
            f"SELECT count(*) FROM logs WHERE {self._in_namespace()}", *self._only
        )
        self._prepare_keys()
        copier = LogCopier(
            self._source, self._origin, self._target, self._columns, self._codecs, self._verbatim
        )
        arrived = set()
        progress(0, total)
        for done, original in enumerate(self._originals(), 1):
            try:
                outcome = copier.copy(original)
            except (Refused, Conflict, Damaged) as refusal:
                reason = str(refusal) or "it was pruned in the target during the copy"
                name = "(a pruned session's history)" if original.id is None else from_column(original.id)
                self._report.refused.append(Skipped(from_column(original.namespace), name, reason))
            else:
                arrived.add(original.uid)
                if original.id is not None:
                    self._report.sessions[outcome] += 1
            progress(done, total)
        for namespace, kind in sorted(self._kinds()):
            if kind not in _LOCAL_KINDS:
                self._copy_records(namespace, kind)
        self._copy_erased_usage()
        # Each log was read back before its commit. This shows that the commits have held.
        if arrived - {uid for (uid,) in self._target.query("SELECT uid FROM logs")}:
            raise mismatch(self._target.label)
        return self._report

    def _prepare_keys(self) -> None:
        """A wrong key must show before anything is written."""
        sql = f"SELECT namespace, created_at, wrapped FROM data_keys WHERE {self._in_namespace()}"
        keys = self._source.query(sql, *self._only)

        def take_over(tx: Transaction) -> None:
            opening.mark_encrypted(tx)
            tx.run_many("INSERT INTO data_keys VALUES (?, ?, ?)", keys)

        if self._verbatim:
            self._target.write("copy", take_over)
        sql = f"SELECT DISTINCT namespace FROM logs WHERE {self._in_namespace()}"
        for name in {row[0] for row in (*keys, *self._source.query(sql, *self._only))}:
            self._codecs[0].of(name).unlock(self._source)
            self._codecs[1].of(name).unlock(self._target)

    def _kinds(self) -> Iterator[tuple[str, str]]:
        """The target's too: a kind that the source has emptied, as by revoking a rule, must not live on."""
        sql = f"SELECT DISTINCT namespace, kind FROM records WHERE log = ? AND {self._in_namespace()}"
        found = set()
        for store, codec in zip((self._source, self._target), self._codecs, strict=True):
            for namespace, kind in store.query(sql, NAMESPACE_ITSELF, *self._only):
                try:
                    codec.of(namespace).unlock(store)
                except TurnkeepError as error:
                    if store is self._source or not is_about_the_key(error):
                        raise
                else:  # otherwise it is another tenant's, with a key of its own
                    found.add((namespace, to_column(codec.of(namespace).name_from(kind))))
        yield from found

    def _copy_erased_usage(self) -> None:
        names = ", ".join(columns := self._columns["erased_usage"])
        select = (
            f"SELECT {names} FROM erased_usage WHERE {self._in_namespace()} AND (namespace, key) > (?, ?)"
        )
        insert = f"INSERT INTO erased_usage ({names}) VALUES ({placeholders(columns)}) ON CONFLICT DO NOTHING"
        after = ["", ""]
        while page := self._source.query(f"{select} ORDER BY namespace, key LIMIT 2000", *self._only, *after):
            self._target.write("copy", lambda tx: tx.run_many(insert, page))
            after = [page[-1][columns.index(name)] for name in ("namespace", "key")]

    def _originals(self) -> Iterator[Original]:
        sql = f"{ORIGINALS} WHERE l.log > ? AND {self._in_namespace('l.namespace')} ORDER BY l.log LIMIT ?"
        after = 0
        while page := self._source.query(sql, after, *self._only, _LOGS_A_PAGE):
            yield from (Original(*row) for row in page)
            after = page[-1][0]

    def _copy_records(self, namespace: str, kind: str) -> None:
        """One kind of a namespace's records, such as a project's settings."""
        old, new = (codec.of(namespace) for codec in self._codecs)
        rows = Rows("records", self._columns["records"], NAMESPACE_ITSELF, old, kind)
        copies = rows._replace(codec=new)
        wanted, nothing = digest_of(self._source, [rows]), Digest().value()
        key = hashlib.sha256(kind.encode()).hexdigest()  # a kind can hold a path, to be redacted later

        def work(tx: Transaction) -> bool:
            new.claim(tx)
            past = history.CopyHistory(self._source, tx, self._origin, (old, new), key)
            found = digest_of(tx, [copies])
            changed = past.changed(wanted, found)
            if changed == "source" or (changed == "both" and found == nothing):
                copies.delete(tx)
                copied = transfer(self._source, [rows], tx, [copies], self._target.label)
                if not self._verbatim:
                    past.note(tx, copied)
            elif changed == "both" and wanted != nothing:
                for page in rows.pages(self._source):
                    copies.insert(tx, page, "ON CONFLICT DO NOTHING")
                return True
            return False

        if self._target.write("copy", work):
            reason = "both stores have their own, so only the keys that the target lacked were added"
            self._report.merged.append(Skipped(from_column(namespace), from_column(kind), reason))
