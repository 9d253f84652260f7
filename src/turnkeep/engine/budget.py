"""How a goal is stored. The goal follows the branch; what it has spent is never refunded."""

from decimal import Decimal
from typing import Literal

from msgspec import Struct

from turnkeep.engine.view import View
from turnkeep.model.prices import PICO
from turnkeep.model.usage import UsageFact
from turnkeep.storage.database import Transaction

GOAL_NOTE = "turnkeep.goal"
SPENT = "goal_spent"


class StoredGoal(Struct, frozen=True):
    id: str
    objective: str
    status: Literal["active", "paused", "complete"] = "active"
    token_budget: int | None = None
    time_budget: float | None = None
    cost_budget: Decimal | None = None


def charge(tx: Transaction, view: View, goal_id: str, tokens: int, seconds: float) -> None:
    counters = view.records(SPENT, object)
    if tokens:
        counters.count(tx, f"{goal_id}:tokens", tokens)
    if seconds:
        counters.count(tx, f"{goal_id}:microseconds", round(seconds * 1e6))


def charge_cost(tx: Transaction, view: View, goal_id: str, facts: list[UsageFact]) -> None:
    """The tokens that had a price are counted too. Any others, even an earlier release's, make it unknown."""
    priced = [fact for fact in facts if fact.cost is not None]
    micro, pico = divmod(round(sum(fact.cost or 0 for fact in priced) * PICO), 10**6)
    tokens = sum(fact.tokens.total_tokens for fact in priced)
    for name, amount in (("microdollars", micro), ("picodollars", pico), ("priced_tokens", tokens)):
        if amount:
            view.records(SPENT, object).count(tx, f"{goal_id}:{name}", amount)


def spent(view: View, goal_id: str) -> tuple[int, float, Decimal | None]:
    """Tokens, seconds and dollars."""
    counts = view.records(SPENT, object).ranks(view.db)
    names = ("tokens", "microseconds", "priced_tokens", "microdollars", "picodollars")
    tokens, microseconds, priced, micro, pico = (counts.get(f"{goal_id}:{name}", 0) for name in names)
    return tokens, microseconds / 1e6, Decimal(micro * 10**6 + pico) / PICO if priced == tokens else None
