"""Where a session's turn stands."""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from turnkeep.model.messages import ToolCall

TurnStatus = Literal["idle", "running", "unfinished", "waiting", "stopped", "failed"]

# The name of the notes that end a turn. One with no value takes the turn up again.
TURN_NOTE = "turnkeep.turn"


class Ending(Struct, frozen=True, omit_defaults=True):
    """How a turn was ended from outside: by whom it was stopped, or why it failed, and when."""

    status: Literal["stopped", "failed", "idle"]  # idle: a framework took a tool's result for the answer
    reason: str | None = None
    by: str | None = None
    time_ms: int = 0

    @property
    def ended_at(self) -> datetime:
        return datetime.fromtimestamp(self.time_ms / 1000, UTC)


class WaitingCall(Struct, frozen=True):
    """A held call, and the session whose `control` decides it."""

    session_id: str
    call: ToolCall


def shown_status(stored: TurnStatus, *, is_held: bool, has_inputs: bool) -> TurnStatus:
    """What the log says, together with whether a live writer has the session."""
    if stored == "unfinished":
        return "running" if is_held else "unfinished"
    return "unfinished" if stored == "idle" and has_inputs and not is_held else stored
