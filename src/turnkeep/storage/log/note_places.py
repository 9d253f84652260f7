"""Finds the latest note of a name, in time that follows the live context.

A note from before the context, or the lack of one, takes a walk through every old rewind and fork. What
leads to an entry never changes, so a writer keeps the answer for the start of its context in a record.
"""

from contextlib import suppress
from typing import Any, cast

from turnkeep.model.entries import Note
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import Damaged
from turnkeep.storage.database import Transaction
from turnkeep.storage.log.reading import Log, contains, note_mark
from turnkeep.storage.records import Records

NOTE_PLACES = "note_places"
# A walk of fewer steps costs less than the write that would spare it.
_WORTH_KEEPING = 32

# An entry, and the value of the latest note on the way to it.
Place = tuple[int, Any]


def find(log: Log, state: State, name: str) -> tuple[Any, Place | None]:
    """The note's value, and what is worth keeping for the next time."""
    mark, start = note_mark(name), state.context_start
    if start <= 1 or not (state.base or state.last_jump):
        return _value(log, log.last_marked(mark, state.head)), None
    if number := log.last_marked(mark, state.head, start):
        return _value(log, number), None
    steps, known_at, value = log.steps, 0, None
    with suppress(Damaged):  # it only saves time
        kept = _places(log).get(log.source, name)
        if kept and contains(log.branch(start, kept[0]), kept[0]):
            known_at, value = kept
    if number := log.last_marked(mark, start, known_at + 1):
        value = _value(log, number)
    return value, (start, value) if log.steps - steps >= _WORTH_KEEPING else None


def keep(tx: Transaction, log: Log, name: str, place: Place) -> None:
    _places(log).put(tx, name, place)


def _places(log: Log) -> Records[Place]:
    return Records(log.codec, log.id, NOTE_PLACES, cast("type[Place]", Place))


def _value(log: Log, number: int) -> Any:
    if not number:
        return None
    if not isinstance(note := log.entry(number), Note):
        raise Damaged(f"the note at entry {number}")
    return note.value
