"""How a goal is stored. The goal follows the branch; what it has spent is never refunded."""

from typing import Literal

from msgspec import Struct

from turnkeep.engine.view import View
from turnkeep.storage.database import Transaction

GOAL_NOTE = "turnkeep.goal"
SPENT = "goal_spent"


class StoredGoal(Struct, frozen=True):
    id: str
    objective: str
    status: Literal["active", "paused", "complete"] = "active"
    token_budget: int | None = None
    time_budget: float | None = None


def charge(tx: Transaction, view: View, goal_id: str, tokens: int, seconds: float) -> None:
    counters = view.records(SPENT, object)
    if tokens:
        counters.count(tx, f"{goal_id}:tokens", tokens)
    if seconds:
        counters.count(tx, f"{goal_id}:microseconds", round(seconds * 1e6))


def spent(view: View, goal_id: str) -> tuple[int, float]:
    """Tokens and seconds."""
    counts = view.records(SPENT, object).ranks(view.db)
    return counts.get(f"{goal_id}:tokens", 0), counts.get(f"{goal_id}:microseconds", 0) / 1e6
