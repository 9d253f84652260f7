"""`session.usage` and `store.usage`."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal, TypedDict, Unpack

from turnkeep.engine import access, metering
from turnkeep.engine.view import Scope, View
from turnkeep.model.errors import InvalidInput
from turnkeep.model.limits import checked_id
from turnkeep.model.messages import Usage
from turnkeep.model.usage import Group as Group
from turnkeep.model.usage import UsageFact, UsageTotal
from turnkeep.state import checks
from turnkeep.storage import catalog, usage, usage_totals
from turnkeep.storage.database import Transaction


class Filters(TypedDict, total=False):
    """A time with no zone is local. `until` is the first moment that is left out."""

    since: datetime | None
    until: datetime | None
    workspace: str | None
    trace: str | None
    source: str | None


class UsageReport:
    """What has been spent, on every branch. `reply` and `run_tool` record it unasked."""

    def __init__(self, scope: Scope, log: int | None = None) -> None:
        self._db, self._all = scope.db, usage.Selection(scope.codec, log)
        self._prices = scope.prices

    def total(self, **filters: Unpack[Filters]) -> UsageTotal:
        return usage_totals.total(self._db, self._selected(filters), self._prices)

    def totals(
        self, by: Group, *, zone: tzinfo | None = None, **filters: Unpack[Filters]
    ) -> dict[str, UsageTotal]:
        """A total for each session, model and so on, oldest first. Days are ISO dates in `zone`, or local."""
        checks.one_of(by, usage_totals.GROUPS, "by")
        if zone is not None:
            checks.of_type(zone, tzinfo, "zone")  # type: ignore[type-abstract]
        return usage_totals.totals(self._db, self._selected(filters), self._prices, by, zone)

    def facts(
        self, kind: Literal["request", "tool"] | None = None, **filters: Unpack[Filters]
    ) -> list[UsageFact]:
        """Each request and tool call, oldest first."""
        if kind is not None:
            checks.one_of(kind, ("request", "tool"), "kind")
        return self._facts(self._selected(filters)._replace(kind=kind))

    def _facts(self, selection: usage.Selection) -> list[UsageFact]:
        return [usage.priced(fact, self._prices) for fact in usage.facts(self._db, selection)]

    def _selected(self, filters: Filters) -> usage.Selection:
        checks.only_known(filters, Filters.__annotations__, "a usage filter")
        for name, value in filters.items():
            if value is not None:
                checks.of_type(value, datetime if name in ("since", "until") else str, name)
        return self._all._replace(**filters)


class SessionUsage(UsageReport):
    def __init__(self, view: View) -> None:
        super().__init__(view.scope._replace(db=view.db), view.state.log)
        self._view = view

    def get(self, key: str) -> UsageFact | None:
        """The fact for a reply's message id or a call's key. In a fork, inherited ones have none."""
        selection = self._all._replace(key=checked_id(key, "a key"))
        return next(iter(self._facts(selection)), None)

    def record(
        self,
        tokens: Usage,
        *,
        model: str = "",
        provider: str = "",
        duration: float | None = None,
        failed: bool = False,
        key: str | None = None,
    ) -> None:
        """Count a request that did not go through `reply`, as for a title. A repeated `key` counts once."""
        if checks.of_type(tokens, Usage, "tokens") != usage.counted(tokens):
            raise InvalidInput(f"{tokens!r:.200} holds an impossible count; give whole numbers, 0 or more")
        writer = access.leased(self._view)
        with writer.lock:
            writer.sync()
            fact = UsageFact(
                key=catalog.new_id() if key is None else checked_id(key, "a key"),
                kind="request",
                name=checked_id(model, "a model", allow_empty=True),
                provider=checked_id(provider, "a provider", allow_empty=True),
                status="failed" if failed else "completed",
                tokens=tokens,
                duration=None if duration is None else checks.seconds(duration, "duration"),
                started_at=datetime.now(UTC) - timedelta(seconds=duration or 0),
                turn=writer.meter.turn(writer),
            )
            goal_id = metering.goal_to_charge(writer)

            def work(tx: Transaction) -> None:
                if key is None or not usage.facts(tx, self._all._replace(key=key)):
                    metering.record(tx, writer, [fact], goal_id)

            writer.write("usage", work)
