"""Wiping rewrites the whole store, so beside other tenants it is done only when a namespace is owed it."""

from turnkeep.engine.view import Scope
from turnkeep.storage.database import Transaction
from turnkeep.storage.maintenance import retention
from turnkeep.storage.records import NAMESPACE_ITSELF, Records


def _debts(scope: Scope) -> Records[None]:
    return Records(scope.codec, NAMESPACE_ITSELF, "wipe_owed", type(None))


def owe(scope: Scope, tx: Transaction) -> None:
    """Text is being destroyed, whose bytes the next redaction must wipe, even if it finds nothing."""
    _debts(scope).count(tx, "")


def settle(scope: Scope) -> None:
    db, debts = scope.db, _debts(scope)
    owed = debts.ranks(db)
    if not owed and retention.has_neighbours(db, scope.namespace):
        return db.upkeep.wipe_if_easy()
    db.upkeep.wipe()
    if owed:
        db.write("redact", lambda tx: debts.delete(tx) if debts.ranks(tx) == owed else None, durable=False)
    return None
