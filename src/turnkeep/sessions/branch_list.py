"""Describes a session's branches, in time that follows their number.

The log between two jumps is a stretch, and branches share stretches. Each is looked at once.
"""

from bisect import bisect_right
from datetime import datetime
from functools import lru_cache

from msgspec import Struct

from turnkeep.engine.view import View
from turnkeep.history.transcript import title_from
from turnkeep.model.entries import Entry, number_of
from turnkeep.model.messages import Message
from turnkeep.storage.log.reading import MAX_NUMBER, contains

_BLOCK = 64


class Branch(Struct, frozen=True, kw_only=True):
    """One way the conversation went. `id` is its last message, which `Session.switch` takes.

    An earlier branch leaves the active one after the message `parted_after`. `prompt` is the start of its
    first prompt from there on; for the active branch, of its last.
    """

    id: str | None
    active: bool
    parted_after: str | None
    prompt: str
    updated_at: datetime | None


def branches(view: View) -> list[Branch]:
    """The active branch, then the earlier ones, newest first."""
    return _Survey(view).branches()


class _Survey:
    def __init__(self, view: View) -> None:
        self._head, self._tree, self._active = view.state.head, view.tree(), view.branch()
        self._origins: dict[int, tuple[int, Message | None]] = {}  # by the first entry of a stretch

        @lru_cache(16)
        def block(first: int) -> list[Entry]:
            return view.log.read([(first, min(first + _BLOCK - 1, self._head))])[0].entries

        self._block = block

    def branches(self) -> list[Branch]:
        last, prompt = self._last_message(self._head), self._last_message(self._head, prompts_only=True)
        found = [_described(last, prompt, None, active=True)]
        ends = {number_of(last.id): last for last in map(self._last_message, self._tree.tips()) if last}
        continued = self._continued(ends)
        for number, last in ends.items():
            if number not in continued and not contains(self._active, number):
                parting, prompt = self._origin(number)
                found.append(_described(last, prompt, self._last_message(parting)))
        return found

    def _continued(self, ends: dict[int, Message]) -> set[int]:
        """The ends that only notes set apart from a longer branch."""
        continued, reach = set(), dict[int, int]()
        for number in sorted(ends, reverse=True):
            for first, last in self._tree.stretches(number):
                if last == number and reach.get(first, 0) >= number:
                    continued.add(number)
                was_seen, reach[first] = first in reach, max(reach.get(first, 0), last)
                if was_seen:
                    break
        return continued

    def _origin(self, tip: int) -> tuple[int, Message | None]:
        """The last entry that this branch shares with the active one, and its first prompt from there on."""
        own, parting, prompt = [], 0, None
        for first, last in self._tree.stretches(tip):
            index = bisect_right(self._active, (last, MAX_NUMBER))
            if index and self._active[index - 1][1] >= first:
                parting = min(last, self._active[index - 1][1])
                prompt = self._first_prompt(parting + 1, last)
                break
            own.append((first, last))
            if first in self._origins:
                parting, prompt = self._origins[first]
                break
        for first, last in reversed(own):
            self._origins[first] = parting, prompt
            prompt = prompt or self._first_prompt(first, last)
        return parting, prompt

    def _message(self, number: int) -> Message | None:
        offset = (number - 1) % _BLOCK
        return entry if isinstance(entry := self._block(number - offset)[offset], Message) else None

    def _first_prompt(self, first: int, last: int) -> Message | None:
        return next(
            (one for one in map(self._message, range(first, last + 1)) if one and one.is_prompt), None
        )

    def _last_message(self, tip: int, *, prompts_only: bool = False) -> Message | None:
        for first, last in self._tree.stretches(tip):
            for one in map(self._message, range(last, first - 1, -1)):
                if one and one.audience != "model" and (one.is_prompt or not prompts_only):
                    return one
        return None


def _described(
    last: Message | None, prompt: Message | None, parted_after: Message | None, *, active: bool = False
) -> Branch:
    return Branch(
        id=last.id if last else None,
        active=active,
        parted_after=parted_after.id if parted_after else None,
        prompt=title_from(prompt) if prompt else "",
        updated_at=last.created_at if last else None,
    )
