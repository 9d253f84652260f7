"""Tells cheaply whether a namespace's list of sessions has changed, at no cost to an append."""

import hashlib

from turnkeep.storage.codec import pack
from turnkeep.storage.database import Source, Transaction
from turnkeep.storage.records import CHANGES, NAMESPACE_ITSELF

# Commits can land out of the order of their times, so the newest time alone would miss some.
_NEWEST = 64


def announce(tx: Transaction, namespace: str) -> None:
    """Call this for each change to a list that does not move a session to its top."""
    # Each open transaction has a slot, and so a counter, to itself: none waits for another's row.
    tx.run(
        "INSERT INTO records (log, namespace, kind, key, rank, data) VALUES (?, ?, ?, own_slot(), 1, ?)"
        " ON CONFLICT (log, namespace, kind, key) DO UPDATE SET rank = records.rank + 1",
        *(NAMESPACE_ITSELF, namespace, CHANGES, pack(None)),
    )


def version(source: Source, namespace: str) -> str:
    rows = source.query(
        "SELECT 0, coalesce(sum(rank), 0) FROM records WHERE log = ? AND namespace = ? AND kind = ?"
        " UNION ALL SELECT * FROM (SELECT log, updated_at + appended_at FROM sessions"
        " WHERE namespace = ? AND listed = 1 ORDER BY updated_at DESC, log DESC LIMIT ?) AS newest",
        *(NAMESPACE_ITSELF, namespace, CHANGES, namespace, _NEWEST),
    )
    seen = sorted((log, int(number)) for log, number in rows)
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:16]
