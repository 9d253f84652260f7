"""Tells cheaply whether a namespace's list of sessions has changed, at no cost to an append."""

import hashlib

from turnkeep.storage.database import Source, Transaction
from turnkeep.storage.records import NAMESPACE_ITSELF, Records

_COUNTER = "changes"
# Several counters, so that writers to different sessions seldom wait for the same row.
_STRIPES = 16
# Commits can land out of the order of their times, so the newest time alone would miss some.
_NEWEST = 64


def announce(tx: Transaction, namespace: str, log: int) -> None:
    """Call this for each change to a list that does not move a session to its top."""
    Records(namespace, NAMESPACE_ITSELF, _COUNTER, object).count(tx, str(log % _STRIPES))


def version(source: Source, namespace: str) -> str:
    rows = source.query(
        "SELECT 0, coalesce(sum(rank), 0) FROM records WHERE log = ? AND namespace = ? AND kind = ?"
        " UNION ALL SELECT * FROM (SELECT log, updated_at FROM sessions WHERE namespace = ? AND listed = 1"
        " ORDER BY updated_at DESC, log DESC LIMIT ?) AS newest",
        *(NAMESPACE_ITSELF, namespace, _COUNTER, namespace, _NEWEST),
    )
    seen = sorted((log, int(number)) for log, number in rows)
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:16]
