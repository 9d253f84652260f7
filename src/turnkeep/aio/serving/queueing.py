"""How an input gets into a worker's queue, and from there into the conversation. All of it is synchronous."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from turnkeep.engine.access import ControlView
from turnkeep.engine.content import Content, neutral_copy, prompt_from
from turnkeep.model.errors import (
    InvalidInput,
    InvalidState,
    LimitExceeded,
    SessionBusy,
    SessionNotFound,
)
from turnkeep.model.limits import checked_id
from turnkeep.sessions.session import Session
from turnkeep.sessions.store import Store
from turnkeep.state import details
from turnkeep.state.inputs import Delivery, Input, Inputs
from turnkeep.storage import catalog, dispatch
from turnkeep.storage.database import Conflict, Transaction

IfBusy = Literal["queue", "steer", "interrupt", "reject"]

_DELIVERY: dict[str, Delivery] = {"queue": "queue", "steer": "steer", "interrupt": "now", "reject": "queue"}
_PRECEDENCE = {"now": 0, "steer": 1, "queue": 2}


def submit(
    store: Store,
    worker: str,
    id: str,
    content: Content,
    key: str | None,
    if_busy: IfBusy,
    max_queued: int,
    metadata: Mapping[str, Any] | None,
) -> Input:
    if not isinstance(if_busy, str) or if_busy not in _DELIVERY:
        raise InvalidInput(f"if_busy is 'queue', 'steer', 'interrupt' or 'reject', not {if_busy!r:.40}")
    key = catalog.new_id() if key is None else key
    prompt = neutral_copy(0, prompt_from(content, key))  # before a session is made for it
    labels = {} if metadata is None else details.checked({"metadata": metadata}, details.Details)["metadata"]

    def hand_over(log: int, tx: Transaction) -> None:
        under_way, queued = dispatch.workload(tx, log)
        if if_busy == "reject" and (under_way or queued):
            raise SessionBusy(f"session {id!r} is in the middle of a turn; wait for its end, or stop it")
        if queued >= max_queued:
            raise LimitExceeded(
                f"session {id!r} has {queued} inputs waiting, which is the limit; wait for an answer",
                code="queue_full",
            )
        details.add_metadata(tx, store._scope.codec, log, labels)
        dispatch.assign(tx, log, worker, afresh=if_busy == "interrupt" or not (under_way or queued))
        if if_busy == "interrupt":
            # The stop is left to the lease's holder. From here it might hit the very turn that this begins.
            dispatch.set_urgent(tx, log, True)

    while True:
        try:
            view = _control_view(store, id, create_with=labels)
            return Inputs(view)._admit(key, prompt, _DELIVERY[if_busy], partial(hand_over, view.state.log))
        except SessionNotFound as error:
            # Unless it is in the trash: it was pruned just now, or the server crashed before it was synced.
            if error.code != SessionNotFound.code:
                raise


def adopt(store: Store, worker: str, id: str) -> None:
    view = _control_view(store, id)
    view.write("adopt", lambda tx: dispatch.assign(tx, view.state.log, worker, afresh=True))


def _control_view(store: Store, id: str, *, create_with: Mapping[str, Any] | None = None) -> ControlView:
    scope = store._scope
    try:
        state = store._leasing.find(id)
    except SessionNotFound:
        if create_with is None:
            raise
        new = catalog.NewSession(id=checked_id(id, "a session id"))

        def create(tx: Transaction) -> None:
            details.add_metadata(tx, scope.codec, catalog.insert(tx, scope.codec, new), create_with)

        with suppress(Conflict):  # another request made it meanwhile
            # Not synced: the input's own commit follows, and takes this one to the disk.
            scope.db.write("create", create, durable=False)
        state = store._leasing.find(id)
    if state.archived_at and not state.deleted_at:
        raise InvalidState(f"session {id!r} is archived; restore it first", code="session_archived")
    return ControlView(scope, id, state)


def begin_next_turn(store: Store, session: Session, urgent: bool) -> bool:
    """Promote the input that is due, if one is, and say whether that happened."""
    pending = session.inputs.pending() if urgent or session._writer.state.pending_inputs else []
    first = min(pending, key=lambda input: _PRECEDENCE[input.delivery], default=None)
    if first and first.delivery == "now":
        store.control(session.id).stop()
    elif session.status in ("running", "waiting"):
        first = None
    promoted = first is not None and _promote(session, first)
    if urgent:
        log = session._writer.state.log
        session._writer.write(
            "dispatch", lambda tx: dispatch.set_urgent(tx, log, session.inputs._has_pending(tx, "now"))
        )
    return promoted


def steer(session: Session) -> bool:
    """Between two steps of a turn, take in the inputs that were sent to steer it. Whether there were any."""
    if not session._writer.state.pending_inputs or session.status != "running":
        return False
    if any(call.status != "unknown" for call in session.open_calls):
        return False
    return sum(_promote(session, input) for input in session.inputs.pending("steer")) > 0


def _promote(session: Session, input: Input) -> bool:
    try:
        session.inputs.promote(input.id)
    except InvalidState as error:
        if error.code != "input_settled":  # it was taken back meanwhile
            raise
        return False
    except InvalidInput as error:
        session.inputs.fail(input.id, str(error))
        return False
    return True
