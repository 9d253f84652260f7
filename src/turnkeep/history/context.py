"""What a session hands to a provider module to be rendered."""

from msgspec import Struct, field

from turnkeep.history.passes import Prefix
from turnkeep.model.messages import Message


class Context(Struct):
    """The model's context on the active branch: any summary first, and no display-only messages.

    Calls and results are linked by key, and each call's `status` is current. An unanswered call never
    started if its status is "pending", "waiting" or "skipped"; otherwise it may have taken effect.
    """

    messages: list[Message]
    # Message id to the paths of its evicted parts.
    evictions: dict[str, set[tuple[int, ...]]] = field(default_factory=dict)
    # The number of the last entry in the log.
    head: int = 0
    # Entry number and name of the acts that change a prefix, oldest first:
    # "compaction", "clear", "rewind", "redo", "switch", "pop", "eviction", "damage".
    acts: list[tuple[int, str]] = field(default_factory=list)
    # Grows whenever a redaction rewrites stored entries.
    revision: int = 0
    # The session's kind, such as "chat" or "scheduled".
    kind: str = "chat"
    # What earlier requests of this conversation left to build on. The messages must not change in place.
    prefix: Prefix | None = None
    # Whether it is a writer's, whose request will most likely need its checksums.
    may_be_sent: bool = False
