"""Folds a branch's entries into the state of the conversation.

A live session and a resumed one apply the same entries here, which is why their requests are equal.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from turnkeep.history.pairing import Pairing
from turnkeep.history.passes import Prefix
from turnkeep.model.entries import Boundary, CallUpdate, Entry, Eviction, Jump, Note, Sent, number_of
from turnkeep.model.messages import CallStatus, Message, ToolCall, ToolResult

COMPACTION_BEGUN = "turnkeep.compaction_begun"


class Conversation:
    def __init__(self) -> None:
        self.messages: list[Message] = []  # what the model sees, but for the summary
        self.boundary: Boundary | None = None
        self.calls: dict[str, ToolCall] = {}
        self.results: dict[str, ToolResult] = {}
        self.open_calls: dict[str, ToolCall] = {}
        self.evictions: dict[str, set[tuple[int, ...]]] = {}
        self.acts: list[tuple[int, str]] = []
        self.compaction_begun = False
        self.prefix = Prefix()
        self._places: dict[str, int] = {}  # for each call's key, the position of its message
        self._settled: dict[str, ToolCall] = {}  # passed over with no result
        self._last_sent = 0

    def apply(self, first: int, entries: Iterable[Entry]) -> None:
        """Take in the entries numbered from `first`."""
        messages, open_calls = self.messages, self.open_calls
        for number, entry in enumerate(entries, first):
            if type(entry) is not Message:
                self._apply_event(number, entry)
                continue
            shown_only = entry.audience == "display"
            for part in entry.parts:
                if type(part) is ToolResult:
                    self._finish(part)
            if open_calls and entry.role != "tool" and self.moves_on(entry):
                self._settle()
            if entry.role == "assistant":
                for part in entry.parts:
                    if type(part) is ToolCall:
                        self.calls[part.key] = part
                        if not shown_only:
                            self._places[part.key] = len(messages)
                        if part.complete and not shown_only:
                            open_calls[part.key] = part
                        else:
                            self._pass_over(part)
            if not shown_only:
                messages.append(entry)

    def moves_on(self, message: Message) -> bool:
        """Whether adding this message settles the calls that it leaves open."""
        if message.audience == "display":
            return False
        if message.role == "assistant":
            return not (message.fragment and self.messages and self.messages[-1].role == "assistant")
        return message.role == "user" and not message.synthetic

    def _finish(self, result: ToolResult) -> None:
        key = result.call_key
        if call := self.open_calls.pop(key, None) or self._settled.pop(key, None):
            call.was_skipped, call.status = call.status == "skipped", "finished"
            self.results[key] = result

    def _settle(self) -> None:
        for call in self.open_calls.values():
            self._pass_over(call)
        self.open_calls.clear()

    def _pass_over(self, call: ToolCall) -> None:
        if call.status in ("pending", "waiting"):
            call.status = "skipped"
        self._settled[call.key] = call

    def _apply_event(self, number: int, entry: Entry) -> None:
        if isinstance(entry, CallUpdate):
            self._update(entry.key, entry.status)
        elif isinstance(entry, Sent):
            self._settle()
            self._last_sent, self.compaction_begun = number, False
        elif isinstance(entry, Note):
            self.compaction_begun = self.compaction_begun or entry.name == COMPACTION_BEGUN
        elif isinstance(entry, Jump):
            if entry.reason == "rewind":  # the prompt that is gone had settled these, for good
                self._settle()
            if entry.reason not in ("late", "return"):
                self.acts.append((number, entry.reason))
        elif isinstance(entry, Boundary):
            self.boundary, self.compaction_begun = entry, False
            self.acts.append((number, "compaction" if entry.summary else "clear"))
            if not entry.keep_from:
                self._settle()
        elif isinstance(entry, Eviction):
            paths = self.evictions.setdefault(entry.message_id, set())
            (paths.add if entry.evicted else paths.discard)(entry.path)
            self.acts.append((number, "eviction"))

    def _update(self, key: str, status: CallStatus) -> None:
        if not key:
            for call in self.open_calls.values():
                call.status = status
        elif found := self.open_calls.get(key) or self._settled.get(key):
            found.status = status

    def unanswered(self) -> list[ToolCall]:
        """Every call with no result, open or settled, oldest first."""
        return [*self._settled.values(), *self.open_calls.values()]

    def pairing(self) -> Pairing:
        return Pairing(self.unanswered())

    def is_late(self, call_key: str) -> bool:
        """Whether a model has already been told that this call has no result."""
        return call_key in self._settled and number_of(call_key) < self._last_sent

    def context(self) -> list[Message]:
        summary = self.boundary and self.boundary.summary
        return [summary, *self.messages] if summary else self.messages.copy()

    def snapshot(self) -> list[Message]:
        """`context`, with copies of the only things that can still change: the calls with no result."""
        messages = self.context()
        ahead = len(messages) - len(self.messages)
        for at in {self._places[call.key] for call in self.unanswered() if call.key in self._places}:
            message = self.messages[at]
            parts = [replace(part) if type(part) is ToolCall else part for part in message.parts]
            messages[ahead + at] = replace(message, parts=parts)
        return messages

    def last_spoken(self) -> Message | None:
        """The last message that is not a reminder or an instruction."""
        for message in reversed(self.messages):
            if message.role in ("assistant", "tool") or (message.role == "user" and not message.synthetic):
                return message
        return None

    @property
    def needs_reply(self) -> bool:
        last = self.last_spoken()
        if last is None:
            return bool(self.boundary and self.boundary.needs_reply)
        return bool(
            self.open_calls or last.role != "assistant" or last.interrupted or last.paused or last.tool_calls
        )
