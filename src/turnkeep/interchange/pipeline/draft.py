"""The log of one imported session, as its importer builds it.

An importer replays its whole source every time. Each message is known by a digest of its content and of
all before it on its branch, so what an earlier import stored is recognised and only the rest is added.
A message that changed at the source starts a new branch: nothing stored is ever rewritten.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct, field

from turnkeep.history.pairing import Pairing
from turnkeep.interchange.fields import MALFORMED, add_usage, digest, notice
from turnkeep.interchange.pipeline.details import TODO_TOOLS, Details, todos_note
from turnkeep.interchange.reading.source import Source
from turnkeep.model.entries import Boundary, Entry, Jump, Note, message_id
from turnkeep.model.messages import (
    File,
    Message,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)

# After a change of branch only this many unanswered calls can still be answered, which bounds the work.
_MAX_OPEN_CALLS = 256
_ENTRIES_A_STEP = 32


class Progress(Struct, array_like=True):
    """How far earlier imports of a session got."""

    numbers: dict[bytes, int] = field(default_factory=dict)  # digest to entry number
    tip: int = 0  # where the source's active branch ended
    anchors: dict[bytes, bytes] = field(default_factory=dict)  # to the digest of a position


class Spending(Struct, gc=False):
    """A request's tokens and tool calls. `request` is the same in all its copies; `key` names its fact."""

    request: bytes
    key: str
    usage: Usage | None
    origin: Origin | None
    time_ms: int
    turn: str = ""
    interrupted: bool = False
    calls: tuple[ToolCall, ...] = ()
    cost: Decimal | None = None  # the source's own figure, in dollars
    is_timed: bool = True
    is_rest: bool = False  # of a request whose tokens are all counted with its first piece


class Node(Struct, gc=False):
    digest: bytes
    parent: int
    open_calls: tuple[ToolCall, ...]
    turn: str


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
        self.head = head  # the number of the last entry, stored or not
        self.entries: list[Entry] = []  # those not yet handed on
        self.spending: dict[bytes, Spending] = {}
        self.call_failed: dict[str, bool] = {}  # by key, for the calls that have a result
        self.has_content = False
        self.noted_choices: object = None
        self.is_older_copy = False
        # Where a session spans files, the importer may know whether this is the one that it goes on in.
        self.is_latest: bool | None = None
        self._first_tip = progress.tip
        self.lacks_start = False
        self.closed = False
        self.file_time_ms = source.time_ms
        self._source, self._progress, self._on_growth, self._aside = source, progress, on_growth, aside
        self._salt = digest(id)[:6]
        self._nonce = self._salt[:3].hex()
        self._nodes = {0: Node(b"", 0, (), "")}
        self._stored_position = -1 if aside else progress.tip  # where an entry would follow with no jump
        self._last_added = 0
        self._grew = False
        self._pairing, self._paired_at = Pairing(), 0
        self._time_ms = 0
        self._origin: Origin | None = None
        self._repeats: dict[bytes, int] = {}

    def add(self, message: Message, request: object = None, cost: Decimal | None = None) -> int:
        """Continue the branch. Give `request` where the source names the API request behind a reply."""
        position, details = self.position, self.details
        last = self._nodes[position]
        mark = chained(last.digest, message.role, message.time_ms, message.parts)
        known = self._progress.numbers.get(mark)
        if not known and self._first_tip:  # format 1 digested the text that stands in for an opaque block too
            older = chained(last.digest, message.role, message.time_ms, message.parts, stand_ins=True)
            mark = older if (known := self._progress.numbers.get(older)) else mark
        number = known or self._next_number()
        if self._paired_at != position:
            self._pairing = Pairing(last.open_calls)
        id = message.id = message_id(number, self._nonce + mark[:3].hex())
        if len(message.parts) != 1 or type(message.parts[0]) is not Text:
            self._pairing.link(message, id)
        self._paired_at, open_calls, turn = number, last.open_calls, last.turn
        state: tuple[Note, ...] = ()
        calls: tuple[ToolCall, ...] = ()
        for part in message.parts:
            if type(part) is ToolCall:
                part.status = "unknown"
                calls += (ToolCall(part.id, part.name, key=part.key),)
                if part.name in TODO_TOOLS and (todos := todos_note(part, message.time_ms)):
                    state += (todos,)
            elif type(part) is ToolResult:
                self.call_failed[part.call_key] = bool(part.is_error)
                if len(open_calls) == 1 and open_calls[0].key == part.call_key:
                    open_calls = ()
                else:
                    open_calls = tuple([call for call in open_calls if call.key != part.call_key])
        if calls:
            open_calls = open_calls[-_MAX_OPEN_CALLS:] + calls
        if message.role == "user" and message.is_prompt:
            turn = message.id
            if not details.title:
                details.name_after(message)
        if not self.has_content:
            self.has_content = message.audience == "all" and message.role != "system"
        if message.origin is not None and message.origin != self._origin:
            self._origin = message.origin
            details.use_model(message.origin.provider, message.origin.model)
            if choices := details.notes().get("choices"):
                state += (choices,)
                self.noted_choices = choices.value
        self._account(message, mark, request, turn, calls, cost)
        self._arrive(number, Node(mark, position, open_calls, turn), None if known else message)
        if state and not known:
            for note in state:
                self.append(note)  # here, so that it follows a rewind
        return number

    def compact(self, summary: Message | None, keep_from: int = 0, time_ms: int = 0) -> int:
        """From here on the model sees `summary`, then the branch from `keep_from`. No summary: a clearing."""
        last = self._nodes[self.position]
        mark = chained(last.digest, "boundary", 0, summary.parts if summary else [])
        keep_from = keep_from if keep_from and self.first_after(keep_from - 1) == keep_from else 0
        known = self._progress.numbers.get(mark)
        number = known or self._next_number()
        if summary:
            summary.id = message_id(number, self._nonce + mark[:3].hex())
            summary.role, summary.synthetic = "user", True
            self._account(summary, mark, None, last.turn)
            self.has_content = True
            time_ms = summary.time_ms
        boundary = Boundary(summary, keep_from, time_ms or self._last_time())
        node = Node(mark, self.position, last.open_calls if keep_from else (), last.turn)
        self._arrive(number, node, None if known else boundary)
        return number

    def keep(self, record: Any, time_ms: int = 0) -> None:
        """Keep a record that is no part of the conversation."""
        mark = digest(record)
        self._repeats[mark] = repeat = self._repeats.get(mark, -1) + 1
        if repeat:
            mark = digest(mark, repeat)
        if mark not in self._progress.numbers:
            self._progress.numbers[mark] = self.head + 1
            self.append(Note("", record, time_ms))

    def set_aside(self, kind: object, record: Any, time_ms: int = 0) -> None:
        """Keep a record of a kind that the importer does not know."""
        self._source.not_understood(f"record {kind}", record)
        self.keep(record, time_ms)

    def has_annex(self, name: str) -> bool:
        return digest("annex", name) in self._progress.numbers

    def annex(self, name: str, text: str) -> None:
        """Show text from another file. It is outside the chain of digests, since that file may go."""
        mark, number = digest("annex", name), self.head + 1
        self._progress.numbers[mark] = number
        message = notice(text, self._last_time())
        message.id = message_id(number, self._nonce + mark[:3].hex())
        self.append(message)

    def anchor(self, name: object) -> None:
        """Remember this position, at which history that lies in another file ends."""
        self._progress.anchors[digest(name)] = self._nodes[self.position].digest

    def return_to(self, name: object) -> bool:
        """That file is gone: go on from the anchor, or failing that from all that is stored, if anything."""
        numbers = self._progress.numbers
        tip = next((mark for mark, number in numbers.items() if number == self._first_tip), b"")
        mark = self._progress.anchors.setdefault(digest(name), tip)
        if mark in numbers:
            self.position, self.has_content, self.lacks_start = numbers[mark], True, True
            self._nodes[self.position] = Node(mark, 0, (), "")
        return mark in numbers

    def attempt(self, where: int | str, record: Any, convert: Callable[[Any], object]) -> None:
        """Run `convert(record)`. A record of an unexpected shape is reported, and kept as it is."""
        try:
            convert(record)
        except MALFORMED as error:
            cause = f"no {error}" if isinstance(error, KeyError) else str(error)
            self._source.report(where, f"a record of an unexpected shape was set aside ({cause:.200})")
            self.keep(record)

    def spend(
        self,
        name: object,
        usage: Usage,
        origin: Origin | None = None,
        time_ms: int = 0,
        *,
        in_copies: bool = False,
    ) -> None:
        """Count tokens that belong to no message. With `in_copies`, forks repeat them under this `name`."""
        if usage.total_tokens:
            request = digest(name) if in_copies else digest(self.id, name)
            time_ms = time_ms or self._last_time()
            self.spending[request] = Spending(request, request.hex(), usage, origin or self._origin, time_ms)

    def count_as_one(self, first: object, later: object) -> None:
        """The replies that were added under these two names came from a single request."""
        whole, rest = self.spending.get(digest(first)), self.spending.get(digest(later))
        if whole and rest and rest.usage:
            whole.usage, rest.usage, rest.is_rest = add_usage(whole.usage, rest.usage), None, True

    @property
    def has_tokens(self) -> bool:
        return any(spending.usage for spending in self.spending.values())

    def spend_up_to(self, total: Usage) -> None:
        """Count whatever the source's own total has beyond the sum so far."""
        for spending in self.spending.values():
            if spending.usage:
                total = add_usage(total, spending.usage, -1)
        self.spend("remainder", total)

    def awaits(self, call_id: object) -> bool:
        return call_id in [call.id for call in self._nodes[self.position].open_calls]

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

    def close(self, *, is_whole: bool = True) -> None:
        """End on the source's active branch. If the source was not read whole, nothing stored is left."""
        if self.closed:
            return
        self.closed = True
        ends_early = self._last_added == self.position < self._progress.tip and not self.is_latest
        self.is_older_copy = not self._grew and (ends_early or not is_whole)
        if self.is_latest is False and self._first_tip:
            self.position, self.is_older_copy = self._first_tip, not self._grew
        if self._stored_position != self.position and not self.is_older_copy and not self._aside:
            self._jump_here()
        self._on_growth(self)
        del self._on_growth  # a cycle, which would keep all of this in memory

    def _next_number(self) -> int:
        return self.head + 1 + (self._stored_position != self.position)

    def _arrive(self, number: int, node: Node, new: Entry | None) -> None:
        if new is not None and self._stored_position != self.position:
            self._jump_here()
        self._nodes[number] = node
        self.position = self._last_added = number
        if new is not None:
            progress, self._grew = self._progress, True
            progress.numbers[node.digest] = progress.tip = self._stored_position = number
            self.append(new)

    def _jump_here(self) -> None:
        self._progress.tip = self._stored_position = self.position
        self.append(Jump(self.position, "late" if self._aside else "switch", self._last_time()))

    def _last_time(self) -> int:
        return self._time_ms or self.details.created_ms or self.file_time_ms

    def _account(
        self,
        message: Message,
        mark: bytes,
        request: object,
        turn: str,
        calls: tuple[ToolCall, ...] = (),
        cost: Decimal | None = None,
    ) -> None:
        details, is_timed = self.details, bool(message.time_ms)
        if is_timed:
            self._time_ms = message.time_ms
            details.created_ms = details.created_ms or message.time_ms
            if message.time_ms > details.updated_ms:
                details.updated_ms = message.time_ms
        else:
            message.time_ms = self._last_time()
        message.metadata = {"source": message.metadata} if message.metadata else None
        usage = message.usage
        if usage and not (usage.input_tokens or usage.output_tokens):
            usage = None
        if usage or calls:
            # The same conversation at the same times is a copy. With no times it may be a second run.
            key = (
                digest(request) if usage and request is not None else mark if is_timed else self._salt + mark
            )
            self.spending[key] = Spending(
                key,
                message.id,
                usage,
                message.origin,
                message.time_ms,
                turn,
                message.interrupted,
                calls,
                cost,
                is_timed,
            )


def chained(earlier: bytes, label: str, number: int, parts: Sequence[Part], stand_ins: bool = False) -> bytes:
    """Digests content. Raises `TypeError` for a field that is not text, which could not be read back."""
    texts: list[str] = []
    if len(parts) == 1 and type(parts[0]) is Text:
        texts.append(parts[0].text)
    else:
        _collect(parts, texts, stand_ins)
    for text in texts:
        if type(text) is not str:
            raise TypeError(f"{text!r:.40} is not text")
    return digest(earlier, label, number, texts)


def _collect(parts: Sequence[Part], texts: list[str], stand_ins: bool) -> None:
    for part in parts:
        if type(part) is Text:
            texts.append(part.text)
        elif type(part) is ToolCall:
            texts += part.id, part.name, part.raw_arguments
        elif type(part) is ToolResult:
            texts.append(part.call_id)
            if isinstance(part.content, str):
                texts.append(part.content)
            else:
                _collect(part.content, texts, stand_ins)
        elif isinstance(part, Reasoning):
            texts += part.text, "" if part.signature is None else part.signature
        elif isinstance(part, File):
            texts += part.media_type, part.name or "", part.url or "", digest(part.data).hex()
        elif isinstance(part, Opaque):
            texts += part.text if stand_ins else "", digest(part.data).hex()
