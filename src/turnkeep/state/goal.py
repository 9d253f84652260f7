"""What a session is working towards, and what it may spend on that."""

from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from turnkeep.engine import access, budget
from turnkeep.engine.budget import GOAL_NOTE, StoredGoal
from turnkeep.engine.view import View, noted
from turnkeep.model.entries import now_ms
from turnkeep.model.errors import InvalidInput, InvalidState
from turnkeep.model.prices import dollars
from turnkeep.state import checks
from turnkeep.storage import catalog


class Goal(Struct, frozen=True, kw_only=True):
    """Times are seconds in requests and tools. An active goal past its budget is "budget_limited".

    Costs are dollars. After a request with no known price `cost_used` is None, which is past any cost budget.
    """

    id: str
    objective: str
    status: Literal["active", "paused", "budget_limited", "complete"]
    token_budget: int | None
    tokens_used: int
    time_budget: float | None
    time_used: float
    cost_budget: Decimal | None = None
    cost_used: Decimal | None = Decimal(0)


class SessionGoal:
    """`session.goal`. Until it is paused or complete, it is charged for every request and tool call."""

    def __init__(self, view: View) -> None:
        self._view = view

    def get(self) -> Goal | None:
        stored = self._stored()
        return None if stored is None else self._shown(stored)

    def set(
        self,
        objective: str,
        *,
        token_budget: int | None = None,
        time_budget: float | None = None,
        cost_budget: Decimal | float | str | None = None,
    ) -> Goal:
        """Replace the goal with a new one, which has spent nothing."""
        if not checks.of_type(objective, str, "an objective").strip():
            raise InvalidInput("the objective is blank; say what is to be reached, or use clear()")
        goal = StoredGoal(catalog.new_id(), objective, **_budgets(token_budget, time_budget, cost_budget))
        self._save(goal)
        return self._shown(goal)

    def set_budget(
        self,
        *,
        token_budget: int | None = None,
        time_budget: float | None = None,
        cost_budget: Decimal | float | str | None = None,
    ) -> Goal:
        """Replace all the budgets. None is no limit."""
        return self._change(None, **_budgets(token_budget, time_budget, cost_budget))

    def pause(self) -> Goal:
        return self._change(None, status="paused")

    def resume(self) -> Goal:
        return self._change(None, status="active")

    def complete(self, id: str | None = None) -> Goal:
        """With `id`, only if that is still the goal: a slow verifier cannot complete its successor."""
        return self._change(id, status="complete")

    def clear(self) -> None:
        self._save(None)

    def _change(self, id: str | None, **changes: Any) -> Goal:
        with access.leased(self._view).lock:
            old = self._stored()
            if old is None:
                raise InvalidState(f"session {self._view.id!r} has no goal; set one first", code="no_goal")
            if id not in (None, old.id):
                raise InvalidState(f"goal {id!r:.60} has been replaced; read it again", code="goal_replaced")
            if (new := replace(old, **changes)) != old:
                if old.status == "complete":
                    raise InvalidState("the goal is complete; set a new one", code="goal_complete")
                self._save(new)
            return self._shown(new)

    def _stored(self) -> StoredGoal | None:
        return access.current_note(self._view, GOAL_NOTE, StoredGoal)

    def _save(self, goal: StoredGoal | None) -> None:
        access.leased(self._view).commit("goal", [noted(GOAL_NOTE, goal, now_ms())])

    def _shown(self, goal: StoredGoal) -> Goal:
        tokens, seconds, cost = budget.spent(self._view, goal.id)
        limits = ((tokens, goal.token_budget), (seconds, goal.time_budget))
        exhausted = any(limit is not None and used >= limit for used, limit in limits)
        exhausted |= goal.cost_budget is not None and (cost is None or cost >= goal.cost_budget)
        return Goal(
            id=goal.id,
            objective=goal.objective,
            status="budget_limited" if goal.status == "active" and exhausted else goal.status,
            token_budget=goal.token_budget,
            tokens_used=tokens,
            time_budget=goal.time_budget,
            time_used=seconds,
            cost_budget=goal.cost_budget,
            cost_used=cost,
        )


def _budgets(tokens: int | None, seconds: float | None, cost: Decimal | float | str | None) -> dict[str, Any]:
    return {
        "token_budget": None if tokens is None else checks.count(tokens, "token_budget"),
        "time_budget": None if seconds is None else checks.seconds(seconds, "time_budget"),
        "cost_budget": None if cost is None else dollars(cost, "cost_budget"),
    }
