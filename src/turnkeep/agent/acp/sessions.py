"""What the agent and the proxy both answer from the store."""

import os
from contextlib import suppress

from turnkeep import InvalidInput, NotFound, SessionNotFound, Store, TurnkeepError
from turnkeep.agent.acp.content import Json

PAGE = 50
INVALID_PARAMS, INTERNAL_ERROR, AUTH_REQUIRED, NOT_FOUND = -32602, -32603, -32000, -32002


def checked_cwd(cwd: object) -> str:
    if not isinstance(cwd, str) or not os.path.isabs(cwd):
        raise InvalidInput(f"cwd must be an absolute path, not {cwd!r:.80}")
    return cwd


def page(store: Store, cwd: str | None, cursor: str | None, channel: str | None = None) -> Json:
    """The result of `session/list`."""
    found = store.sessions(None if cwd is None else checked_cwd(cwd), PAGE + 1, after=cursor, channel=channel)
    sessions = [
        {
            "sessionId": info.id,
            # As the client spells it, which may be through a link. An import may have no directory.
            "cwd": cwd or info.directory or os.getcwd(),
            "title": info.title,
            "updatedAt": info.updated_at.isoformat(),
        }
        for info in found[:PAGE]
    ]
    return {"sessions": sessions, **({"nextCursor": found[PAGE - 1].cursor} if len(found) > PAGE else {})}


def delete(store: Store, id: str) -> None:
    """Deleting twice is no error. `turnkeep restore` undoes it."""
    with suppress(SessionNotFound):
        store.delete(id)


def error_of(error: TurnkeepError) -> Json:
    code = INTERNAL_ERROR
    if isinstance(error, NotFound | InvalidInput):
        code = NOT_FOUND if isinstance(error, NotFound) else INVALID_PARAMS
    return {"code": code, "message": str(error), "data": {"code": error.code}}
