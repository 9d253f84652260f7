"""Stores what an import knows of a session beside its log and its row."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from turnkeep.engine import budget
from turnkeep.engine.view import Scope
from turnkeep.interchange.pipeline.details import Details, listed_form
from turnkeep.interchange.pipeline.draft import Draft, Spending
from turnkeep.model.entries import number_of
from turnkeep.model.messages import Origin, Usage
from turnkeep.state.grants import GRANT, Grant, store_grants
from turnkeep.state.preferences import PREFERENCE
from turnkeep.storage import bulk, catalog, usage
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import Codec, to_column
from turnkeep.storage.database import Conflict, Database, Row, Transaction
from turnkeep.storage.records import Records

_OUTCOMES = {False: "completed", True: "failed", None: "interrupted"}
_REQUESTS_A_TRANSACTION = 4000
_NO_ORIGIN = Origin()
_REQUESTS = "turnkeep.imported_requests"


def save(tx: Transaction, codec: Codec, log: int, details: Details, fresh: Collection[str]) -> None:
    """Write the state that a rewind leaves alone. `fresh` names the details that changed at the source."""
    labels: dict[str, Any] = {
        name: getattr(details, name) for name in ("summary", "channel", "pinned") if name in fresh
    }
    if "folders" in fresh and len(details.folders) > 1:
        labels["folders"] = list(map(listed_form, details.folders))
    if labels:
        catalog.update(tx, codec, log, **labels)
    for name in ("mode", "draft"):
        if name in fresh:
            Records(codec, log, PREFERENCE, object).put(tx, name, getattr(details, name))
    if "grants" in fresh:
        known = {(grant.kind, grant.target) for _, grant in Records(codec, log, GRANT, Grant).items(tx)}
        new = [(kind, target) for kind, target in details.grants if (kind, target) not in known]
        grants = [
            Grant(kind, target, target if kind == "write" else "", active=False) for kind, target in new
        ]
        store_grants(tx, codec, log, grants)
    if details.goal and "goal_tokens" in fresh:
        counters = Records(codec, log, budget.SPENT, object)
        key = f"{details.goal.id}:tokens"
        counters.count(tx, key, max(0, details.goal_tokens - counters.ranks(tx).get(key, 0)))


class Accounts:
    """Counts each request once, though a fork's or a resumed session's file repeats those of another."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._counted: set[bytes] | None = None

    def bill_for(self, state: State | None, draft: Draft, account: str) -> "Bill":
        """What to write for a session. A request that has gone from the source was still paid for."""
        spending, is_current = draft.spending.values(), not draft.is_older_copy
        scope = self._scope
        if self._counted is None:
            records = bulk.records_by_kind(scope.db, scope.codec, _REQUESTS, dict[bytes, str])
            self._counted = {request for requests in records for request in requests}
        before = (state and _requests(scope.codec, state.log).get(scope.db, account)) or {}
        own = [
            one
            for one in spending
            if one.request not in self._counted or (is_current and one.request in before)
        ]
        self._counted.update(one.request for one in own)
        gone = {request: key for request, key in before.items() if request not in draft.spending}
        fresh = [one for one in own if one.request not in before]
        rewritten = self._rewritten(state.log, fresh) if state and gone and fresh and is_current else ()
        after = {
            request: key for request, key in before.items() if request not in gone or key not in rewritten
        }
        after |= {one.request: one.key for one in own}
        superseded = set(before.values()) - set(after.values())
        rests = [one.key for one in own if one.is_rest and one.request in before]
        return Bill(own, draft.call_failed, superseded, rests, after, account)

    def _rewritten(self, log: int, fresh: list[Spending]) -> set[str]:
        """The keys of the facts that are the same requests as these, known earlier by other content."""
        times = {one.time_ms for one in fresh}
        untimed = {one.usage or Usage() for one in fresh if not one.is_timed}
        facts = usage.facts(self._scope.db, usage.Selection(self._scope.codec, log))
        return {
            fact.key if fact.kind == "request" else fact.key.rpartition("-")[0]
            for fact in facts
            if round(fact.started_at.timestamp() * 1000) in times or fact.tokens in untimed
        }


class Bill(Struct):
    spending: list[Spending]
    call_failed: dict[str, bool]
    superseded: set[str]
    rests: list[str]  # format 1 counted each as a request of its own
    requests: dict[bytes, str]  # to the key of its fact
    account: str

    def write_ahead(self, db: Database, state: State) -> None:
        """Write most of a long bill in transactions of its own, as far as its replies are stored."""
        with suppress(Conflict):  # the session was deleted, which its own write then reports
            while len(self.spending) > _REQUESTS_A_TRANSACTION:
                part = self.spending[:_REQUESTS_A_TRANSACTION]
                if any(number_of(one.key) > state.head for one in part):
                    break
                db.write(
                    "import", partial(_put_alone, state.log, *self._rows(state.log, part)), durable=False
                )
                del self.spending[:_REQUESTS_A_TRANSACTION]

    def write(self, tx: Transaction, codec: Codec, log: int) -> None:
        for key in self.superseded:
            bulk.delete_usage(tx, log, key)
        for key in self.rests:
            bulk.delete_usage(tx, log, key, with_calls=False)
        if self.spending or self.superseded:
            requests, calls = self._rows(log, self.spending)
            bulk.put_requests(tx, requests)
            bulk.put_tool_calls(tx, calls)
            _requests(codec, log).put(tx, self.account, self.requests)

    def _rows(self, log: int, spending: Sequence[Spending]) -> tuple[list[Row], list[Row]]:
        requests: list[Row] = []
        calls: list[Row] = []
        for one in spending:
            turn, start = one.turn, one.time_ms * 1000
            if one.usage:
                model, provider = _columns_of(one.origin or _NO_ORIGIN)
                status = "interrupted" if one.interrupted else "completed"
                *tokens, tier = astuple(one.usage)
                cost = None if one.cost is None else round(one.cost * 10**12)
                requests.append(
                    (log, one.key, model, provider, status, turn, start, *tokens, to_column(tier), cost)
                )
            for call in one.calls:
                status = _OUTCOMES[self.call_failed.get(call.key)]
                calls.append((log, call.key, to_column(call.name), status, turn, start))
        return requests, calls


@lru_cache(64)
def _columns_of(origin: Origin) -> tuple[str, str]:
    return to_column(origin.model), to_column(origin.provider)


def _put_alone(log: int, requests: list[Row], calls: list[Row], tx: Transaction) -> None:
    catalog.lock(tx, log)
    bulk.put_requests(tx, requests)
    bulk.put_tool_calls(tx, calls)


def _requests(codec: Codec, log: int) -> Records[dict[bytes, str]]:
    return Records(codec, log, _REQUESTS, dict[bytes, str])
