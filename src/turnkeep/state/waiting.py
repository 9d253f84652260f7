"""The held calls of a namespace, found through the sessions' status."""

from turnkeep.engine.view import Scope, View
from turnkeep.model.turn import WaitingCall
from turnkeep.storage import catalog, statuses


def waiting_calls(scope: Scope) -> list[WaitingCall]:
    """A turn with other work to do, or one that failed, may hold a call too."""
    db, codec, found = scope.db, scope.codec, []
    statuses.fill_in(db, codec)
    holding = catalog.page(
        db, codec, limit=None, subagents=True, status=("waiting", "running", "unfinished", "failed")
    )
    for info in reversed(holding):
        if state := catalog.find(db, scope.namespace, info.id):
            calls = View(scope, info.id, state).last_round().open_calls.values()
            found += [WaitingCall(info.id, call) for call in calls if call.status == "waiting"]
    return found
