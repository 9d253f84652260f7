"""What a session's log holds.

Entries are numbered from 1. Each follows the one before it, except a `Jump`, which follows the entry it
names: that is all there is to branches. A fork shares its parent's entries up to a point and numbers on
from there. Field order and tags are part of the storage format.
"""

import time
from typing import Any, Literal

from msgspec import Struct

from turnkeep.model.messages import CallStatus, Decision, Message


class CallUpdate(Struct, tag=1, array_like=True, gc=False):
    """A tool call changed status. An empty `key` stands for every open call."""

    key: str
    status: CallStatus
    time_ms: int = 0
    decision: Decision | None = None


class Jump(Struct, tag=2, array_like=True, gc=False):
    """The conversation carries on from entry `to` (0: from nothing).

    "late" and "return" enclose a visit to another branch, to leave a tool result there. `earlier_rewind`
    numbers the rewind that redo undoes next, so the jumps form the redo stack.
    """

    to: int
    reason: Literal["rewind", "redo", "switch", "pop", "late", "return"] = "switch"
    time_ms: int = 0
    earlier_rewind: int = 0


class Boundary(Struct, tag=3, array_like=True, gc=False):
    """A compaction, or with no summary a clearing.

    The model's context becomes the summary, then the branch from entry `keep_from` on (0: from here).
    """

    summary: Message | None = None
    keep_from: int = 0
    time_ms: int = 0
    needs_reply: bool = False  # the summarised turn was still waiting for the model


class Sent(Struct, tag=4, array_like=True, gc=False):
    """A request went to a model, so the calls open at this point were answered for good."""

    time_ms: int = 0


class Eviction(Struct, tag=5, array_like=True, gc=False):
    """A part left the model's view, or came back. `path` indexes `parts`, then a tool result's content."""

    message_id: str
    path: tuple[int, ...]
    evicted: bool = True
    time_ms: int = 0


class Note(Struct, tag=6, array_like=True, gc=False):
    """State that travels with the branch, or a foreign record kept by an import. No model sees it.

    A note with a `name` can be found without reading the log.
    """

    name: str
    value: Any
    time_ms: int = 0


Entry = Message | CallUpdate | Jump | Boundary | Sent | Eviction | Note


# The name of the notes that hold file checkpoints.
CHECKPOINT = "turnkeep.checkpoint"


class Damage(Struct, frozen=True):
    """Entries `first` to `last` could not be read in full. Their bytes stay in the store."""

    first: int
    last: int
    reason: str


def message_id(number: int, nonce: str) -> str:
    """The number locates the entry; the nonce tells it from the same number in another session."""
    return f"{number}-{nonce}"


def number_of(id: str) -> int:
    """The entry number inside a message id or call key, or 0 if it has none."""
    head = id.partition("-")[0]
    return int(head) if head.isascii() and head.isdigit() and len(head) < 10 else 0


def now_ms() -> int:
    return time.time_ns() // 1_000_000
