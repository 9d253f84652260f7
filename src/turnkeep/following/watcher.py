"""One thread a store and process looks at all followed sessions, with one query however many they are.

It polls: `NOTIFY` would serialise the commits of deltas, and `LISTEN` does not pass a transaction pooler.
"""

import os
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple

from msgspec.structs import replace

from turnkeep.engine.view import View
from turnkeep.following.cursors import Place, Shown
from turnkeep.following.partial import Partial
from turnkeep.following.steps import Step, take_step
from turnkeep.model.errors import NotFound, SessionNotFound, StorageError
from turnkeep.model.locks import new_lock
from turnkeep.model.turn import TurnStatus, shown_status
from turnkeep.storage import leases, watching
from turnkeep.storage.catalog import State
from turnkeep.storage.database import Database
from turnkeep.storage.log import streams
from turnkeep.storage.processes import start_thread

POLL_SECONDS = 0.015
_DEATH_POLL_SECONDS = 0.2
_STEPS_KEPT = 4


class Snapshot(NamedTuple):
    state: State
    is_held: bool
    status: TurnStatus
    reason: str | None
    input_is_due: bool
    partial: Partial
    pieces: int  # of `partial`, which may have grown since


class Feed:
    """One followed session. It is watched for as long as a follower refers to it."""

    def __init__(self, view: View) -> None:
        self._scope, self._id, self._uid = view.scope, view.id, view.state.uid
        self.seen = watching.Seen(view.state.log)
        self.snapshot: Snapshot | None = None
        self.error: Exception | None = None
        self._wakers: set[Callable[[], None]] = set()
        self._steps: dict[tuple[object, ...], Step] = {}
        self._reading = new_lock()

    def latest(self) -> Snapshot:
        if self.error:
            raise copy(self.error)  # each follower gets a traceback of its own
        assert self.snapshot is not None
        return self.snapshot

    @contextmanager
    def telling(self, wake: Callable[[], None], seen: Snapshot) -> Iterator[None]:
        """Calls `wake`, on any thread, once there is something later than `seen`."""
        self._wakers.add(wake)
        try:
            if self.error or self.snapshot is not seen:
                wake()
            yield
        finally:
            self._wakers.discard(wake)

    def step(self, snapshot: Snapshot, place: Place, head: int, is_held: bool, may_read: bool) -> Step | None:
        """Followers that keep up take the same steps, and share the reads."""
        key = (replace(place, status="", at_rest=False, shown=Shown(), step=None), head, is_held)
        if not may_read:
            return self._steps.get(key) if place.status else None
        if not place.status:
            return take_step(self._view(snapshot.state), place, head, is_held)
        with self._reading:
            if (step := self._steps.get(key)) is None:
                step = take_step(self._view(snapshot.state), place, head, is_held)
                self._steps = dict([*self._steps.items(), (key, step)][-_STEPS_KEPT:])
            return step

    def has_message(self, id: str) -> bool:
        try:
            return bool(self._view(self.latest().state).message(id))
        except NotFound:
            return False

    def _view(self, state: State) -> View:
        return View(self._scope, self._id, state)

    def extend(self, rows: Sequence[watching.DeltaRow]) -> None:
        assert self.snapshot is not None
        partial = self._with_rows(self.snapshot.partial, rows)
        if partial is not self.snapshot.partial or len(partial.pieces) > self.snapshot.pieces:
            self._publish(self.snapshot._replace(partial=partial, pieces=len(partial.pieces)))

    def renew(self, found: watching.Whole | None) -> bool:
        """False if it must be read once more: a writer that seems dead may just have finished."""
        if found is None or found.state.uid != self._uid or found.state.deleted_at:
            raise SessionNotFound(f"session {self._id!r} has been deleted", code="session_deleted")
        state, view = found.state, self._view(found.state)
        is_held, is_repeat = leases.is_held(view.db, state), found.stamp == self.seen.stamp
        self.seen = watching.Seen(state.log, found.stamp)
        if state.token and not is_held and not is_repeat:
            return False
        status = shown_status(view.logged_status(), is_held=is_held, has_inputs=bool(state.pending_inputs))
        ending = view.ending() if status == "failed" else None
        partial = self._with_rows(Partial(), found.rows)
        reason = ending.reason if ending else None
        self._publish(
            Snapshot(state, is_held, status, reason, found.input_is_due, partial, len(partial.pieces))
        )
        return True

    def _with_rows(self, partial: Partial, rows: Sequence[watching.DeltaRow]) -> Partial:
        if rows:
            self.seen = self.seen._replace(next_row=rows[-1][0] + 1, last_size=len(rows[-1][1]))
        for deltas in streams.decoded(self._scope.codec, self.seen.log, rows):
            partial = partial.with_deltas(deltas or ())
        return partial

    def writer_has_died(self) -> bool:
        snapshot = self.snapshot
        return bool(snapshot and snapshot.is_held and not leases.is_held(self._scope.db, snapshot.state))

    def fail(self, error: Exception) -> None:
        self.error = error.with_traceback(None)
        self._publish(self.snapshot)

    def _publish(self, snapshot: Snapshot | None) -> None:
        self.snapshot = snapshot
        for wake in self._wakers.copy():
            wake()


class Watcher:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._feeds: weakref.WeakValueDictionary[bytes, Feed] = weakref.WeakValueDictionary()
        self._lock = new_lock()
        self._is_running = False

    def feed(self, view: View) -> Feed:
        """Read afresh, since another worker's cursor may be ahead of the last look."""
        with self._lock:
            feed = self._feeds.get(uid := view.state.uid)
            if feed is None or feed.error:
                feed = Feed(view)
            self._look([feed], for_deaths=True)
            self._feeds[uid] = feed
            if not self._is_running:
                start_thread("turnkeep-follow", self._watch)
                self._is_running = True
            return feed

    def _watch(self) -> None:
        worked_at = checked_at = time.monotonic()
        pause = POLL_SECONDS
        while True:
            time.sleep(pause)
            with self._lock:
                began = time.monotonic()
                if not (feeds := [feed for feed in self._feeds.values() if not feed.error]):
                    self._is_running = False
                    return
                try:
                    for_deaths = began - checked_at >= _DEATH_POLL_SECONDS
                    self._look(feeds, for_deaths)
                    worked_at, checked_at = began, began if for_deaths else checked_at
                except Exception as error:
                    may_pass = isinstance(error, StorageError) and not self._db.closed
                    if not may_pass or time.monotonic() - worked_at > self._db.settings.timeout:
                        _fail(feeds, error)
                del feeds  # they go when their last follower does
            took = time.monotonic() - began
            pause = min(max(POLL_SECONDS - took, took), _DEATH_POLL_SECONDS)  # half a core at most

    def _look(self, feeds: list[Feed], for_deaths: bool) -> None:
        known = [feed.seen for feed in feeds if feed.snapshot]
        news, stale = watching.news(self._db, known) if known else {}, []
        for feed in feeds:
            rows = news.get(feed.seen.log, [])
            if rows is None or not feed.snapshot or (for_deaths and feed.writer_has_died()):
                stale.append(feed)
            elif rows:
                feed.extend(rows)
        while stale:
            found = watching.whole(self._db, [feed.seen.log for feed in stale])
            stale = [feed for feed in stale if not _renewed(feed, found.get(feed.seen.log))]


def _renewed(feed: Feed, found: watching.Whole | None) -> bool:
    try:
        return feed.renew(found)
    except SessionNotFound as error:
        feed.fail(error)
        return True
    except BaseException:
        feed.seen = watching.Seen(feed.seen.log)  # or the next look would take it for up to date
        raise


def _fail(feeds: list[Feed], error: Exception) -> None:
    for feed in feeds:
        feed.fail(error)


_watchers: weakref.WeakValueDictionary[tuple[int, int], Watcher] = weakref.WeakValueDictionary()


def watcher_of(db: Database) -> Watcher:
    """A watcher lives as long as its thread, which a forked child does not have."""
    return _watchers.setdefault((os.getpid(), id(db)), Watcher(db))
