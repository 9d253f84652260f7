"""The door for front ends: what `cli`, `web` and the exporters need beyond the public API. Not public.

Higher layers load on first use, because `turnkeep list` starts in half the time without them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from turnkeep.model.entries import Damage, Entry, number_of
from turnkeep.model.messages import Message
from turnkeep.storage import catalog, leases, overview
from turnkeep.storage.catalog import stored_namespace as stored_namespace
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Database, Settings
from turnkeep.storage.encryption import opening
from turnkeep.storage.encryption.keys import key_from_environment as key_from_environment
from turnkeep.storage.failures import is_absent as is_absent
from turnkeep.storage.migrate import Progress, known_migrations
from turnkeep.storage.overview import Project as Project
from turnkeep.storage.target import MEMORY as MEMORY
from turnkeep.storage.target import Target as Target
from turnkeep.storage.target import connect, is_postgres, open_database
from turnkeep.storage.target import label_of as label_of
from turnkeep.storage.target import resolve_target as resolve_target

if TYPE_CHECKING:
    from turnkeep.files.checkpoints import Checkpoint
    from turnkeep.model.info import SessionInfo
    from turnkeep.model.reports import Checkup
    from turnkeep.providers import History
    from turnkeep.search.finding import Search
    from turnkeep.sessions.reader import SessionReader
    from turnkeep.sessions.store import Store
    from turnkeep.state.usage import UsageReport as UsageReport
    from turnkeep.storage.copying.stores import CopyReport as CopyReport
    from turnkeep.storage.copying.stores import OnProgress as OnProgress
    from turnkeep.storage.copying.stores import Skipped as Skipped
    from turnkeep.upkeep.pruning import Plan


class StoreFacts(NamedTuple):
    """One namespace. Directories are taken as stored: they may be another machine's."""

    db: Database
    codec: Codec

    @classmethod
    def of(cls, store: Store) -> StoreFacts:
        return cls(store._db, store._scope.codec)

    @classmethod
    def open(cls, target: Target, namespace: str, read_only: bool = True) -> StoreFacts:
        key, db = key_from_environment(), open_database(target, Settings(read_only=read_only))
        try:
            return cls(db, opening.open_codec(db, key, stored_namespace(namespace)))
        except BaseException:
            db.close()
            raise

    def close(self) -> None:
        self.db.close()

    @property
    def file(self) -> str | None:
        return self.db.file

    def sessions(self, limit: int | None, **filters: Any) -> list[SessionInfo]:
        return catalog.page(self.db, self.codec, limit=limit, **filters)

    def ids_starting_with(self, prefix: str, limit: int) -> list[str]:
        return catalog.ids_starting_with(self.db, self.codec.namespace, prefix, limit)

    def projects(self, since_us: int = 0, **filters: bool | str | None) -> list[Project]:
        return overview.projects(self.db, self.codec, since_us, **filters)

    def sources(self) -> list[str]:
        return overview.sources(self.db, self.codec.namespace)

    def forks(self) -> dict[str, Iterator[SessionInfo]]:
        """By the id of the session that they came from. Each is read when it is reached."""
        found = overview.forks(self.db, self.codec.namespace).items()
        return {
            id: filter(None, (catalog.info_of(self.db, self.codec, log) for log in logs))
            for id, logs in found
        }

    def unindexed(self) -> int:
        from turnkeep.search.indexing import waiting

        return waiting(self.db, self.codec.namespace)

    def relinking_hint(self, directory: str) -> str | None:
        from turnkeep.engine.view import Scope
        from turnkeep.state.relinking import hint

        return hint(Scope(self.db, self.codec), directory)


class SessionFacts:
    """A session as its reader last saw it."""

    def __init__(self, reader: SessionReader) -> None:
        self._view = reader._view
        self.message, self.is_active = self._view.message, self._view.is_active
        self.unfinished_reply = self._view.unfinished_reply

    @property
    def state(self) -> catalog.State:
        return self._view.state

    @property
    def damage(self) -> list[Damage]:
        return self._view.damage

    def has_writer(self) -> bool:
        return leases.is_held(self._view.db, self.state)

    def entry(self, number: int) -> Entry | None:
        return self._view.log.entry(number) if 0 < number <= self.state.head else None

    def active_prompt(self, id: str) -> Message:
        from turnkeep.engine.branching import active_prompt

        return active_prompt(self._view, id)

    def last_message_after(self, number: int) -> Message | None:
        """The newest message on the branch that holds that entry."""
        log = self._view.log
        runs = log.walk(log.branch(self._view.tree().tip_after(number) or number), backwards=True)
        return next((e for run in runs for e in reversed(run.entries) if isinstance(e, Message)), None)

    def last_message_up_to(self, number: int) -> Message | None:
        """On the branch that ends at that entry, whether or not it is the active one."""
        log = self._view.log
        runs = log.walk(log.branch(number), backwards=True)
        found = (e for run in runs for e in reversed(run.entries) if isinstance(e, Message))
        return next((message for message in found if message.audience != "model"), None)

    def cursor(self) -> str:
        """For `Store.follow`, to hear only what comes from now on."""
        from turnkeep.following.follower import cursor_at

        return cursor_at(self.state)

    def alternatives(self, messages: list[Message]) -> dict[str, list[str]]:
        """By message id, the siblings of those of a page's messages at which branches part."""
        from turnkeep.engine.alternatives import siblings

        view = self._view
        targets = (
            sorted(target for target, _ in view.log.jumps(view.state.head).values())
            if view.state.last_jump
            else []
        )
        found, previous = {}, 0
        for message in messages:
            number, is_said = (
                number_of(message.id),
                message.is_prompt or message.role in ("assistant", "tool"),
            )
            if is_said and number <= view.state.head:
                may_part = bisect_left(targets, previous) < bisect_left(targets, number)
                if may_part and len(ids := siblings(view, message.id, starts_only=True)) > 1:
                    found[message.id] = ids
                previous = number
        return found

    def durations(self, keys: list[str]) -> dict[str, float]:
        return overview.durations(self._view.db, self.state.log, keys)

    def edits(self, after: int, until: int) -> list[Checkpoint]:
        from turnkeep.files.checkpoints import checkpoints_after

        with self._view.lock:
            return [edit for _, edit in checkpoints_after(self._view, after, until)]

    def active_branch(self) -> tuple[list[tuple[int, Entry]], Message | None]:
        """Its entries with their numbers, and the reply under way."""
        with (view := self._view).lock:
            view.sync()
            view.log.damage = []
            runs = view.log.read(view.branch())
            view.report(view.log.damage)
            return [
                pair for run in runs for pair in enumerate(run.entries, run.first)
            ], self._reply_as_it_is()

    def _reply_as_it_is(self) -> Message | None:
        """In a copy, the reply under way goes no further."""
        reply = self._view.unfinished_reply()
        if reply and reply.live:
            reply.live, reply.interrupted = False, True
        return reply

    def everything(self) -> dict[str, Any]:
        """All that the store holds of the session, on every branch."""
        from turnkeep.storage import bulk, usage

        with (view := self._view).lock:
            view.refresh()
            view.log.damage = []
            runs = view.log.walk([(1, view.state.head)] if view.state.head else [], notes=True)
            entries = [entry for run in runs for entry in run.entries]
            view.report(view.log.damage)
            log, reply = view.state.log, self._reply_as_it_is()
            return {
                "session": {"id": view.id, **bulk.description_of(view.db, view.codec, log)},
                "entries": [*entries, reply] if reply else entries,
                "records": list(bulk.records_of(view.db, view.codec, log)),
                "usage": list(usage.facts(view.db, usage.Selection(view.codec, log))),
                "damage": view.log.damage,
            }

    def subagents(self, *, recursive: bool) -> Iterator[SessionReader]:
        """Parents come before their children, and otherwise the order is that of the ids."""
        from turnkeep.engine.view import View
        from turnkeep.sessions.reader import SessionReader

        scope, waiting, seen = self._view.scope, [self._view.id], {self._view.id}
        for parent in waiting:
            children = catalog.page(scope.db, scope.codec, limit=None, parent_id=parent, archived=None)
            for id in sorted({child.id for child in children} - seen):
                if state := catalog.find(scope.db, scope.namespace, id):
                    seen.add(id)
                    waiting += [id] if recursive else []
                    yield SessionReader(View(scope, id, state))


def search(store: Store, query: str, **filters: Any) -> Search:
    """To `run` or `count`. Unlike `Store.search`, it takes `directory` as stored."""
    from turnkeep.search.finding import Filters, Search

    return Search(store._scope.for_task(), query, Filters(**filters))


def item_indexes(history: History, longest_round: int) -> dict[str, int]:
    """For each stored message in the request, the index of the item that it begins in.

    Formats split and merge messages, so the items are counted by rendering round after round.
    """
    from turnkeep.history.repairs import Report

    plan = history._plan

    def count(first: int, end: int) -> int:
        return len(plan.format.renderer(plan.format, plan.quirks, Report()).render(plan.messages[first:end]))

    sources: dict[str, int] = {}
    round_start = 0
    ahead_of_round = ahead = len(plan.system.get(plan.format.messages_key, []))
    for index, message in enumerate(plan.messages):
        if message.role == "assistant" or index - round_start > longest_round:
            round_start, ahead_of_round = index, ahead
        through = ahead_of_round + count(round_start, index + 1)
        if message.id:
            sources.setdefault(message.id, max(0, min(ahead, through - 1, len(history.messages) - 1)))
        ahead = through
    return sources


def repaired_messages(reader: SessionReader) -> tuple[list[Message], list[str]]:
    """The context after the repairs of the strictest format, for another agent; and those worth telling."""
    history = reader.history("anthropic")
    messages = history._plan.messages[: -1 if history._plan.continuation else None]
    quiet = ("reasoning", "continue_turn", "tools")  # of a request, and not of the conversation
    return messages, [one.message for one in history.repairs if not any(word in one.rule for word in quiet)]


def migration_count(target: str) -> int:
    return len(known_migrations("postgresql" if is_postgres(target) else "sqlite"))


def examine(target: str, namespace: str | None) -> Checkup:
    """Not through `open`, which refuses the very stores that most need a look."""
    from turnkeep.upkeep.doctor import Doctor

    with closing(connect(target, Settings(read_only=True))) as db:
        return Doctor(db, opening.codec_for_wreck(db, key_from_environment()), namespace).check()


def salvage(target: str, into: str | None) -> tuple[str, Checkup]:
    from turnkeep.upkeep.salvage import salvage

    into = resolve_target(into or ("turnkeep.salvaged" if is_postgres(target) else f"{target}.salvaged"))
    with closing(connect(target, Settings(read_only=True))) as db:
        return into, salvage(db, opening.codec_for_wreck(db, key_from_environment()), into)


def migrate(target: Target, timeout: float, progress: Callable[[Progress], None]) -> None:
    """It needs no key, and leaves a new store free to be encrypted."""
    open_database(target, Settings(timeout=timeout), progress).close()


def is_encrypted(target: Target) -> bool:
    with closing(open_database(target, Settings(read_only=True))) as db:
        return opening.is_encrypted(db)


def _unchecked_codec(db: Database) -> Codec:
    key = key_from_environment() or (lambda _: None)
    return opening.with_key(db, key) if opening.is_encrypted(db) else Codec("")


def backup(target: Target, namespace: str | None, path: str) -> Checkup:
    """Not through `open`: a backup needs no key."""
    from turnkeep.upkeep.backup import backup

    with closing(open_database(target, Settings(read_only=True))) as db:
        return backup(db, _unchecked_codec(db), namespace, path)


def rekey(target: Target, namespace: str | None, key: bytes) -> int:
    """Not through `open`, so that it can be run again once the old key opens nothing."""
    from turnkeep.upkeep.rekeying import rekey

    with closing(open_database(target, Settings())) as db:
        return rekey(db, _unchecked_codec(db), namespace, key)


def copy(source: Store, to: Store, namespace: str | None, progress: OnProgress | None) -> CopyReport:
    from turnkeep.storage.copying.logs import Outcome
    from turnkeep.storage.copying.stores import copy_store

    target = to._scope.for_task().db
    report = copy_store(source._db, target, namespace, progress, (source._scope.codec, to._scope.codec))
    for outcome in get_args(Outcome):  # all of them, in a fixed order
        report.sessions[outcome] = report.sessions.pop(outcome, 0)
    return report


def prune_plan(store: Store, rules: Any) -> Plan:
    """It destroys no more than its preview showed."""
    from turnkeep.upkeep.pruning import Plan

    return Plan(store._scope.for_task(), rules)
