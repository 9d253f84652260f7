"""Cuts a transcript into pages, where possible without parting a tool call from its result.

Places are entry numbers, since a page may begin at a compaction, or at a message that only models see.
"""

from collections.abc import Iterator
from typing import NamedTuple

from turnkeep import Message, SessionReader, ToolResult
from turnkeep.model.entries import number_of

PAGE_MESSAGES = 80
_LEAD_MESSAGES = 12  # shown ahead of the message that a link names


class Excerpt(NamedTuple):
    messages: list[Message]
    has_earlier: bool
    has_later: bool


class Excerpts:
    def __init__(self, reader: SessionReader, branch: str | None = None) -> None:
        self._reader, self._branch = reader, branch

    def before(self, number: int | None, size: int = PAGE_MESSAGES) -> Excerpt:
        """With no number, the last page."""
        messages = self._read(size + 1, before=number)
        if len(messages) <= size:
            return Excerpt(messages, False, number is not None)
        start = min((cut for cut in _clean_cuts(messages) if cut <= size // 2), default=1)
        return Excerpt(messages[start:], True, number is not None)

    def after(self, number: int) -> Excerpt:
        """After 0, the first page."""
        messages = self._read(PAGE_MESSAGES + 1, after=number or 1)
        if not number:
            messages = self._read(1, before=2) + messages
        if len(messages) <= PAGE_MESSAGES:
            return Excerpt(messages, number > 0, False)
        cuts = (cut for cut in _clean_cuts(messages) if PAGE_MESSAGES // 2 <= cut <= PAGE_MESSAGES)
        return Excerpt(messages[: max(cuts, default=PAGE_MESSAGES)], number > 0, True)

    def around(self, number: int) -> Excerpt:
        lead = self.before(number, _LEAD_MESSAGES)
        return self.after(number_of(lead.messages[0].id) - 1 if lead.has_earlier else 0)

    def changed(
        self, start: int, first: int, last: int | None, most: int
    ) -> tuple[int, list[Message]] | None:
        """From `start` on, for a page that shows `first` to `last`. None if that is over `most` messages.

        It begins earlier where a result must be folded into a call that the page has.
        """
        while True:
            messages = self._read(most + 1, after=max(start - 1, 1), before=last and last + 1)
            messages = self._read(1, before=2) + messages if start <= 1 else messages
            if len(messages) > most:
                return None
            calls = (
                number_of(part.call_key)
                for one in messages
                for part in one.parts
                if isinstance(part, ToolResult)
            )
            earliest = min((number for number in calls if number >= first), default=start)
            if earliest >= start:
                return start, messages
            start = earliest

    def _read(self, limit: int, *, before: int | None = None, after: int | None = None) -> list[Message]:
        return self._reader.transcript(
            limit=limit,
            before=None if before is None else str(before),
            after=None if after is None else str(after),
            branch=self._branch,
            markers=True,
        )


def _clean_cuts(messages: list[Message]) -> Iterator[int]:
    """The places inside the list that lie between no call and its result."""
    answers = [
        (number_of(part.call_key), number_of(message.id))
        for message in messages
        for part in message.parts
        if isinstance(part, ToolResult) and part.call_key
    ]
    for index in range(1, len(messages)):
        message, previous = messages[index], messages[index - 1]
        number = number_of(message.id)
        among_calls = message.fragment and previous.role == "assistant"  # their results may lie past the list
        if not among_calls and not any(asked < number <= answered for asked, answered in answers):
            yield index
