"""The user's choices for a session, and where they had got to in it."""

from typing import Any, TypedDict, Unpack

from msgspec import Struct

from turnkeep.engine import access
from turnkeep.engine.later import Later
from turnkeep.engine.view import View, noted
from turnkeep.model.entries import now_ms
from turnkeep.model.errors import TurnkeepError
from turnkeep.model.limits import checked_id
from turnkeep.model.locks import new_lock
from turnkeep.state import at_exit, checks
from turnkeep.storage.database import Transaction
from turnkeep.storage.maintenance.retention import CHOICES_NOTE as CHOICES_NOTE

PREFERENCE = "preference"
WINDOW_SECONDS = 0.25


class Preferences(Struct, frozen=True, kw_only=True):
    """None is "not chosen". Names are kept as given, whether or not their provider can be reached."""

    provider: str | None = None
    model: str | None = None
    profile: str | None = None
    speed: str | None = None
    thinking: bool | None = None
    effort: str | None = None
    mode: str | None = None
    draft: Any = None
    scroll: Any = None


class Choices(TypedDict, total=False):
    provider: str | None
    model: str | None
    profile: str | None
    speed: str | None
    thinking: bool | None
    effort: str | None
    mode: str | None


class SessionPreferences:
    """`session.preferences`. The mode, draft and scroll position stay put; the rest follow the branch."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._records = view.records(PREFERENCE, object)
        self._lock = new_lock()  # not the session's, so that typing never waits for the disk
        self._unsaved: dict[str, Any] = {}
        self._failure: TurnkeepError | None = None

    def get(self) -> Preferences:
        with self._view.lock:
            values = self._choices() | dict(self._records.items(self._view.db)) | self._unsaved
        # A newer release may know more of them.
        known = {name: values.get(name) for name in Preferences.__struct_fields__}
        return Preferences(**checks.storable(known))

    def set(self, **choices: Unpack[Choices]) -> None:
        """Change these choices and keep the others, all or nothing. None clears one."""
        checks.only_known(choices, Choices.__annotations__, "a preference")
        for name, value in choices.items():
            if value is not None:
                checks.of_type(value, bool, name) if name == "thinking" else checked_id(value, name)
        changes: dict[str, Any] = dict(choices)
        # A mode can stand for permissions, which a rewind must not bring back.
        unbranched = {"mode": changes.pop("mode")} if "mode" in changes else {}
        writer = access.leased(self._view)
        with writer.lock:
            old = self._choices()
            new = {name: value for name, value in (old | changes).items() if value is not None}
            notes = [noted(CHOICES_NOTE, new, now_ms())] if new != old else []
            if notes or unbranched:
                writer.commit("preferences", notes, lambda tx: self._put(tx, unbranched))

    def set_draft(self, draft: object) -> None:
        """Keep what is typed but not sent: text, or any JSON value. It is saved a moment later."""
        self._defer("draft", draft)

    def set_scroll(self, position: object) -> None:
        """Keep the scroll position, as any JSON value. It is saved a moment later."""
        self._defer("scroll", position)

    def flush(self) -> None:
        """Save the draft and the scroll position now."""
        with self._view.lock:
            with self._lock:
                values, self._failure = self._unsaved.copy(), None
                _drafts.discard(self._view.scope.db, self)
            if values:
                self._view.write("draft", lambda tx: self._put(tx, values))
            with self._lock:
                self._unsaved = {
                    name: value
                    for name, value in self._unsaved.items()
                    if name not in values or values[name] is not value
                }
                if not self._unsaved:
                    at_exit.unregister(self.flush)

    def _defer(self, name: str, value: object) -> None:
        writer = access.leased(self._view)
        writer.check_lease()
        value = checks.storable(value)
        with self._lock:
            self._unsaved = self._unsaved | {name: value}
            writer.underway.before_close(PREFERENCE, self._close)
            at_exit.register(self.flush)
            _drafts.add(writer.scope.db, self, WINDOW_SECONDS)
            failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _flush_in_background(self) -> None:
        writer = access.leased(self._view)
        if not writer.lock.acquire(timeout=0.01):  # one busy session must not hold up the others' drafts
            _drafts.add(writer.scope.db, self, 0.01)
            return
        try:
            self.flush()
        except TurnkeepError as error:
            self._failure = error  # the values stay queued, and the next call raises this
            if not writer.holds_lease:
                at_exit.unregister(self.flush)
        finally:
            writer.lock.release()

    def _close(self) -> None:
        try:
            self.flush()
        finally:
            at_exit.unregister(self.flush)

    def _choices(self) -> dict[str, Any]:
        return self._view.note(CHOICES_NOTE, dict[str, Any]) or {}

    def _put(self, tx: Transaction, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self._records.put(tx, name, value)


def _flush_all(due: list[SessionPreferences]) -> None:
    for preferences in due:
        preferences._flush_in_background()


_drafts = Later("turnkeep-drafts", _flush_all)
