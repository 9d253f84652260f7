"""The provider-neutral message.

These structs are stored as arrays, so their field order and tags are part of the storage format:
add new fields at the end, with a default. Trailing defaults are not stored, so a default never changes.

`wire` on a part or message holds whatever the provider's own form had beyond the neutral fields
(unknown keys, key order, ids), so that it can go back to that provider unchanged. Only the module
of `Message.format` interprets it.
"""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct

from turnkeep.model.values import from_json

Role = Literal["user", "assistant", "system", "tool"]
Audience = Literal["all", "model", "display"]
Verdict = Literal["approved", "denied", "finished"]
CallStatus = Literal["pending", "waiting", "running", "unknown", "finished", "skipped"]


class Text(Struct, tag=0, array_like=True, omit_defaults=True, gc=False):
    """Plain text."""

    text: str
    wire: Any = None


class Reasoning(Struct, tag=1, array_like=True, omit_defaults=True, gc=False):
    """A model's thinking. `signature` is the provider's opaque proof; `Message.origin` says whose."""

    text: str
    signature: str | None = None
    redacted: bool = False
    wire: Any = None


class File(Struct, tag=2, array_like=True, omit_defaults=True, gc=False):
    """An image or other attachment, given as bytes or by URL.

    `encoding` is that of a text file which is not UTF-8. If it is not given, the store settles it.
    """

    media_type: str
    data: bytes | None = None
    name: str | None = None
    url: str | None = None
    wire: Any = None
    encoding: str | None = None


class Opaque(Struct, tag=3, array_like=True, omit_defaults=True, gc=False):
    """A block that only its own format understands. `text` stands in for it elsewhere, if given."""

    data: Any
    text: str = ""


class Decision(Struct, array_like=True, frozen=True, gc=False):
    """What was decided about a held call, by whom and when. "finished" is a result from outside."""

    verdict: Verdict
    by: str | None = None
    time_ms: int = 0

    @property
    def decided_at(self) -> datetime:
        return datetime.fromtimestamp(self.time_ms / 1000, UTC)


class ToolCall(Struct, tag=4, array_like=True, omit_defaults=True, gc=False):
    """A model's request to run a tool.

    `id` is the provider's and may repeat. `key` is unique and stable, also in forks: a handle for
    `Session.call` and an idempotency key for the tool. `complete` is false when `raw_arguments` is not a
    JSON object, as when a stream was cut; such a call is never offered for running. A `background` call
    stays open while the conversation goes on.
    """

    id: str
    name: str
    raw_arguments: str = "{}"
    complete: bool = True
    wire: Any = None
    key: str = ""
    status: CallStatus = "pending"
    was_skipped: bool = False  # before it finished: what a model was told of it then must not change
    background: bool = False
    decision: Decision | None = None

    @property
    def approved(self) -> bool:
        return self.decision is not None and self.decision.verdict == "approved"

    @property
    def denied(self) -> bool:
        return self.decision is not None and self.decision.verdict == "denied"

    @property
    def arguments(self) -> dict[str, Any]:
        """A fresh copy of the parsed arguments; empty if they were cut off."""
        return from_json(self.raw_arguments) if self.complete and self.raw_arguments.strip() else {}


class ToolResult(Struct, tag=5, array_like=True, omit_defaults=True, gc=False):
    """What a tool gave back.

    `call_key` is empty when no call matches. `late` marks a result that came after the model had been
    told there was none, and `interim` one that only says that the call is still running.
    """

    call_id: str
    content: str | list[Text | File | Opaque]
    is_error: bool = False
    is_json: bool = False
    wire: Any = None
    call_key: str = ""
    late: bool = False
    interim: bool = False

    @property
    def output(self) -> Any:
        """The text, parts or JSON value that the tool returned."""
        return from_json(self.text) if self.is_json else self.content

    @property
    def text(self) -> str:
        """The output as text, without its media."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, Text))


Part = Text | Reasoning | File | Opaque | ToolCall | ToolResult


class Origin(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """Where a reply came from. `scope` names the account; `fingerprint` digests the request before it."""

    provider: str = ""
    model: str = ""
    scope: str = ""
    fingerprint: bytes = b""


class Usage(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """Tokens of one request. For every provider, input includes cached and output includes reasoning.

    `cache_write_1h_tokens` is the share of the writes that is kept for an hour. `service_tier` is empty for
    the ordinary one.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_1h_tokens: int = 0
    service_tier: str = ""

    def __repr__(self) -> str:
        """The last two are rare, and shown only when set."""
        values = [(name, getattr(self, name)) for name in self.__struct_fields__]
        shown = values[:5] + [(name, value) for name, value in values[5:] if value]
        return f"Usage({', '.join(f'{name}={value!r}' for name, value in shown)})"

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Message(Struct, tag=0, array_like=True, omit_defaults=True, gc=False):
    """One message of a conversation. Treat those that a session returns as read-only.

    A message made only of tool results has the role "tool". `synthetic` marks text that no person or
    model wrote, and `audience` content meant only for the model or only for display.
    """

    role: Role
    parts: list[Part]
    id: str = ""
    time_ms: int = 0
    format: str = ""
    wire: Any = None
    origin: Origin | None = None
    usage: Usage | None = None
    stop_reason: str | None = None
    interrupted: bool = False
    paused: bool = False  # the provider stopped mid-turn and wants the reply sent back
    fragment: bool = False  # one item of a reply, in a format that lists them separately
    synthetic: bool = False
    audience: Audience = "all"
    key: str | None = None
    irregular: bool = False  # may hold lone surrogates or huge integers: spares a scan of all others
    metadata: dict[str, Any] | None = None
    halted: Literal["cut", "refused"] | None = None  # how the provider ended it, if its calls must not run
    stopped: bool = False  # someone stopped the reply; `interrupted` is for a crash or an error
    live: bool = False  # the reply is still coming, as a reader sees it
    harness: bool = False  # another agent's own instructions, which `history()` leaves out unless asked

    @property
    def text(self) -> str:
        """The text parts, or for a tool message the results' text. Reasoning is left out."""
        if self.role == "tool":
            return "\n".join(part.text for part in self.parts if isinstance(part, ToolResult))
        separator = "" if self.role == "assistant" else "\n"
        return separator.join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def created_at(self) -> datetime:
        return datetime.fromtimestamp(self.time_ms / 1000, UTC)

    @property
    def is_prompt(self) -> bool:
        """Whether this is a person's own input, which opens a turn."""
        return (
            self.role == "user"
            and not self.synthetic
            and self.audience == "all"
            and ToolResult not in map(type, self.parts)
        )


def is_cut(message: Message) -> bool:
    """Whether a reply lacks its end, for whatever reason."""
    return message.interrupted or message.stopped or message.live
