"""Turns the difference between a place and the session's latest snapshot into events.

A follower pulls: it holds one step of events at most, and nobody waits for it.
"""

import threading
import time
from collections import deque
from collections.abc import Generator
from itertools import groupby

from msgspec.structs import replace

from turnkeep.engine.view import View
from turnkeep.following.cursors import Place, Shown, cursor_of, place_of
from turnkeep.following.events import FollowEvent
from turnkeep.following.partial import Partial, Piece, beyond, with_piece
from turnkeep.following.watcher import Snapshot, watcher_of
from turnkeep.model.deltas import UNNAMED
from turnkeep.model.entries import message_id
from turnkeep.model.messages import Message
from turnkeep.storage.catalog import State


class MustRead(Exception):
    """The next event takes a read of the database, which the caller has not allowed."""


class Follower:
    def __init__(self, view: View, after: str | None) -> None:
        self._uid = view.state.uid
        place = None if after is None else place_of(after, self._uid, view.id)
        self.feed = watcher_of(view.scope.db).feed(view)
        self.seen = self.feed.latest()
        self._events: deque[tuple[FollowEvent, Place]] = deque()
        self._told = self._place = place or Place(_past(self.seen))
        self._position: tuple[Partial | None, int] = (None, 0)
        self._has_running_call = False
        self._is_new = self._is_behind = True
        if place and place.anchor and self._fits(self.seen) and not self.feed.has_message(place.anchor):
            self._reset(self.seen)

    def poll(self, *, may_read: bool = True) -> FollowEvent | None:
        """The next event, or None until the feed has a later snapshot than `seen`."""
        while True:
            latest = self.feed.latest()
            if self._events and _past(latest) != self._place.past:
                self._events.clear()  # what waits here may have been redacted since
                self._place = self._told
            if self._events:
                event, self._told = self._events.popleft()
                event.cursor = cursor_of(self._told, self._uid)
                return event
            if latest is self.seen and not self._is_behind:
                return None
            self._catch_up(latest, may_read)
            self.seen = latest

    def _fits(self, snapshot: Snapshot) -> bool:
        place = self._place
        reach = place.step[0] if place.step else place.head
        return place.past == _past(snapshot) and reach <= snapshot.state.head

    def _say(self, event: FollowEvent, **changes: object) -> None:
        self._place = replace(self._place, **{"at_rest": False, **changes})
        self._events.append((event, self._place))

    def _reset(self, snapshot: Snapshot) -> None:
        self._place, self._position, self._is_behind = Place(_past(snapshot)), (None, 0), True
        self._events.clear()
        self._say(FollowEvent("reset"))

    def _catch_up(self, snapshot: Snapshot, may_read: bool) -> None:
        if not self._fits(snapshot):
            return self._reset(snapshot)
        place, state = self._place, snapshot.state
        # Whether a call is running shows only in the log, so a follower that is new must look once.
        may_have_changed = place.floor and (self._is_new or place.is_held != snapshot.is_held)
        if place.step or place.head < state.head or may_have_changed:
            self._step(snapshot, may_read)
        self._is_behind = self._place.head < state.head or bool(place.step)
        if self._is_behind:
            return None
        if not self._stream(snapshot):
            return self._reset(snapshot)
        is_winding_up = snapshot.is_held and (self._has_running_call or state.stopping)
        at_rest = not (snapshot.status in ("running", "unfinished") or is_winding_up or snapshot.input_is_due)
        if snapshot.status != self._place.status or (at_rest and not (self._events or self._place.at_rest)):
            self._say(
                FollowEvent("status", status=snapshot.status, reason=snapshot.reason), status=snapshot.status
            )
        if self._events:
            event, _ = self._events.pop()
            event.caught_up, event.at_rest = True, at_rest
            self._say(event, at_rest=at_rest)
        return None

    def _step(self, snapshot: Snapshot, may_read: bool) -> None:
        head, is_held, told = self._place.step or (snapshot.state.head, snapshot.is_held, 0)
        step = self.feed.step(snapshot, self._place, head, is_held, may_read)
        if step is None:
            raise MustRead
        for count, change in enumerate(step.changes[told:], told + 1):
            within = (step.head, is_held, count)
            if not isinstance(change, Message):
                self._say(FollowEvent("call", call=change), step=within)
                continue
            if change.role == "assistant":
                self._place, self._position = replace(self._place, shown=Shown()), (None, 0)
            event = FollowEvent("message", message=change, previous_ending=step.endings.get(change.id))
            self._say(event, step=within, anchor=change.id)
        self._place = replace(self._place, head=step.head, floor=step.floor, is_held=is_held, step=None)
        if self._events:
            self._events[-1] = (self._events[-1][0], self._place)
        self._has_running_call, self._is_new = step.has_running_call, False

    def _stream(self, snapshot: Snapshot) -> bool:
        """False if the text that was sent is no longer how the reply begins."""
        partial, (known, index) = snapshot.partial, self._position
        if partial is known:
            pieces: list[Piece] | None = partial.pieces[index : snapshot.pieces]
        else:
            pieces = beyond(self._place.shown, partial.nonce, partial.pieces[: snapshot.pieces])
        if pieces is None:
            return False
        self._position = (partial, snapshot.pieces)
        id = message_id(snapshot.state.head + 1, partial.nonce or UNNAMED)
        for (kind, part), run in groupby(pieces, lambda piece: piece[:2]):
            piece = Piece(kind, part, "".join(one.text for one in run))
            shown = with_piece(replace(self._place.shown, nonce=partial.nonce), piece)
            self._say(FollowEvent(kind, text=piece.text, message_id=id, index=part), shown=shown)
        return True


def _past(snapshot: Snapshot) -> tuple[int, int, int]:
    return snapshot.state.epoch, snapshot.state.revision, snapshot.state.last_jump


def cursor_at(state: State) -> str:
    """For someone who has read the session up to `state` by other means."""
    return cursor_of(Place((state.epoch, state.revision, state.last_jump), state.head), state.uid)


def events(follower: Follower, timeout: float | None) -> Generator[FollowEvent, None, None]:
    woken = threading.Event()
    while True:
        began = time.monotonic()
        while (event := follower.poll()) is None:
            woken.clear()
            with follower.feed.telling(woken.set, follower.seen):
                if not woken.wait(None if timeout is None else began + timeout - time.monotonic()):
                    return
        yield event
