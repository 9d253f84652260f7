"""`Store.erase`. Each step leaves what the next run needs to find the rest, so a kill only delays it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from turnkeep.engine.view import Scope
from turnkeep.model.errors import InvalidInput, StorageError
from turnkeep.model.messages import Message
from turnkeep.model.reports import Erasure
from turnkeep.state import details
from turnkeep.state.prompt_history import PROMPT
from turnkeep.state.settings import OWNER, SETTING
from turnkeep.storage import catalog
from turnkeep.storage import details as stored_details
from turnkeep.storage.codec import Codec, Damaged, from_column
from turnkeep.storage.database import Transaction, batched
from turnkeep.storage.encryption.keys import NoKey
from turnkeep.storage.failures import failure
from turnkeep.storage.log import rewriting
from turnkeep.storage.log.reading import Log
from turnkeep.storage.maintenance import erasing
from turnkeep.storage.records import NAMESPACE_ITSELF, Records, StoredRecord, stored_key

_SESSIONS_A_TRANSACTION = 50


class _Typed(Struct, array_like=True):
    """The start of a record of the prompt history."""

    text: str


class _Queued(Struct, array_like=True):
    """The start of an input's record."""

    prompt: Message


def erase(
    scope: Scope, metadata: Mapping[str, Any] | None, everything: bool, keep_usage: bool, dry_run: bool
) -> Erasure:
    if not all(isinstance(flag, bool) for flag in (everything, keep_usage)):
        raise InvalidInput("everything and keep_usage are True or False")
    if everything == (metadata is not None):
        raise InvalidInput("say what to erase: either metadata={...} or everything=True")
    if metadata is not None:
        metadata = details.filters({"metadata": metadata})["metadata"]
        # A variable that is None by mistake would match every session that lacks the key.
        if not metadata or any(value is None for value in metadata.values()):
            raise InvalidInput(
                "the metadata to erase by needs a key, and a value for each; None matches too much"
            )
    work = _Erasure(scope, metadata, keep_usage)
    return work.preview() if dry_run else work.run()


class _Erasure:
    def __init__(self, scope: Scope, metadata: Mapping[str, Any] | None, keep_usage: bool) -> None:
        self._db, self._codec, self._namespace = scope.db, scope.codec, scope.namespace
        self._metadata, self._keep_usage = metadata, keep_usage
        self._sessions: dict[int, tuple[str, int]] = {}  # each one's id, and its count of usage facts
        self._records: set[tuple[str, str]] = set()
        self._owned: set[str] = set()  # kept, since a live writer may add settings until its session goes
        self._keeps_key = not self._namespace  # that one names nobody, and tells a wrong key at `open`
        try:
            self._codec.unlock(self._db)
        except NoKey:
            if metadata is not None:
                raise
            # A tenant whose key has been destroyed can still be removed.
            self._codec, self._keeps_key = Codec(self._namespace), False
        self._earlier = 0 if metadata or keep_usage else erasing.earlier_usage(self._db, self._namespace)

    def preview(self) -> Erasure:
        logs = erasing.with_descendants(self._db, self._roots())
        self._sessions = erasing.described(self._db, logs)
        self._records = {(record.kind, record.key) for record in self._traces(logs)}
        return self._report()

    def run(self) -> Erasure:
        db = self._db
        if db.settings.read_only:
            raise failure("read_only", db.label, "this store was opened read-only")
        end = partial(
            erasing.end_namespace,
            namespace=self._namespace,
            keep_usage=self._keep_usage,
            keep_key=self._keeps_key,
        )
        while True:
            roots = self._roots()
            traces = list(self._traces(erasing.with_descendants(db, roots)))
            self._records.update((record.kind, record.key) for record in traces)
            if traces and self._metadata:  # first, since only the sessions lead to them
                db.write("erase", partial(erasing.delete_records, namespace=self._namespace, found=traces))
            for batch in batched(roots[::-1], _SESSIONS_A_TRANSACTION):
                self._sessions |= db.write("erase", partial(self._destroy, batch))
            if not roots and (self._metadata or db.write("erase", end)):
                break
        db.write("erase", erasing.forget_old_erasures)
        try:
            db.upkeep.wipe()
        except StorageError as error:
            cause = f"the data is erased, but its old bytes may be on disk until erase is run again: {error}"
            raise StorageError(cause, code=error.code) from error
        return self._report()

    def _roots(self) -> list[int]:
        if self._metadata is None:
            return erasing.all_logs(self._db, self._namespace)
        # A live writer may have begun a subagent just as its own session went.
        late = erasing.subagents_of(self._db, self._namespace, [id for id, _ in self._sessions.values()])
        return sorted({*erasing.matching(self._db, self._codec, self._metadata), *late})

    def _destroy(self, roots: Sequence[int], tx: Transaction) -> dict[int, tuple[str, int]]:
        logs = erasing.lock(self._db, tx, roots)
        sessions = erasing.described(tx, logs)
        erasing.erase(self._db, tx, self._codec, logs, self._keep_usage)
        return sessions

    def _traces(self, logs: list[int]) -> Iterator[StoredRecord]:
        """The namespace's own records that go: all, or those that these sessions account for."""
        own = list(rewriting.records(self._db, self._namespace, NAMESPACE_ITSELF))
        if self._metadata is None:
            yield from own
            return
        ids = {from_column(id) for id, _ in erasing.described(self._db, logs).values()}
        self._owned.update(self._owned_directories(own, self._metadata, logs))
        directories = erasing.directories_only_of(self._db, self._codec, logs) | self._owned
        prompts: dict[str, list[StoredRecord]] = {}
        for record in own:
            with suppress(Damaged):  # then nothing says whose it is
                group, colon, directory = record.address(self._codec)[0].partition(":")
                if group + colon in (PROMPT, SETTING) and directory in directories:
                    yield record
                elif group + colon == PROMPT:
                    prompts.setdefault(record.value(self._codec, _Typed).text.strip(), []).append(record)
                elif group + colon != SETTING and not ids.isdisjoint(
                    _texts(record.value(self._codec, object))
                ):
                    yield record  # such as the note of an imported file
        for text in self._prompts(logs) if prompts else ():
            yield from prompts.pop(text.strip(), ()) if text.strip() else ()

    def _owned_directories(
        self, records: list[StoredRecord], asked: Mapping[str, Any], logs: list[int]
    ) -> Iterator[str]:
        """Those whose owner is the person asked for, or has no sessions but these."""
        labels = [fields["metadata"] for fields in stored_details.read(self._db, self._codec, logs).values()]
        key, going = stored_key(self._codec, SETTING, OWNER), set(logs)
        for record in (one for one in records if one.key == key and one.kind.startswith(SETTING)):
            with suppress(Damaged):
                owner, (kind, _) = record.value(self._codec, dict), record.address(self._codec)
                if asked.items() <= owner.items() or (
                    owner
                    and any(owner.items() <= label.items() for label in labels)
                    and going.issuperset(erasing.matching(self._db, self._codec, owner))
                ):
                    yield kind.removeprefix(SETTING)

    def _prompts(self, logs: list[int]) -> Iterator[str]:
        """What the user said in these sessions, on any branch, or has queued."""
        for log in logs:
            if (state := catalog.state_of(self._db, log)) is None:
                continue
            spans = [(state.base + 1, state.head)] if state.head > state.base else []
            for run in Log(self._db, self._codec, log, state.base).walk(spans):
                said = [entry for entry in run.entries if isinstance(entry, Message) and entry.role == "user"]
                yield from (message.text for message in said)
            for kind in ("input", "settled_input"):
                queued = Records(self._codec, log, kind, _Queued).items(self._db, lambda *_: None)
                yield from (one.prompt.text for _, one in queued)

    def _report(self) -> Erasure:
        return Erasure(
            sessions=sorted(from_column(id) for id, _ in self._sessions.values()),
            prompts=sum(kind.startswith(PROMPT) for kind, _ in self._records),
            settings=sum(kind.startswith(SETTING) for kind, _ in self._records),
            usage_facts=self._earlier + sum(facts for _, facts in self._sessions.values()),
        )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
