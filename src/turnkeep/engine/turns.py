"""Stopping a turn, giving it up and taking it up again."""

from contextlib import suppress

from turnkeep.engine.view import STOP_REQUEST, View, noted
from turnkeep.engine.writer import Writer
from turnkeep.engine.writing.fence import Bystander
from turnkeep.model.entries import Note, now_ms
from turnkeep.model.errors import InvalidInput, SessionNotFound
from turnkeep.model.limits import checked_id
from turnkeep.model.turn import TURN_NOTE, Ending
from turnkeep.storage import changes, leases, statuses
from turnkeep.storage.database import Conflict, Transaction

_REASON_LENGTH = 10_000


def stop(view: View, by: str | None) -> bool:
    """Whether there was a turn to stop. The request stands in the row until a writer has logged it."""
    ending = Ending("stopped", None, checked_name(by), now_ms())

    def ask(tx: Transaction) -> None:
        statuses.ask_to_stop(tx, view.state.log, view.state.head)
        view.records(STOP_REQUEST, Ending).put(tx, "", ending)
        changes.announce(tx, view.scope.namespace)

    with view.lock:
        while True:
            view.refresh()
            check_not_deleted(view)
            if (status := view.logged_status()) not in ("unfinished", "waiting"):
                return False
            with suppress(Conflict):
                view.db.write("stop", ask)
                break
        view.refresh()
        # A writer that is at work logs it at its next step. Otherwise nobody would, for a long time.
        if not view.state.streaming and (status == "waiting" or not leases.is_held(view.db, view.state)):
            with suppress(Conflict):
                Writer(view.scope, view.id, view.state, Bystander()).heed_stop()
        return True


def fail(writer: Writer, reason: str) -> bool:
    if not isinstance(reason, str):
        raise InvalidInput(f"the reason for a failure is text, not a {type(reason).__name__}")
    with writer.lock:
        writer.look()
        writer.check_idle()
        if writer.logged_status() not in ("unfinished", "waiting"):
            return False
        now = now_ms()
        writer.commit("fail", [noted(TURN_NOTE, Ending("failed", reason[:_REASON_LENGTH], None, now), now)])
        return True


def retry(writer: Writer) -> bool:
    with writer.lock:
        writer.look()
        writer.check_idle()
        if writer.logged_status() not in ("stopped", "failed"):
            return False
        writer.commit("retry", [Note(TURN_NOTE, None, now_ms())])
        return True


def ended() -> Note:
    """Makes the turn idle, though it ends in a tool's result."""
    return noted(TURN_NOTE, Ending("idle", time_ms=now_ms()), now_ms())


def checked_name(by: str | None) -> str | None:
    return None if by is None else checked_id(by, "`by`, who decided,")


def check_not_deleted(view: View) -> None:
    if view.state.deleted_at:
        raise SessionNotFound(
            f"session {view.id!r} has been deleted; restore it first", code="session_deleted"
        )
