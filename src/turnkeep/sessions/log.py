"""The low-level face of a session, for adapters of frameworks that run the agent loop themselves."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from turnkeep import providers
from turnkeep.engine import handover
from turnkeep.engine.content import messages_from
from turnkeep.engine.handover import CallChange, Handover
from turnkeep.engine.replies.heard import HeardReply
from turnkeep.engine.view import Scope
from turnkeep.engine.writer import Writer
from turnkeep.engine.writing.fence import Guest
from turnkeep.engine.writing.overtaking import Overtaken
from turnkeep.model.entries import Note
from turnkeep.model.errors import InvalidInput, InvalidState, SessionNotFound
from turnkeep.model.locks import new_rlock
from turnkeep.model.messages import Message
from turnkeep.model.usage import UsageFact
from turnkeep.model.values import plain
from turnkeep.state import checks
from turnkeep.state.entries import checked_key, kind_of
from turnkeep.storage import catalog
from turnkeep.storage.database import Conflict
from turnkeep.storage.maintenance.erasing import was_erased
from turnkeep.storage.record_lookup import SessionRecords

Given = Mapping[str, Any] | Callable[[list[Message]], Mapping[str, Any]] | None


class SessionLog:
    """A session's messages, and its `entries` of one name.

    From `Session.log` it writes under that session's lease. From `Store.log` it takes none: a write is
    refused while someone holds the lease, and a session that does not exist reads as empty.
    """

    def __init__(
        self,
        scope: Scope,
        id: str,
        name: str,
        writer: Writer | None,
        settle: Callable[[], object] = lambda: None,
    ) -> None:
        self.id, self._name, self._kind = id, name, kind_of(name)
        self._records = SessionRecords(scope.db, scope.codec, id, self._kind)
        self._scope, self._writer, self._settle = scope, writer, settle
        self._is_guest, self._was_erased = writer is None, False
        self._heard: HeardReply | None = None
        self._lock = new_rlock() if writer is None else writer.lock

    def version(self) -> str:
        """A token that every write and redaction changes. It is empty until the first write."""
        with self._lock:
            return _version(self._current())

    def context(self) -> list[Message]:
        """The messages that a model would see, with no repair."""
        with self._lock:
            writer, self._was_erased = self._current(), False
            return writer.conversation().context() if writer else []

    def items(self, format: str, *, last: int | None = None) -> list[dict[str, Any]]:
        """`context` in a provider's format, as `SessionReader.items` gives it, or its `last` messages."""
        context = self.context()
        if last is not None:
            context = context[max(len(context) - checks.count(last, "last"), 0) :]
        return providers.items(context, format)

    def messages(self) -> list[Message]:
        """Every message of every branch, in the order of writing."""
        with self._lock:
            writer = self._current()
            if writer is None or not writer.state.head:
                return []
            writer.log.damage = []
            [(_, entries)] = writer.log.read([(1, writer.state.head)])
            writer.report(writer.log.damage)
            return [entry for entry in entries if isinstance(entry, Message)]

    def get(self, *keys: str) -> dict[str, Any]:
        """The entries under those of the keys that have one."""
        return self._records.with_keys([checked_key(key) for key in keys])

    def entries(
        self, prefix: str = "", *, before: str | None = None, last: int | None = None
    ) -> dict[str, Any]:
        """The entries whose keys start with `prefix`, in key order; or the `last` ones `before` a key."""
        return self._records.with_prefix(
            checked_key(prefix),
            None if before is None else checked_key(before),
            None if last is None else checks.count(last, "last"),
        )

    def write(
        self,
        messages: Sequence[Any] = (),
        format: str | None = None,
        *,
        entries: Given = None,
        after: str | None = None,
        replacing: str | None = None,
        expect: str | None = None,
        calls: Mapping[str, CallChange] | None = None,
        usage: Sequence[UsageFact] = (),
        summary: str | None = None,
        keep_from: str | None = None,
        ends_turn: bool = False,
    ) -> tuple[list[Message], str]:
        """Add messages and set entries, all or nothing. Returns the stored messages and the new version.

        `entries` may be a function of the messages, once they have ids; None removes a key. The messages
        follow the end of the active branch; or the message `after`, on any branch ("" for none); or take
        the place of the message `replacing` and all after it. If the version is not `expect`, nothing is
        written, and `InvalidState` has the code "log_changed".

        `calls` gives unanswered calls a status, by the provider's id. `usage` counts requests, each key
        once. A `summary` takes the place of the context so far, or of that before the message `keep_from`.
        With `ends_turn` no reply is needed, whatever the conversation ends in.
        """
        given = Handover(after, replacing, calls or {}, usage, summary, keep_from, bool(ends_turn))
        given.check()
        changes = functools.partial(_changes, entries)
        with self._lock:
            is_stale = self._writer is None or expect not in (None, _version(self._writer))
            while True:
                parsed = _parsed(messages, format)
                writer = self._ready(expect) if is_stale or not self._is_guest else self._writer
                assert writer is not None
                # A redaction that this write is the first to meet must still make the caller read again.
                revision = writer.state.revision
                try:
                    stored = handover.commit(writer, self._kind, parsed, changes, given, self._live())
                    return stored, _version(writer, revision)
                except (Conflict, SessionNotFound, Overtaken) as error:
                    if not (self._is_guest or isinstance(error, Overtaken)):
                        raise
                    is_stale = True

    def stream(self, text: str, *, reasoning: bool = False) -> None:
        """Record more of the reply under way, for followers and against a kill. It needs the lease.

        The next `write` of a reply takes the place of this text. If none comes, it is kept as interrupted,
        for display alone.
        """
        with self._lock:
            if self._is_guest or self._writer is None:
                raise InvalidState("stream() needs the lease; get the log from session.log()")
            self._heard = self._live() or HeardReply(self._writer).__enter__()
            self._heard.write(text, reasoning=reasoning)

    def end_stream(self, *, keep: bool = True) -> None:
        """No reply will be written for the streamed text. Keep it as interrupted, or drop it."""
        with self._lock:
            if (heard := self._live()) is None:
                return
            if keep:
                heard.cut_short()
            else:
                assert self._writer is not None
                self._writer.commit_stream("reply", [Note("", None)], None)
                heard.give_way()

    def _live(self) -> HeardReply | None:
        return self._heard if self._heard and self._heard.is_open else None

    def _current(self) -> Writer | None:
        writer = self._writer
        if not self._is_guest:
            assert writer is not None
            writer.sync()
            return writer
        state = catalog.find(self._scope.db, self._scope.namespace, self.id)
        if writer and (state is None or state.uid != writer.state.uid):
            self._was_erased = was_erased(self._scope.db, writer.state.uid)
        if state is None or state.deleted_at:
            self._writer = None
        elif writer and (writer.state.log, writer.state.uid) == (state.log, state.uid):
            writer.adopt(state)
        else:
            self._writer = Writer(self._scope, self.id, state, Guest())
        return self._writer

    def _ready(self, expect: str | None) -> Writer:
        while True:
            writer = self._current()
            if self._was_erased:  # what the caller is about to write goes on from what was erased
                self._was_erased = False
                raise SessionNotFound(
                    f"session {self.id!r} has been erased; begin it anew", code="session_erased"
                )
            if writer is None and self._create():
                continue
            if writer is None or (self._is_guest and not Guest.admits(writer.state)):
                self._settle()  # what a crash left; or it raises, as for a busy or a deleted session
            elif expect not in (None, _version(writer)):
                raise InvalidState(
                    f"session {self.id!r} has changed since it was read; read it again", code="log_changed"
                )
            else:
                return writer

    def _create(self) -> bool:
        """Whether the session is there now, and not in the trash. No lease is taken, not even briefly."""
        db, codec = self._scope.db, self._scope.codec
        new = catalog.NewSession(id=self.id, directory=checks.normal_directory(os.curdir), source=self._name)
        with suppress(Conflict):  # the write that follows syncs this one too
            db.write("create", lambda tx: catalog.insert(tx, codec, new), durable=False)
        return self._current() is not None

    def __repr__(self) -> str:
        return f"<turnkeep.SessionLog {self.id!r}>"


def _version(writer: Writer | None, revision: int | None = None) -> str:
    if writer is None or not writer.state.head:
        return ""
    state = writer.state
    revision = state.revision if revision is None else revision
    return f"{state.uid.hex()[:12]}.{state.epoch:x}.{state.head}.{revision}"


def _parsed(messages: Sequence[Any], format: str | None) -> list[Message]:
    parsed = messages_from(messages, format)
    if any(message.key is not None for message in parsed):
        raise InvalidInput("write() takes no message with a key; add it with Session.append")
    return parsed


def _changes(given: Given, messages: list[Message]) -> dict[str, Any]:
    if callable(given):
        given = given(messages)
    if given is not None and not isinstance(given, Mapping):
        raise InvalidInput(f"`entries` is a dict from key to value, not a {type(given).__name__}")
    return {checked_key(key): plain(value) for key, value in given.items()} if given else {}
