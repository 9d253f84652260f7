"""Folds a branch's entries into the state of the conversation.

A live session and a resumed one apply the same entries here, which is why their requests are equal.
"""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from turnkeep.history.pairing import Pairing
from turnkeep.history.passes import Prefix
from turnkeep.model.entries import Boundary, CallUpdate, Entry, Eviction, Jump, Note, Sent, number_of
from turnkeep.model.messages import Message, ToolCall, ToolResult, is_cut
from turnkeep.model.turn import TURN_NOTE, Ending, TurnStatus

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
        self.ending: Ending | None = None
        self.prefix = Prefix()
        self._places: dict[str, int] = {}  # for each call's key, the position of its message
        self._settled: dict[str, ToolCall] = {}  # passed over with no result
        # Open calls that the conversation has gone on beside. They bear on no later round's status.
        self.ongoing: set[str] = set()
        self._started: dict[str, ToolCall] = {}  # calls that were running when last looked at
        self._last_sent = 0
        self.fruitless = 0  # requests since the last message that moved the conversation on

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
            if self.ending and (self.moves_on(entry) or (entry.role == "assistant" and not shown_only)):
                self.ending = None
            if open_calls and entry.role != "tool" and self.moves_on(entry):
                self._settle()
            if entry.role == "assistant":
                for part in entry.parts:
                    if type(part) is ToolCall:
                        self.calls[part.key] = part
                        if part.status == "running":
                            self._started[part.key] = part
                        if not shown_only:
                            self._places[part.key] = len(messages)
                        if part.complete and not (shown_only or entry.halted):
                            open_calls[part.key] = part
                        else:
                            self._pass_over(part)
            if not shown_only:
                messages.append(entry)
                if self.fruitless and not (entry.synthetic or entry.interrupted):
                    self.fruitless = 0

    def moves_on(self, message: Message) -> bool:
        """Whether adding this message settles the calls that it leaves open."""
        if message.audience == "display":
            return False
        if message.role == "assistant":
            return not (message.fragment and self.messages and self.messages[-1].role == "assistant")
        return message.role == "user" and not message.synthetic

    def _finish(self, result: ToolResult) -> None:
        key = result.call_key
        if result.interim:
            if call := self.open_calls.get(key):
                self.ongoing.add(key)
                call.status = "waiting" if call.status == "pending" else call.status
        elif call := self.open_calls.pop(key, None) or self._settled.pop(key, None):
            call.was_skipped, call.status = call.status == "skipped", "finished"
            self.results[key] = result

    def _stays_open(self, call: ToolCall) -> bool:
        """Whether the conversation can go on beside this call, and take its result later."""
        return call.background or call.key in self.ongoing

    def _settle(self, *, all: bool = False) -> None:
        for call in list(self.open_calls.values()):
            if all or not self._stays_open(call):
                self._pass_over(self.open_calls.pop(call.key))
            else:
                self.ongoing.add(call.key)

    def _pass_over(self, call: ToolCall) -> None:
        if call.status in ("pending", "waiting"):
            call.status = "skipped"
        self._settled[call.key] = call

    def _apply_event(self, number: int, entry: Entry) -> None:
        if isinstance(entry, CallUpdate):
            self._update(entry)
        elif isinstance(entry, Sent):
            self._settle()
            self._last_sent, self.compaction_begun, self.ending = number, False, None
            self.fruitless += 1
        elif isinstance(entry, Note):
            self.compaction_begun = self.compaction_begun or entry.name == COMPACTION_BEGUN
            if entry.name == TURN_NOTE:
                self._end_turn(entry.value)
        elif isinstance(entry, Jump):
            if entry.reason == "rewind":  # the prompt that is gone had settled these, for good
                self._settle()
            if entry.reason not in ("late", "return"):
                self.acts.append((number, entry.reason))
        elif isinstance(entry, Boundary):
            self.boundary, self.compaction_begun = entry, False
            self.acts.append((number, "compaction" if entry.summary else "clear"))
            if not entry.keep_from:
                self.ending = None
                self._settle(all=True)
        elif isinstance(entry, Eviction):
            paths = self.evictions.setdefault(entry.message_id, set())
            (paths.add if entry.evicted else paths.discard)(entry.path)
            self.acts.append((number, "eviction"))

    def _end_turn(self, value: object) -> None:
        with suppress(msgspec.ValidationError):  # a later release may know other ends
            self.ending = msgspec.convert(value, Ending | None)
        if self.ending and self.ending.status == "stopped":
            for call in list(self.open_calls.values()):
                if call.status == "pending" or (call.status == "waiting" and call.key not in self.ongoing):
                    self._pass_over(self.open_calls.pop(call.key))

    def _update(self, update: CallUpdate) -> None:
        key, status = update.key, update.status
        if not key:
            for call in self.open_calls.values():
                call.status = status
            self._started.update(self.open_calls if status == "running" else {})
        elif found := self.open_calls.get(key) or self._settled.get(key):
            found.status = status
            if status == "running":
                self._started[key] = found
            if update.decision or status == "waiting":  # holding a call again asks anew
                found.decision = update.decision

    def unanswered(self) -> list[ToolCall]:
        """Every call with no result, open or settled, oldest first."""
        return [*self._settled.values(), *self.open_calls.values()]

    def running(self) -> list[ToolCall]:
        """The calls that the log shows running, found without a look at those that are not."""
        if self._started:
            self._started = {key: call for key, call in self._started.items() if call.status == "running"}
        return list(self._started.values())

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
    def status(self) -> TurnStatus:
        """As far as the log can say: "unfinished" also stands for a turn that is running."""
        if self.ending:
            return self.ending.status
        is_waiting = False
        for call in reversed(self.open_calls.values()):
            if self.is_under_way(call):
                continue
            if call.status in ("pending", "running"):
                return "unfinished"
            # Beside an unknown call too, or asking the model about that one would void the approval.
            is_waiting = is_waiting or call.status == "waiting"
        if is_waiting or not self.owes_reply:
            return "waiting" if self.open_calls.keys() - self.ongoing else "idle"
        return "unfinished"

    def is_under_way(self, call: ToolCall) -> bool:
        """Such a call is no work for the turn, and does not hold it up."""
        return call.key in self.ongoing or (call.background and call.status != "pending")

    @property
    def needs_reply(self) -> bool:
        return self.owes_reply and (self.ending is None or self.ending.status == "failed")

    @property
    def owes_reply(self) -> bool:
        """`needs_reply`, had nobody ended the turn."""
        last = self.last_spoken()
        if last is None:
            return bool(self.boundary and self.boundary.needs_reply)
        if not all(map(self.is_under_way, self.open_calls.values())):
            return True
        if last.halted == "refused":
            return False
        has_calls = any(call.key not in self.open_calls for call in last.tool_calls)
        return last.role != "assistant" or is_cut(last) or last.paused or has_calls
