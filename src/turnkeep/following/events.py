"""What a follower hears. Folding these gives what the transcript shows."""

from typing import Literal

from turnkeep.model.messages import Message, ToolCall
from turnkeep.model.turn import Ending, TurnStatus

EventType = Literal["message", "text", "reasoning", "call", "status", "reset"]


class FollowEvent:
    """One event of `Store.follow`. It has the fields of its `type`, and no others.

    - "message": `message` was stored. A reply replaces the partial text before it. With a prompt,
      `previous_ending` says how the turn before was stopped or failed, and is otherwise None.
    - "text", "reasoning": `text` is more of part `index` of the reply that will be `message_id`.
    - "call": the status of `call` changed.
    - "status": the turn's `status` changed; `reason` says why it failed.
    - "reset": forget all; the transcript follows.
    """

    __slots__ = (
        "at_rest",
        "call",
        "caught_up",
        "cursor",
        "index",
        "message",
        "message_id",
        "previous_ending",
        "reason",
        "status",
        "text",
        "type",
    )

    message: Message
    previous_ending: Ending | None
    text: str
    message_id: str
    index: int
    call: ToolCall
    status: TurnStatus
    reason: str | None

    def __init__(self, type: EventType, **fields: object) -> None:
        self.type: EventType = type
        self.cursor = ""  # give it as `after` to go on from here, in any process
        self.caught_up = False  # with this event, all that the store held at the last look has been told
        self.at_rest = False  # and nothing more will come until someone prompts, decides or retries
        for name, value in fields.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        shown = (
            repr(getattr(self, name)) for name in ("message", "text", "call", "status") if hasattr(self, name)
        )
        return f"<turnkeep.FollowEvent {' '.join([self.type, *shown]):.200}>"
