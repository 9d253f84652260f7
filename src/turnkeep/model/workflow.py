"""What the journal of a workflow holds."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

RunStatus = Literal["running", "completed", "failed", "interrupted"]


class WorkflowStep(Struct, frozen=True, kw_only=True):
    """One recorded call. An "unknown" one started and never finished, so it may have taken effect."""

    key: str
    status: Literal["running", "unknown", "completed", "failed"]
    input: Any = None
    result: Any = None
    error: str | None = None


class WorkflowEvent(Struct, frozen=True, kw_only=True):
    type: str
    data: Any
    time: datetime


class WorkflowInfo(Struct, frozen=True, kw_only=True):
    """A run. `steps` are in the order they ended, and `actors` gives each actor's session id."""

    id: str
    status: RunStatus
    input: Any
    steps: list[WorkflowStep]
    events: list[WorkflowEvent]
    actors: dict[str, str]
