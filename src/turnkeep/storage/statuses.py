"""The column that keeps each session's status, and the working out of one that is missing."""

import time
from typing import Protocol

from msgspec import Struct

from turnkeep.history.conversation import Conversation
from turnkeep.history.turns import opens_round
from turnkeep.model.messages import Message
from turnkeep.model.turn import TurnStatus
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Database, Source, Transaction
from turnkeep.storage.log import streams
from turnkeep.storage.log.reading import Log, Run

# The condition of the index. SQLite uses that only for a query that repeats it word for word.
NOT_IDLE = "(status <> 'idle' OR pending_inputs > 0)"
# What the column may hold for a session that shows each status.
_STORED_AS: dict[str, tuple[str, ...]] = {
    "running": ("unfinished",),
    "unfinished": ("unfinished", "idle"),
}
_A_TRANSACTION = 200


class Tip(Protocol):
    """What it takes to find the end of a session's active branch."""

    log: int
    base: int
    head: int
    context_start: int
    last_jump: int
    streaming: int


class _Row(Struct):
    log: int
    base: int
    head: int
    context_start: int
    last_jump: int
    streaming: int


def last_round(source: Source, codec: Codec, tip: Tip) -> Conversation:
    """The end of the conversation, from far enough back to give its status and its open calls."""
    log = Log(source, codec, tip.log, tip.base)
    is_straight = tip.last_jump < tip.context_start
    spans = [(tip.context_start, tip.head)] if is_straight else log.branch(tip.head, tip.context_start)
    runs: list[Run] = []
    after_a_reply = False
    for run in log.walk(spans if tip.head >= tip.context_start else [], backwards=True):
        runs.append(run)
        messages = [one for one in run.entries if type(one) is Message and one.audience != "display"]
        roles = [message.role for message in messages]
        if "assistant" in roles and not after_a_reply:
            after_a_reply, roles = True, roles[: len(roles) - roles[::-1].index("assistant")]
        # A reply that came in fragments is whole once what precedes it is in sight.
        if any(map(opens_round, run.entries)) or (after_a_reply and set(roles) - {"assistant"}):
            break
    conversation = Conversation()
    for first, entries in reversed(runs):
        conversation.apply(first, entries)
    return conversation


def worked_out(source: Source, codec: Codec, tip: Tip) -> TurnStatus:
    return "unfinished" if tip.streaming else last_round(source, codec, tip).status


def condition(*wanted: str) -> str:
    """Narrows a query to the sessions that may show one of these statuses."""
    stored = sorted({"", *(one for status in wanted for one in _STORED_AS.get(status, (status,)))})
    among = f"status IN ({', '.join(repr(one) for one in stored)})"
    return among if "idle" in wanted else f"{among} AND {NOT_IDLE}"


def ask_to_stop(tx: Transaction, log: int, head: int) -> None:
    """Fails with `Conflict` if the log has moved, or the turn has been stopped already."""
    sql = "UPDATE sessions SET status = 'stopped', status_head = head, stopping = 1"
    tx.require(f"{sql} WHERE log = ? AND head = ? AND stopping = 0 AND deleted_at = 0", log, head)


def fill_in(db: Database, codec: Codec, deadline: float | None = None) -> None:
    """Store the statuses that an upgrade or an earlier release left out, newest first, in short writes."""
    sql = (
        f"SELECT log, base, head, context_start, last_jump, {streams.ARE_THERE} FROM sessions"
        f" WHERE status = '' AND namespace = ? AND {NOT_IDLE} AND log < ? ORDER BY log DESC LIMIT ?"
    )
    update = "UPDATE sessions SET status = ?, status_head = head WHERE log = ? AND head = ? AND status = ''"
    below = 2**31
    while not db.settings.read_only and (deadline is None or time.monotonic() < deadline):
        rows = db.query(sql, codec.namespace, below, _A_TRANSACTION)
        if not rows:
            return
        found = [(worked_out(db, codec, _Row(*row)), row[0], row[2]) for row in rows]
        db.write("status", lambda tx: tx.run_many(update, found), durable=False)  # noqa: B023
        below = rows[-1][0]
