"""Measures requests and tool calls. Each fact is written in the transaction that ends what it describes."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from turnkeep.engine import budget
from turnkeep.engine.view import View
from turnkeep.model.entries import Damage, number_of
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message, Origin, ToolCall
from turnkeep.model.usage import UsageFact, UsageStatus
from turnkeep.storage import catalog, usage
from turnkeep.storage.codec import Damaged
from turnkeep.storage.database import Transaction
from turnkeep.storage.log.reading import clip

Step = Callable[[Transaction], None]

# The key of the request in progress. Its row is what tells a resume that a killed request was made.
_IN_PROGRESS = ""


class Stopwatch:
    def __init__(self) -> None:
        self.started_at = datetime.now(UTC)
        self._start = time.perf_counter()

    def read(self) -> float:
        return time.perf_counter() - self._start


class Meter:
    """One for each writer. The steps that it returns go to `Writer.commit`."""

    def __init__(self) -> None:
        self._request: tuple[UsageFact, Stopwatch] | None = None
        self._first_token: float | None = None
        self._tools: dict[str, Stopwatch] = {}
        self._earlier_turn = self._last_turn = (0, 0, "")

    def request_begins(self, view: View, origin: Origin) -> Step:
        turn, watch = self.turn(view), Stopwatch()
        fact = UsageFact(
            key=_IN_PROGRESS,
            kind="request",
            name=origin.model,
            provider=origin.provider,
            status="running",
            started_at=watch.started_at,
            turn=turn,
        )
        self._request, self._first_token = (fact, watch), None
        return lambda tx: usage.put(tx, view.codec, view.state.log, [fact])

    def token_came(self) -> None:
        if self._first_token is None and self._request is not None:
            self._first_token = self._request[1].read()

    def request_ends(self, view: View, reply: Message, *, raised: bool) -> Step:
        assert self._request is not None
        fact, watch = self._request
        measured = replace(fact, duration=watch.read(), time_to_first_token=self._first_token)
        return _ended(view, measured, reply, "failed" if raised else "interrupted")

    def request_recovered(self, view: View, reply: Message | None) -> Step | None:
        """Close the request that a dead writer left, if it left one. Nobody knows how long it took."""
        for fact in usage.facts(view.db, usage.Selection(view.codec, view.state.log, _IN_PROGRESS)):
            return _ended(view, fact, reply or Message("assistant", [], interrupted=True), "interrupted")
        return None

    def tool_begins(self, key: str) -> None:
        self._tools[key] = Stopwatch()

    def forget_tool(self, key: str) -> None:
        self._tools.pop(key, None)

    def tools_end(self, view: View, calls: Iterable[ToolCall], status: UsageStatus) -> Step:
        facts = []
        for call in calls:
            # A result whose write fails is measured again; one that follows an interruption is not.
            watch = self._tools.pop(call.key, None) if status == "interrupted" else self._tools.get(call.key)
            facts.append(
                UsageFact(
                    key=call.key,
                    kind="tool",
                    name=call.name,
                    status=status,
                    started_at=watch.started_at if watch else datetime.now(UTC),
                    duration=watch.read() if watch else None,
                    turn=self.turn(view, number_of(call.key)),
                )
            )
        goal_id = goal_to_charge(view) if facts else None
        return lambda tx: record(tx, view, facts, goal_id)

    def turn(self, view: View, number: int | None = None) -> str:
        """The id of the last prompt before entry `number` (default: of all)."""
        end, state = number or view.state.head + 1, view.state
        if not view.is_loaded or end <= state.context_start:
            return _prompt_before(view, end)
        if self._last_turn[:2] == (end, state.last_jump):  # every call of a round asks the same
            return self._last_turn[2]
        for message in reversed(view.conversation().messages):
            if message.role == "user" and message.is_prompt and number_of(message.id) < end:
                self._last_turn = (end, state.last_jump, message.id)
                return message.id
        # A compaction has cut the turn in two. Its start is looked for once, however long the turn goes on.
        if self._earlier_turn[:2] != (state.context_start, state.last_jump):
            found = _prompt_before(view, state.context_start)
            self._earlier_turn = (state.context_start, state.last_jump, found)
        return self._earlier_turn[2]


def _prompt_before(view: View, end: int) -> str:
    spans = (clip([span], 1, end - 1) for span in view.log.branch_back(view.state.head))
    for run in (run for span in spans for run in view.log.walk(span, backwards=True)):
        for entry in reversed(run.entries):
            if isinstance(entry, Message) and entry.is_prompt:
                return entry.id
    return ""


def _ended(view: View, begun: UsageFact, reply: Message, if_cut_short: UsageStatus) -> Step:
    fact = replace(
        begun,
        name=(reply.origin and reply.origin.model) or begun.name,
        status=if_cut_short if reply.interrupted else "completed",
        tokens=usage.counted(reply.usage),
    )
    goal_id, spare_key = goal_to_charge(view), catalog.new_id()

    def step(tx: Transaction) -> None:
        usage.delete(tx, view.state.log, _IN_PROGRESS)
        # By now the reply has its id, unless nothing came and it is not stored.
        record(tx, view, [replace(fact, key=reply.id or spare_key)], goal_id)

    return step


def goal_to_charge(view: View) -> str | None:
    try:
        goal = view.note(budget.GOAL_NOTE, budget.StoredGoal)
    except Damaged as error:  # which must not cost the reply
        view.report([Damage(0, 0, f"the goal, which is not being charged: {error.reason}")])
        return None
    if goal is None or goal.status != "active":
        return None
    view.scope.prices.load()  # now, and not under the write lock
    return goal.id


def record(tx: Transaction, view: View, facts: list[UsageFact], goal_id: str | None) -> None:
    usage.put(tx, view.codec, view.state.log, facts)
    if goal_id is not None:
        tokens = sum(fact.tokens.total_tokens for fact in facts)
        budget.charge(tx, view, goal_id, tokens, sum(fact.duration or 0 for fact in facts))
        with suppress(
            InvalidInput
        ):  # bad prices in config.toml make the cost unknown, and must not lose the reply
            budget.charge_cost(tx, view, goal_id, [usage.priced(fact, view.scope.prices) for fact in facts])
