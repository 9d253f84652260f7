"""What a list shows of a session."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from turnkeep.model.turn import TurnStatus


class SessionInfo(Struct, frozen=True, kw_only=True):
    """A session's metadata. Give the last one of a page as `after` to get the next page."""

    id: str
    title: str | None
    title_source: str | None
    directory: str | None
    kind: str
    created_at: datetime
    updated_at: datetime
    parent: str | None
    forked_from: str | None
    pinned: bool
    archived: bool
    deleted: bool
    cursor: str
    summary: str | None = None
    channel: str | None = None
    workspace: str | None = None
    trace: str | None = None
    source: str | None = None  # the tool or framework that it came from, such as "codex"
    folders: list[str] = []
    metadata: dict[str, Any] = {}
    status: TurnStatus = "idle"
