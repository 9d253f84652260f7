"""What searching and maintaining a store give back."""

from datetime import datetime

from msgspec import Struct


class SearchHit(Struct, frozen=True, kw_only=True):
    """One message that matches a query.

    `highlights` holds the start and end of each match in `snippet`. `active` is false for a message that a
    rewind or a switch has left behind.
    """

    session_id: str
    message_id: str
    snippet: str
    highlights: list[tuple[int, int]]
    score: float
    role: str
    tool: str | None
    created_at: datetime
    active: bool
    title: str | None
    directory: str | None
