"""Drafts for a file whose conversation the store partly holds already, though no import put it there."""

from bisect import bisect_right
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from turnkeep.engine.view import Scope
from turnkeep.interchange.fields import add_usage, digest
from turnkeep.interchange.marker import Marker, distinct_times
from turnkeep.interchange.pipeline.details import Details
from turnkeep.interchange.pipeline.draft import Draft, Node, chained
from turnkeep.model.entries import Entry, number_of
from turnkeep.model.messages import Message, Origin, Text, Usage
from turnkeep.storage import usage
from turnkeep.storage.catalog import State
from turnkeep.storage.log.reading import Log

# How long an agent may take to write down a prompt that was recorded on its way there.
_PROMPT_DELAY_MS = 5000


def _entries(scope: Scope, state: State, tip: int | None = None) -> Iterator[tuple[int, Entry]]:
    """Those that lead to `tip`, or all."""
    log = Log(scope.db, scope.codec, state.log, state.base)
    spans = log.branch(tip) if tip else [(1, state.head)] if state.head else []
    for run in log.walk(spans):
        yield from enumerate(run.entries, run.first)


def is_marked(scope: Scope, state: State, marker: Marker) -> bool:
    if not 0 < number_of(marker.message) <= marker.head <= state.head:
        return False
    entry = Log(scope.db, scope.codec, state.log, state.base).entry(number_of(marker.message))
    message = getattr(entry, "summary", entry)
    return isinstance(message, Message) and message.id == marker.message


class _Joining(Draft):
    def close(self, *, is_whole: bool = True) -> None:
        """The session keeps its own description."""
        given, self.has_content = self.details, True
        self.details = Details(kind="", title_source="", updated_ms=given.updated_ms)
        if self._grew:
            self.details.choices, self.details.todos = given.choices, given.todos
        if given.title_source == "user":
            self.details.name(given.title, "user")
        super().close(is_whole=is_whole)


class HandedOver(_Joining):
    """A file that turnkeep wrote, and that the tool has added to."""

    def join(self, scope: Scope, state: State, marker: Marker) -> None:
        times = distinct_times(_entries(scope, state, marker.head), marker.written_at)
        self._marker, self._numbers, self._times = marker, list(times), list(times.values())
        self._has_news = False
        parent = 0
        for number in dict.fromkeys([*times, marker.head]):
            self._nodes[number], parent = Node(digest("handed over", number), parent, (), ""), number

    def add(self, message: Message, request: object = None, cost: Decimal | None = None) -> int:
        if not 0 < message.time_ms <= self._marker.last_time:
            self._has_news = True
            return super().add(message, request, cost)
        number = self._numbers[max(0, bisect_right(self._times, message.time_ms) - 1)]
        reached = self._marker.head if message.time_ms == self._marker.last_time else number
        # Results are written in the order of their calls, which need not be the one in which they came.
        self.position = self._last_added = max(reached, self.position if message.role == "tool" else 0)
        return number

    def keep(self, record: Any, time_ms: int = 0) -> None:
        if self._has_news:
            super().keep(record, time_ms)


class Recorded(_Joining):
    """The agent's own file of a session that the ACP proxy or an adapter recorded.

    Turns that were recorded are passed over. Others, from the agent run by itself, go to the end.
    """

    def join(self, scope: Scope, state: State) -> None:
        imported = set(self._progress.numbers.values())
        self._prompts = [
            (entry.time_ms, next((part.text for part in entry.parts if isinstance(part, Text)), ""))
            for number, entry in _entries(scope, state)
            if isinstance(entry, Message) and entry.is_prompt and number not in imported
        ]
        self._counted = self._passed_over = Usage()
        for fact in usage.facts(scope.db, usage.Selection(scope.codec, state.log, kind="request")):
            if number_of(fact.key) not in imported and fact.key != digest(self.id, "remainder").hex():
                self._counted = add_usage(self._counted, fact.tokens)
        self._is_taking, self._at = False, 0
        self._last_origin: Origin | None = None

    def add(self, message: Message, request: object = None, cost: Decimal | None = None) -> int:
        if message.is_prompt:
            is_known = chained(b"", "user", message.time_ms, message.parts) in self._progress.numbers
            self._is_taking, self._at = is_known or not self._was_recorded(message), 0
        if not self._is_taking:
            self._passed_over = add_usage(self._passed_over, message.usage or Usage())
            self._last_origin = message.origin or self._last_origin
            return 0
        self.position = self._stored_position = self._at  # so that it never leaves the active branch
        self._at = super().add(message, request, cost)
        return self._at

    def _was_recorded(self, prompt: Message) -> bool:
        by_text = (one for one in self._prompts if one[1] and one[1] in prompt.text)
        by_time = (one for one in self._prompts if 0 <= prompt.time_ms - one[0] < _PROMPT_DELAY_MS)
        if found := next(by_text, None) or next(by_time, None):
            self._prompts.remove(found)
        return bool(found)

    def compact(self, summary: Message | None, keep_from: int = 0, time_ms: int = 0) -> int:
        if self._is_taking:
            self.position = self._stored_position = self._at
            self._at = super().compact(summary, keep_from, time_ms)
        return self._at

    def keep(self, record: Any, time_ms: int = 0) -> None:
        if self._is_taking:
            super().keep(record, time_ms)

    def spend(
        self,
        name: object,
        usage: Usage,
        origin: Origin | None = None,
        time_ms: int = 0,
        *,
        in_copies: bool = False,
    ) -> None:
        if self._is_taking:
            super().spend(name, usage, origin, time_ms, in_copies=in_copies)
        else:
            self._passed_over = add_usage(self._passed_over, usage)

    def close(self, *, is_whole: bool = True) -> None:
        if not self.closed:
            # Some agents tell a proxy only part of what they spent, or nothing.
            super().spend("remainder", add_usage(self._passed_over, self._counted, -1), self._last_origin)
            self.position = self._stored_position = self._progress.tip
        super().close(is_whole=is_whole)
