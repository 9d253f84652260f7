"""A session as this process sees it: where its log stands, and the context loaded from it."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from turnkeep import providers
from turnkeep.engine.interrupts import unlock_after_fork
from turnkeep.engine.loaded import Loaded
from turnkeep.engine.recent import Recent
from turnkeep.history.branches import Tree
from turnkeep.history.context import Context
from turnkeep.history.conversation import Conversation
from turnkeep.history.media import with_encodings
from turnkeep.model.deltas import UNNAMED
from turnkeep.model.entries import Damage, Entry, Note, message_id, number_of
from turnkeep.model.errors import InvalidInput, InvalidState, MissingExtra, NotFound, SessionNotFound
from turnkeep.model.locks import new_rlock
from turnkeep.model.messages import Message, ToolCall
from turnkeep.model.prices import Prices
from turnkeep.model.turn import Ending, TurnStatus, shown_status
from turnkeep.providers import SentRequest
from turnkeep.storage import catalog, identity, leases, statuses
from turnkeep.storage.catalog import State
from turnkeep.storage.codec import Codec, Damaged, Filter
from turnkeep.storage.database import Database, Source, Transaction
from turnkeep.storage.log import note_places, streams
from turnkeep.storage.log.reading import Log, Run, Span, clip, contains, note_mark
from turnkeep.storage.records import Records

if TYPE_CHECKING:
    from turnkeep.telemetry import Telemetry

T = TypeVar("T")

LAST_REQUEST = "last_request"
STOP_REQUEST = "stop"


class Commit(NamedTuple):
    """What a writer has stored. Observers hear of it under the writer's lock, so they must be quick."""

    view: "View"
    name: str
    entries: Sequence[Entry]  # they end at the view's head; none for deltas and records
    seconds: float


def telemetry_of(asked: object) -> "Telemetry | None":
    if asked is False:
        return None
    if asked is not True and asked != "content":
        raise InvalidInput(f"telemetry is True, False or 'content', not {asked!r:.40}")
    try:
        from turnkeep.telemetry import Telemetry
    except ImportError as error:
        raise MissingExtra.needed_by("Telemetry", "otel") from error
    return Telemetry(with_content=asked == "content")


def trace_commit(commit: Commit) -> None:
    if trace := commit.view.trace:
        trace.committed(commit.name, commit.entries, commit.seconds, commit.view.state.status)


class Scope(NamedTuple):
    """A namespace of a database, and how sessions in it are written."""

    db: Database
    codec: Codec
    delta_window: float = 0
    keep_reasoning: bool = True
    observers: Sequence[Callable[[Commit], None]] = ()
    recent: Recent | None = None
    prices: Prices = Prices()
    telemetry: "Telemetry | None" = None

    @property
    def namespace(self) -> str:
        return self.codec.namespace

    def for_task(self) -> "Scope":
        """For one piece of work that reads log numbers and then acts on them. A failover stops it."""
        return self._replace(db=identity.for_task(self.db))

    def storable(self, entry: Entry, filter: Filter | None = None) -> Entry:
        """`entry` without what this store is to keep out. A writer gives its own, wider `filter`."""
        if isinstance(entry, Message):
            entry = with_encodings(entry if self.keep_reasoning else providers.without_reasoning(entry))
        filter = filter or self.codec.filter
        return filter.entry(entry) if filter else entry


class View:
    def __init__(self, scope: Scope, id: str, state: State) -> None:
        self.scope, self.id, self.state = scope, id, state
        # Whatever goes through this checks that the log is still this session's. `scope.db` does not.
        look = partial(_new_epoch, weakref.ref(self), scope.db, id, state)
        self.db = identity.for_log(scope.db, state.log, state.uid, state.epoch, look)
        self.codec = scope.codec.of(scope.namespace)  # its own, since a redaction adds to a writer's filter
        self.trace = scope.telemetry.of(id, scope.namespace) if scope.telemetry else None
        self.lock = new_rlock()
        self.log = self.log_in(self.db)
        self.damage: list[Damage] = []
        self._loaded = Loaded()
        self._note_places: dict[str, tuple[int, note_places.Place]] = {}  # each with the revision it is of
        unlock_after_fork(self)

    def log_in(self, source: Source) -> Log:
        return Log(source, self.codec, self.state.log, self.state.base)

    def records(self, kind: str, type: type[T]) -> Records[T]:
        return Records(self.codec, self.state.log, kind, type)

    def write(self, name: str, work: Callable[[Transaction], T]) -> T:
        """Run `work` with the session's row locked. Writers and controls may; a reader may not."""
        raise self.needs_lease()

    def needs_lease(self) -> InvalidState:
        return InvalidState(
            f"this handle on session {self.id!r} cannot make that change; use the session from store.resume",
            code="needs_lease",
        )

    def last_sent(self, source: Source | None = None) -> SentRequest | None:
        try:
            return self.records(LAST_REQUEST, SentRequest).get(source or self.db)
        except Damaged:
            return None  # only a comparison is lost, and the next request replaces the record

    @property
    def is_loaded(self) -> bool:
        return self._loaded.conversation is not None

    def sync(self) -> None:
        """Make sure the view is current. Only a writer can know that without asking."""
        self.refresh()

    def look(self) -> None:
        """`sync`, and also hear of a stop or a decision, which can come under a lease too."""
        self.refresh()

    def refresh(self) -> None:
        """Catch up with the database, reading only what is new."""
        self.adopt(self.stored_state())

    def stored_state(self) -> State:
        """Where the session stands in the database. Raises `SessionNotFound` if it is no longer there."""
        return _stored_state(self.scope.db, self.id, self.state)

    def adopt(self, state: State) -> None:
        # Nothing counts as loaded meanwhile, in case a read fails or a Ctrl-C lands.
        old, conversation, self._loaded.conversation = self.state, self._loaded.conversation, None
        same_branch = (old.last_jump, old.context_start) == (state.last_jump, state.context_start)
        same_past = (old.revision, old.epoch) == (state.revision, state.epoch) and state.head >= old.head
        if not (same_branch and same_past):
            self.forget()
            conversation = None
        elif state.head > old.head:
            self._loaded.notes.clear()
        self.state = state
        if conversation and state.head > old.head:
            conversation = self.fold(self._read([(old.head + 1, state.head)]), conversation)
        self._loaded.conversation = conversation

    def forget(self) -> None:
        """Drop what is loaded; the next use reads it again."""
        self._loaded.forget()

    def conversation(self) -> Conversation:
        if self._loaded.conversation is None:
            self._loaded.conversation = self.load(self.state)
        self.mark_abandoned(self._loaded.conversation)
        return self._loaded.conversation

    def load(self, state: State) -> Conversation:
        self.log.damage = []
        spans = self.branch(state.context_start, state)
        if state is self.state:
            self._loaded.stored_bytes = 0
        conversation = self.fold(self._read(spans) if state is self.state else self.log.read(spans))
        conversation.acts += [(damage.last, "damage") for damage in self.log.damage]
        self.report(self.log.damage)
        return conversation

    def _read(self, spans: list[Span]) -> list[Run]:
        """Entries that end at the head, and that are to stay in memory."""
        before = self.log.bytes_read
        runs = self.log.read(spans)
        self._loaded.stored_bytes += self.log.bytes_read - before
        self._loaded.last_entry = runs[-1].entries[-1] if runs else None
        return runs

    def report(self, found: list[Damage]) -> None:
        """Damage is passed over, but never in silence."""
        for damage in found:
            if damage not in self.damage:
                import logging

                self.damage.append(damage)
                logging.getLogger("turnkeep").warning(
                    "session %r: entries %d to %d are damaged (%s); run `turnkeep doctor`",
                    *(self.id, damage.first, damage.last, damage.reason),
                )

    @staticmethod
    def fold(runs: Iterable[Run], conversation: Conversation | None = None) -> Conversation:
        conversation = conversation or Conversation()
        for first, entries in runs:
            conversation.apply(first, entries)
        return conversation

    def mark_abandoned(self, conversation: Conversation) -> list[ToolCall]:
        """A call that the log shows running, and that nobody is running, has an unknown outcome."""
        calls = [call for call in conversation.running() if not self.is_running(call.key)]
        for call in calls:
            call.status = "unknown"
        return calls

    def is_running(self, key: str) -> bool:
        return self.is_held()

    def is_held(self) -> bool:
        return leases.is_held(self.db, self.state)

    def logged_status(self) -> TurnStatus:
        return self.state.status or statuses.worked_out(self.db, self.codec, self.state)

    def status(self) -> TurnStatus:
        while True:
            state, is_held = self.state, self.is_held()
            if state.token and not is_held:  # the writer has died, or has just finished
                self.refresh()
            if (state.token, state.head) == (self.state.token, self.state.head):
                return shown_status(
                    self.logged_status(), is_held=is_held, has_inputs=bool(state.pending_inputs)
                )

    def last_round(self) -> Conversation:
        return self._loaded.conversation or statuses.last_round(self.db, self.codec, self.state)

    def ending(self) -> Ending | None:
        if self.state.stopping:
            try:
                return self.records(STOP_REQUEST, Ending).get(self.db) or Ending("stopped")
            except Damaged as error:  # the stop stands all the same
                self.report([Damage(0, 0, f"who stopped the turn: {error.reason}")])
                return Ending("stopped")
        return self.last_round().ending if self.logged_status() in ("stopped", "failed") else None

    def branch(self, floor: int = 1, state: State | None = None) -> list[Span]:
        """The active branch from entry `floor` on. Every view of the session selects it here."""
        state = state or self.state
        if state.last_jump < floor:
            return clip([(1, state.head)], floor)
        return self.log.branch(state.head, floor)

    def tree(self) -> Tree:
        return Tree(self.log.jumps(self.state.head), self.state.head, self.state.base)

    def unfinished_reply(self) -> Message | None:
        """The reply that a writer is streaming, or was when it died."""
        if not self.state.streaming:
            return None
        draft = streams.load(self.db, self.codec, self.state.log)[0]
        message = draft.message()
        message.id = message_id(self.state.head + 1, draft.nonce or UNNAMED)
        if self.state.stopping or self.is_held():
            message.stopped, message.live = bool(self.state.stopping), not self.state.stopping
            message.interrupted = False
        for index, part in enumerate(message.parts):
            if isinstance(part, ToolCall):
                part.key = f"{message.id}-{index}"
        return message if message.parts else None

    def context(self) -> Context:
        conversation = self.conversation()
        messages = conversation.snapshot()
        if reply := self.unfinished_reply():
            messages.append(reply)
        evictions = {id: paths.copy() for id, paths in conversation.evictions.items() if paths}
        state = self.state
        acts = sorted(conversation.acts)
        return Context(messages, evictions, state.head, acts, state.revision, state.kind, conversation.prefix)

    def message(self, id: str) -> Message:
        """The message with this id, on any branch."""
        if isinstance(id, Message):
            raise InvalidInput("give the message's id, as in `message.id`, not the message itself")
        number = number_of(id) if isinstance(id, str) else 0
        entry = self.log.entry(number) if number <= self.state.head else None
        if not isinstance(entry, Message) or entry.id != id:
            raise NotFound(
                f"session {self.id!r} has no message {id!r:.80}; take an id from its transcript",
                code="message_not_found",
            )
        return entry

    def is_active(self, number: int) -> bool:
        return contains(self.branch(number), number)

    def note(self, name: str, type: type[T]) -> T | None:
        """The latest value noted under `name` on the active branch."""
        with self.lock:
            self.sync()
            if name not in self._loaded.notes:
                self._loaded.notes[name] = self._latest_note(name)
            value = self._loaded.notes[name]
        return None if value is None else typed(value, type)

    def _latest_note(self, name: str) -> Any:
        value, place = note_places.find(self.log, self.state, name)
        if place:
            self._note_places[name] = self.state.revision, place
        return value

    def keep_note_places(self, tx: Transaction) -> None:
        """Spare later readers the walks that this view has made, unless a redaction has come since."""
        if self._note_places and (state := catalog.state_of(tx, self.state.log)):
            for name, (revision, place) in self._note_places.items():
                if revision == state.revision:
                    note_places.keep(tx, self.log, name, place)

    def notes(self, name: str, spans: list[Span]) -> Iterator[tuple[int, Note]]:
        """The notes of that name within `spans`, with their numbers, newest first."""
        for number in self.log.marked(note_mark(name), spans):
            if not isinstance(note := self.log.entry(number), Note):
                raise Damaged(f"entry {number} of session {self.id!r}")
            yield number, note

    def entries_until(self, spans: list[Span], stop: Callable[[Entry], bool]) -> list[Run]:
        """Read `spans` in steps, until a step holds an entry that satisfies `stop`."""
        runs = []
        for run in self.log.walk(spans):
            runs.append(run)
            if any(map(stop, run.entries)):
                break
        return runs


def _stored_state(db: Database, id: str, known: State) -> State:
    state = catalog.state_of(db, known.log)
    if state is None or state.uid != known.uid:
        raise SessionNotFound(f"session {id!r} has been removed from the store, or was lost in a failover")
    return state


def _new_epoch(reference: "weakref.ref[View]", db: Database, id: str, known: State) -> int:
    view = reference()
    return (view.stored_state() if view else _stored_state(db, id, known)).epoch


def noted(name: str, value: Any, time_ms: int) -> Note:
    """A note holding a struct or plain value, in the form that `typed` reads back."""
    return Note(name, msgspec.to_builtins(value, builtin_types=(bytes,)), time_ms)


def typed(value: Any, type: type[T]) -> T:
    try:
        return msgspec.convert(value, type, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise Damaged(f"a note: {error}") from error
