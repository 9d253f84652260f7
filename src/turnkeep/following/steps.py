"""What some more entries of a branch change in its transcript. The same step always gives the same list."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from turnkeep.engine.view import View
from turnkeep.following.cursors import Place
from turnkeep.history.conversation import Conversation
from turnkeep.history.transcript import shown
from turnkeep.history.turns import calls_named, opens_round
from turnkeep.model.entries import Entry, Note, Sent, number_of
from turnkeep.model.messages import Message, ToolCall, ToolResult
from turnkeep.model.turn import TURN_NOTE, Ending
from turnkeep.storage.log.reading import SEGMENT_ENTRIES, Run, clip


class Step(NamedTuple):
    head: int
    changes: list[Message | ToolCall]
    floor: int
    has_running_call: bool
    endings: dict[str, Ending]  # by a prompt's id: how the turn before it was stopped, or failed


def take_step(view: View, place: Place, head: int, is_held: bool) -> Step:
    """From `place` towards `head`, by a bounded number of entries."""
    spans, room = [], SEGMENT_ENTRIES
    for first, last in clip(view.branch(place.head + 1), 1, head):
        spans.append((first, min(last, first + room - 1)))
        if (room := room - (last - first + 1)) <= 0:
            head = spans[-1][1]
            break
    view.log.damage = []
    new = view.log.read(spans)
    named = map(number_of, calls_named(entry for run in new for entry in run.entries))
    start = min(filter(None, [place.floor, place.head + 1, *named]))
    conversation = view.fold(view.log.read(clip(view.branch(start), 1, place.head)))
    view.report(view.log.damage)
    told = {key: _as_told(call, place.is_held) for key, call in conversation.calls.items()}
    view.fold(new, conversation)

    running = [call for call in conversation.unanswered() if call.status == "running"]
    floor = min((number_of(call.key) for call in (*running, *conversation.open_calls.values())), default=0)
    for call in running if not is_held else ():
        call.status = "unknown"
    # Someone who is only catching up on the past needs no word of how each call got where it is.
    unchanged = ("pending", None) if place.status else None
    changed = {
        key: call
        for key, call in conversation.calls.items()
        if told.get(key, unchanged) not in (None, (call.status, call.decision))
    }
    changes: list[Message | ToolCall] = []
    for message in (one for first, entries in new for one in shown(first, entries, markers=False)):
        keys = [part.call_key for part in message.parts if isinstance(part, ToolResult)]
        changes += [*(changed.pop(key) for key in keys if key in changed), message]
    endings = dict(_endings(view, place.head, new))
    return Step(head, [*changes, *changed.values()], floor, bool(running) and is_held, endings)


def _endings(view: View, told: int, new: list[Run]) -> Iterator[tuple[str, Ending]]:
    """The next prompt may come so soon that no follower sees the status in between."""
    entries = [entry for run in new for entry in run.entries]
    for at, entry in enumerate(entries):
        if isinstance(entry, Message) and entry.is_prompt:
            before = (entries[index] for index in reversed(range(at)))
            if ending := _last_ending(chain(before, _entries_back(view, told))):
                yield entry.id, ending


def _entries_back(view: View, tip: int) -> Iterator[Entry]:
    for span in view.log.branch_back(tip) if tip else ():
        for run in view.log.walk([span], backwards=True):
            yield from reversed(run.entries)


def _last_ending(backwards: Iterable[Entry]) -> Ending | None:
    for entry in backwards:
        if isinstance(entry, Note) and entry.name == TURN_NOTE:
            (probe := Conversation()).apply(1, [entry])
            return probe.ending if probe.status in ("stopped", "failed") else None
        if isinstance(entry, Sent) or opens_round(entry):
            break
    return None


def _as_told(call: ToolCall, is_held: bool) -> tuple[object, ...]:
    return "unknown" if call.status == "running" and not is_held else call.status, call.decision
