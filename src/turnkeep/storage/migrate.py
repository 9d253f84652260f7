"""Append-only SQL migrations, recorded in a checksummed ledger.

A release's format version is the number of migrations it knows. Each file's header names the lowest
versions that can still read and write a store once it is applied.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

import msgspec

from turnkeep.model.errors import StorageError, TurnkeepError
from turnkeep.storage import faults
from turnkeep.storage.database import Database, Source, Transaction, with_faults
from turnkeep.storage.failures import EmptyDatabase, failure, from_os_error

Phase = Literal["checking", "waiting_for_lock", "migrating", "committing", "ready", "failed"]
LEDGER = "turnkeep_migrations"
_STATUS_SECONDS = 2
CREATE_LEDGER = (
    f"CREATE TABLE IF NOT EXISTS {LEDGER} (version INTEGER PRIMARY KEY, name TEXT NOT NULL,"
    " checksum TEXT NOT NULL, min_reader INTEGER NOT NULL, min_writer INTEGER NOT NULL,"
    " applied_at BIGINT NOT NULL)"
)


class Progress(msgspec.Struct, frozen=True):
    """A step of opening a store. `completed` of `total` pending migrations have run."""

    phase: Phase
    completed: int = 0
    total: int = 0
    migration: str | None = None
    error: str | None = None


class Migration(NamedTuple):
    name: str
    sql: str
    checksum: str
    min_reader: int
    min_writer: int

    @classmethod
    def parse(cls, name: str, text: str) -> "Migration":
        header = dict(re.findall(r"^-- (min-reader|min-writer): (\d+)$", text, re.MULTILINE))
        # Comments and layout stay out of the checksum, so that they can be improved.
        sql = re.sub(r"--.*", "", text).strip()
        checksum = hashlib.sha256(" ".join(sql.split()).encode()).hexdigest()
        return cls(name, sql, checksum, int(header["min-reader"]), int(header["min-writer"]))


@cache
def known_migrations(dialect: str) -> tuple[Migration, ...]:
    folder = os.path.join(os.path.dirname(__file__), "migrations", dialect)
    migrations = []
    for name in sorted(os.listdir(folder)):
        if name.endswith(".sql"):
            with open(os.path.join(folder, name), encoding="utf-8") as file:
                migrations.append(Migration.parse(name.removesuffix(".sql"), file.read()))
    return tuple(migrations)


def pending_migrations(db: Database, source: Source) -> tuple[Migration, ...]:
    """Check the ledger against this release, and return what is still to be applied."""
    known = known_migrations(db.dialect)
    tables = db.tables(source)
    if LEDGER not in tables:
        if tables:
            raise failure("foreign_database", db.label, "this database belongs to another program")
        return known
    applied = source.query(f"SELECT name, checksum, min_reader, min_writer FROM {LEDGER} ORDER BY version")
    for (name, checksum, _, _), migration in zip(applied, known, strict=False):
        if (name, checksum) != (migration.name, migration.checksum):
            raise failure("checksum_mismatch", db.label, f"migration {migration.name} is not the one applied")
    for _, _, min_reader, min_writer in applied[len(known) :]:
        if min_reader > len(known):
            raise failure("schema_too_new", db.label, "a newer turnkeep has changed this store's format")
        if min_writer > len(known) and not db.settings.read_only:
            cause = "a newer turnkeep has changed this store, which this one can only open read-only"
            raise failure("schema_too_new", db.label, cause)
    return known[len(applied) :]


def is_from_a_later_release(db: Database) -> bool:
    return bool(db.query(f"SELECT count(*) FROM {LEDGER}")[0][0] > len(known_migrations(db.dialect)))


def bring_up_to_date(db: Database, report: Callable[[Progress], None]) -> None:
    """Apply all pending migrations or none. An up-to-date store is only read."""
    pending = pending_migrations(db, db)
    if pending and db.settings.read_only:
        if pending == known_migrations(db.dialect):
            raise EmptyDatabase(db.label)
        raise failure("needs_migration", db.label, "this store is from an earlier release")
    db.prepare()
    if not pending:
        return

    def apply(tx: Transaction) -> None:
        # Another process may have migrated while this one waited for the lock.
        pending = pending_migrations(db, tx)
        if not pending:
            return
        version = len(known_migrations(db.dialect)) - len(pending)
        tx.run(CREATE_LEDGER)
        for done, (name, sql, *ledger_facts) in enumerate(pending):
            report(Progress("migrating", done, len(pending), name))
            tx.run(sql)
            tx.query(
                f"INSERT INTO {LEDGER} VALUES (?, ?, ?, ?, ?, now_us()) RETURNING version",
                *(version + done + 1, name, *ledger_facts),
            )
        report(Progress("committing", len(pending), len(pending)))

    try:
        faults.check("db.migrate.begin", db.label)
        db.migrate(with_faults(apply, "db.migrate", db.label), lambda: report(Progress("waiting_for_lock")))
    except OSError as error:
        raise from_os_error(error, db.label) from error
    if pending[0].name == "0002_serving":
        _begin_on_statuses(db)


def _begin_on_statuses(db: Database) -> None:
    """Briefly, after the migration's lock. The rest, and any that fail, are done when first asked for."""
    from turnkeep.storage import catalog, statuses
    from turnkeep.storage.codec import Codec

    deadline = time.monotonic() + _STATUS_SECONDS
    with suppress(StorageError):
        for namespace in catalog.namespaces(db):
            statuses.fill_in(db, Codec(namespace), deadline)  # format 1 has no encryption


def open_checked(connect: Callable[[], Database], progress: Callable[[Progress], None] | None) -> Database:
    """Connect and migrate, ending with exactly one report of "ready" or "failed"."""
    report = progress or (lambda _: None)
    report(Progress("checking"))
    db = None
    try:
        db = connect()
        bring_up_to_date(db, report)
        report(Progress("ready"))
    except BaseException as error:
        if db is not None:
            db.close()
        if isinstance(error, TurnkeepError):
            report(Progress("failed", error=error.code))
        raise
    return db
