"""The log of one imported session, as its importer builds it.

An importer replays its whole source every time. Each message is known by a digest of its content and of
all before it on its branch, so what an earlier import stored is recognised and only the rest is added.
A message that changed at the source starts a new branch: nothing stored is ever rewritten.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct, field

from turnkeep.history.pairing import Pairing
from turnkeep.interchange.details import TODO_TOOLS, Details
from turnkeep.interchange.fields import MALFORMED, add_usage, digest
from turnkeep.interchange.reading.source import Source
from turnkeep.model.entries import Boundary, Entry, Jump, Note, message_id
from turnkeep.model.messages import File, Message, Origin, Part, Reasoning, Text, ToolCall, ToolResult, Usage

# Older unanswered calls than these cannot be answered any more, which bounds the work for each message.
_MAX_OPEN_CALLS = 256
_ENTRIES_A_STEP = 32


class Progress(Struct, array_like=True):
    """How far earlier imports of a session got."""

    numbers: dict[bytes, int] = field(default_factory=dict)  # digest to entry number
    tip: int = 0  # where the source's active branch ended


class Spending(Struct, array_like=True, gc=False):
    """The tokens of one request. `key` is the same in every copy of it."""

    key: bytes
    usage: Usage
    origin: Origin | None
    time_ms: int
    message_id: str = ""


class _Node(Struct, gc=False):
    digest: bytes
    parent: int
    open_calls: tuple[ToolCall, ...]


class Draft:
    """Positions are the entry numbers of messages and boundaries; 0 is the start."""

    def __init__(
        self,
        id: str,
        source: Source,
        progress: Progress,
        head: int,
        on_growth: Callable[["Draft"], None],
        *,
        aside: bool,
    ) -> None:
        """With `aside`, the session's active branch is not the source's, and the caller returns to it."""
        self.id = id
        self.details = Details()
        self.position = 0
        self.progress = progress
        self.head = head  # the number of the last entry, stored or not
        self.entries: list[Entry] = []  # those not yet stored
        self.has_content = False
        self.closed = False
        self.file_time_ms = source.time_ms
        self._source = source
        self._on_growth = on_growth
        self._nodes = {0: _Node(digest(id), 0, ())}
        self._aside = aside
        self._stored_position = -1 if aside else progress.tip  # where an entry would follow with no jump
        self._last_added = 0
        self._grew = False
        self._time_ms = 0
        self._repeats: dict[bytes, int] = {}
        self._spent: dict[bytes, Spending] = {}

    def add(self, message: Message, request: object = None) -> int:
        """Continue the branch. `request` identifies the API request behind a reply across copies of it."""
        details = self.details
        open_calls = self._nodes[self.position].open_calls
        mark = digest(
            self._nodes[self.position].digest, message.role, message.time_ms, _content_of(message.parts)
        )
        calls = message.tool_calls
        answers = [part for part in message.parts if isinstance(part, ToolResult)]
        number, is_new = self._claim(mark)
        id = message_id(number, mark[:4].hex())
        if calls or answers:
            Pairing(open_calls).link(message, id)
            if answers:
                answered = {result.call_key for result in answers}
                open_calls = tuple(call for call in open_calls if call.key not in answered)
            if calls:
                open_calls = (*open_calls[-_MAX_OPEN_CALLS:], *(ToolCall(c.id, "", key=c.key) for c in calls))
            for call in calls:
                call.status = "unknown"
                if call.name in TODO_TOOLS:
                    details.take_todos_from(call)
        message.id = id
        if message.audience == "all" and message.role != "system":
            self.has_content = True
            if not details.title and message.is_prompt:
                details.name_after(message)
        self._account(message, mark, request)
        self._arrive(number, _Node(mark, self.position, open_calls), message if is_new else None)
        return number

    def compact(self, summary: Message | None, keep_from: int = 0, time_ms: int = 0) -> int:
        """From here on the model sees `summary`, then the branch from `keep_from`. No summary: a clearing."""
        mark = digest(self._nodes[self.position].digest, "boundary", summary and _content_of(summary.parts))
        keep_from = keep_from if keep_from and self.first_after(keep_from - 1) == keep_from else 0
        number, is_new = self._claim(mark)
        if summary:
            summary.id, summary.role, summary.synthetic = message_id(number, mark[:4].hex()), "user", True
            self._account(summary, mark, None)
            self.has_content = True
            time_ms = summary.time_ms
        boundary = Boundary(summary, keep_from, time_ms or self.details.updated_ms)
        self._arrive(number, _Node(mark, self.position, ()), boundary if is_new else None)
        return number

    def keep(self, record: Any, time_ms: int = 0) -> None:
        """Keep a record that is no part of the conversation."""
        mark = digest(record)
        self._repeats[mark] = repeat = self._repeats.get(mark, -1) + 1
        if repeat:
            mark = digest(mark, repeat)
        if mark not in self.progress.numbers:
            self.progress.numbers[mark] = self.head + 1
            self.append(Note("", record, time_ms))

    def attempt(self, where: int | str, record: Any, convert: Callable[[Any], object]) -> None:
        """Run `convert(record)`. A record of an unexpected shape is reported, and kept as it is."""
        try:
            convert(record)
        except MALFORMED as error:
            cause = f"no {error}" if isinstance(error, KeyError) else str(error)
            self._source.report(where, f"a record of an unexpected shape was set aside ({cause:.200})")
            self.keep(record)

    def spend(self, request: object, usage: Usage, origin: Origin | None = None, time_ms: int = 0) -> None:
        """Count tokens that belong to no message."""
        self._spend(
            Spending(digest(self.id, request), usage, origin, time_ms or self._time_ms or self.file_time_ms)
        )

    def spend_up_to(self, total: Usage) -> None:
        """Count whatever the source's own total has beyond the sum so far."""
        for spending in self.spending:
            total = add_usage(total, spending.usage, -1)
        self.spend("remainder", total)

    @property
    def spending(self) -> list[Spending]:
        return list(self._spent.values())

    def spending_digest(self) -> bytes:
        return digest([(key, spending.usage) for key, spending in self._spent.items()])

    def awaits(self, call_id: object) -> bool:
        return any(call.id == call_id for call in self._nodes[self.position].open_calls)

    def before(self, position: int) -> int:
        return self._nodes[position].parent

    def first_after(self, number: int) -> int:
        """The first position on this branch past `number`, or 0 if there is none."""
        found, position = 0, self.position
        while position > number:
            found, position = position, self._nodes[position].parent
        return found

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.head += 1
        if len(self.entries) >= _ENTRIES_A_STEP and not self.closed:
            self._source.advance()
            self._on_growth(self)

    def close(self) -> None:
        """End on the source's active branch."""
        if self.closed:
            return
        self.closed = True
        is_older_copy = not self._grew and self._last_added == self.position < self.progress.tip
        if not is_older_copy and not self._aside:
            self._jump_here()
            self.progress.tip = self.position
        self._on_growth(self)

    def _claim(self, mark: bytes) -> tuple[int, bool]:
        if number := self.progress.numbers.get(mark):
            return number, False
        return self.head + 1 + (self._stored_position != self.position), True

    def _arrive(self, number: int, node: _Node, new: Entry | None) -> None:
        if new:
            self._jump_here()
            self.progress.numbers[node.digest] = self.progress.tip = self._stored_position = number
            self._grew = True
            self.append(new)
        self._nodes[number] = node
        self.position = self._last_added = number

    def _jump_here(self) -> None:
        if self._stored_position != self.position:
            self.progress.tip = self._stored_position = self.position
            self.append(Jump(self.position, "late" if self._aside else "switch", self.details.updated_ms))

    def _account(self, message: Message, mark: bytes, request: object) -> None:
        details = self.details
        if message.time_ms:
            details.created_ms = details.created_ms or message.time_ms
            details.updated_ms = max(details.updated_ms, message.time_ms)
            self._time_ms = message.time_ms
        else:
            message.time_ms = self._time_ms or details.created_ms or self.file_time_ms
        message.metadata = {"source": message.metadata} if message.metadata else None
        if message.origin:
            details.use_model(message.origin.provider, message.origin.model)
        if message.usage:
            key = mark if request is None else digest(request)
            self._spend(Spending(key, message.usage, message.origin, message.time_ms, message.id))

    def _spend(self, spending: Spending) -> None:
        if spending.usage.total_tokens:
            self._spent[spending.key] = spending


def _content_of(parts: Sequence[Part]) -> bytes:
    """What a digest covers. Raises `TypeError` for a field that is not text, which could not be read back."""
    texts: list[str] = []
    for part in parts:
        if isinstance(part, Text):
            texts.append(part.text)
        elif isinstance(part, ToolCall):
            texts += part.id, part.name, part.raw_arguments
        elif isinstance(part, ToolResult):
            content = part.content
            texts += part.call_id, content if isinstance(content, str) else digest(_content_of(content)).hex()
        elif isinstance(part, Reasoning):
            texts += part.text, "" if part.signature is None else part.signature
        elif isinstance(part, File):
            texts += part.media_type, part.name or "", part.url or "", digest(part.data).hex()
        else:
            texts += part.text, digest(part.data).hex()
    return "\0".join(texts).encode("utf-8", "surrogatepass")
