"""Stores what an import knows of a session beside its log and its row."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from turnkeep.interchange.details import Details
from turnkeep.interchange.draft import Spending
from turnkeep.model.messages import Origin
from turnkeep.sessions.state import budget
from turnkeep.sessions.state.grants import GRANT, Grant, store_grants
from turnkeep.sessions.state.preferences import PREFERENCE
from turnkeep.sessions.view import Scope
from turnkeep.storage import bulk, catalog, usage
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import to_column
from turnkeep.storage.database import Transaction
from turnkeep.storage.records import Records

_NO_ORIGIN = Origin()
_REQUESTS = "turnkeep.imported_requests"


def save(tx: Transaction, namespace: str, log: int, details: Details, fresh: Collection[str]) -> None:
    """Write the state that a rewind leaves alone. `fresh` names the details that changed at the source."""
    labels: dict[str, Any] = {
        name: getattr(details, name) for name in ("summary", "channel", "pinned") if name in fresh
    }
    if "folders" in fresh and len(details.folders) > 1:
        labels["folders"] = details.local_folders()
    if labels:
        catalog.update(tx, namespace, log, **labels)
    for name in ("mode", "draft"):
        if name in fresh:
            Records(namespace, log, PREFERENCE, object).put(tx, name, getattr(details, name))
    if "grants" in fresh:
        known = {(grant.kind, grant.target) for _, grant in Records(namespace, log, GRANT, Grant).items(tx)}
        new = [(kind, target) for kind, target in details.grants if (kind, target) not in known]
        grants = [
            Grant(kind, target, target if kind == "write" else "", active=False) for kind, target in new
        ]
        store_grants(tx, namespace, log, grants)
    if details.goal and "goal_tokens" in fresh:
        counters = Records(namespace, log, budget.SPENT, object)
        key = f"{details.goal.id}:tokens"
        counters.count(tx, key, max(0, details.goal_tokens - counters.ranks(tx).get(key, 0)))


class Accounts:
    """Counts each request once, though a fork's or a resumed session's file repeats those of another."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._counted: set[bytes] | None = None

    def bill_for(self, state: State | None, spending: Sequence[Spending], *, is_current: bool) -> "Bill":
        """What to write for a session. Unless its source `is_current`, nothing counted is taken back."""
        scope = self._scope
        if self._counted is None:
            records = bulk.records_by_kind(scope.db, scope.namespace, _REQUESTS, dict[bytes, str])
            self._counted = {request for requests in records for request in requests}
        before = (state and _requests(scope.namespace, state.log).get(scope.db)) or {}
        own = [
            one
            for one in spending
            if one.request not in self._counted or (is_current and one.request in before)
        ]
        self._counted.update(one.request for one in own)
        after = ({} if is_current else before) | {one.request: one.key for one in own}
        return Bill([_row(one) for one in own], set(before.values()) - set(after.values()), after)


class Bill(msgspec.Struct):
    facts: list[bulk.RequestRow]
    superseded: set[str]
    requests: dict[bytes, str]  # to the key of its fact

    def write(self, tx: Transaction, namespace: str, log: int) -> None:
        for key in self.superseded:
            usage.delete(tx, log, key)
        if self.facts or self.superseded:
            bulk.put_requests(tx, log, self.facts)
            _requests(namespace, log).put(tx, "", self.requests)


def _requests(namespace: str, log: int) -> Records[dict[bytes, str]]:
    return Records(namespace, log, _REQUESTS, dict[bytes, str])


def _row(spending: Spending) -> bulk.RequestRow:
    origin = spending.origin or _NO_ORIGIN
    status = "interrupted" if spending.interrupted else "completed"
    texts = spending.key, to_column(origin.model), to_column(origin.provider), status, spending.turn
    return texts, spending.time_ms * 1000, spending.usage
