"""Reads turnkeep's own export back."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from turnkeep.engine.view import Scope
from turnkeep.files.restoring import UNDER_WAY
from turnkeep.interchange.fields import MALFORMED, Json, as_array, as_object, as_time, digest
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.lossless_values import FORMAT, VERSION, from_document
from turnkeep.interchange.pipeline.intake import Intake, ids_for
from turnkeep.interchange.reading.source import Source
from turnkeep.model.entries import Boundary, CallUpdate, Entry, Jump, Note, Sent, number_of
from turnkeep.model.errors import InvalidInput
from turnkeep.model.limits import checked_id
from turnkeep.model.messages import Message, ToolCall, ToolResult, Usage
from turnkeep.model.usage import UsageFact
from turnkeep.providers.messages import check_renderable
from turnkeep.state.grants import GRANT, Grant
from turnkeep.storage import bulk, codec, usage
from turnkeep.storage.catalog import NewSession, State
from turnkeep.storage.database import Transaction
from turnkeep.storage.log.reading import Log
from turnkeep.storage.records import Records

_MAX_MICROSECONDS = 253402300799 * 10**6


class _Record(msgspec.Struct):
    kind: str
    key: str
    rank: int
    value: Any


class _Rest(NamedTuple):
    """A session apart from its log."""

    columns: Json
    records: list[_Record]
    facts: list[UsageFact]


def locations() -> list[Path]:
    return []


def recognises(source: Source) -> bool:
    return any(record.get("format") == FORMAT and "version" in record for record in source.having("format"))


def read(source: Source, intake: Intake) -> None:
    for _, document in json_objects(source):
        if document.get("version") != VERSION:
            version = f"{document.get('version')!r:.20}"
            raise InvalidInput(
                f"it is a turnkeep export of version {version}, not {VERSION}; upgrade turnkeep"
            )
        renamed: dict[str, str] = {}
        for session in (document, *as_array(document.get("subagents"))):
            _add(source, intake, session, renamed)


def _add(source: Source, intake: Intake, document: Json, renamed: dict[str, str]) -> None:
    scope = intake.staging.scope
    given = from_document(document["session"])
    name = checked_id(given["id"], "the session's id")
    entries = [_entry(source, n, value) for n, value in enumerate(as_array(document.get("entries")), 1)]
    for damage in map(as_object, as_array(document.get("damage"))):
        source.report(
            f"entries {damage.get('first')} to {damage.get('last')}", "they were damaged in the store"
        )
    rest = _Rest(
        _columns(given, renamed),
        [_record(value) for value in as_array(document.get("records"))],
        [_fact(value) for value in as_array(document.get("usage"))],
    )
    if not entries and not rest.records:
        intake.empty_sessions += 1
        return
    _open_calls_become_unknown(entries)
    # Where the stored session of this id has gone another way, both are kept.
    for id in ids_for(name, digest(FORMAT, name)):
        state = intake.staging.find(id)
        if not state or _agrees(scope, state, rest.columns, entries):
            break
    renamed[name] = id
    if id != name:
        intake.report.notes.append(f"session {name} exists with other content, so this one is {id}")
    staged = intake.stage(id, state)
    staged.new = partial(NewSession, id=id, updated_at=rest.columns.get("updated_at", 0))
    for index, entry in enumerate(entries[state.head if state else 0 :]):
        if index % 32 == 31:
            intake.staging.offer(staged)
        staged.add(entry)
    staged.also = partial(_save, scope, rest)
    intake.conclude(staged, changed=not state or state.head < len(entries))


def _save(scope: Scope, rest: _Rest, tx: Transaction, log: int) -> None:
    bulk.describe(tx, scope.codec, log, rest.columns)
    for record in rest.records:
        if record.kind != UNDER_WAY:  # or the next resume would write to the files that the export names
            Records(scope.codec, log, record.kind, object).put(tx, record.key, record.value, record.rank)
    usage.put(tx, scope.codec, log, rest.facts)


def _columns(given: Json, renamed: dict[str, str]) -> Json:
    columns = {name: value for name, value in given.items() if name in bulk.DESCRIPTIVE_COLUMNS}
    for name, value in columns.items():
        kind = bulk.DESCRIPTIVE_COLUMNS[name]
        limit = _MAX_MICROSECONDS if name.endswith("_at") else 2**31 - 1
        if type(value) is not kind or (isinstance(value, int) and not 0 <= value <= limit):
            raise InvalidInput(f"the session's {name} cannot be {value!r:.60}; export it again")
    if columns.get("parent_id") in renamed:
        columns["parent_id"] = renamed[columns["parent_id"]]
    return columns


def _record(value: Any) -> _Record:
    record = msgspec.convert(from_document(value), _Record)
    if abs(record.rank) >= 2**63:
        raise ValueError("a record's rank is out of range")
    if record.kind == GRANT:  # a file from anywhere grants nothing
        record.value = msgspec.structs.replace(msgspec.convert(record.value, Grant), active=False)
    return record


def _fact(value: Any) -> UsageFact:
    fields = from_document(value)
    fact = msgspec.convert(fields | {"tokens": msgspec.structs.astuple(Usage(**fields["tokens"]))}, UsageFact)
    if not all(0 <= (seconds or 0) < 10**9 for seconds in (fact.duration, fact.time_to_first_token)):
        raise ValueError("a duration is out of range")
    return fact


def _entry(source: Source, number: int, value: Any) -> Entry:
    """The entry, or a note in its place: those after it have to keep their numbers."""
    try:
        entry = codec.decode_own(codec.encode_entry(from_document(value)))
        target = (
            entry.to if isinstance(entry, Jump) else entry.keep_from if isinstance(entry, Boundary) else 0
        )
        if not 0 <= target < number + isinstance(entry, Boundary):
            raise ValueError(f"it points at entry {target}")
        if isinstance(entry, Message) and number_of(entry.id) != number:
            raise ValueError(f"its id {entry.id!r:.40} belongs elsewhere in the log")
        if isinstance(message := entry.summary if isinstance(entry, Boundary) else entry, Message):
            check_renderable(message)
        if (entry.time_ms > 10**11 and not as_time(entry.time_ms)) or entry.time_ms < 0:
            raise ValueError("its time is out of range")
    except MALFORMED as error:
        source.report(f"entry {number}", f"it was set aside ({error!s:.200})")
        return Note("", value)
    return entry


def _open_calls_become_unknown(entries: Sequence[Entry]) -> None:
    """The original may have gone on to run the calls that are open at the end of any branch."""
    left_open: set[str] = set()
    current: set[str] = set()
    for entry in (*entries, Jump(0)):
        if isinstance(entry, Jump):
            left_open, current = left_open | current, set()
        elif isinstance(entry, Sent):
            current.clear()
        elif isinstance(entry, Message):
            answered = {part.call_key for part in entry.parts if isinstance(part, ToolResult)}
            left_open -= answered
            current -= answered
            if entry.is_prompt or (
                entry.role == "assistant" and entry.audience != "display" and not entry.fragment
            ):
                current.clear()
            current.update(call.key for call in entry.tool_calls if call.complete)
    for entry in entries if left_open else ():
        items: Sequence[object] = entry.parts if isinstance(entry, Message) else [entry]
        for item in items:
            if isinstance(item, ToolCall | CallUpdate) and item.key in left_open:
                item.status = "unknown"


def _agrees(scope: Scope, state: State, columns: Json, entries: Sequence[Entry]) -> bool:
    """Whether the stored log and this one are the same as far as both go."""
    shared = min(state.head, len(entries))
    if not shared:
        return bool(
            bulk.description_of(scope.db, scope.codec, state.log)["created_at"] == columns.get("created_at")
        )
    runs = Log(scope.db, scope.codec, state.log, state.base).walk([(1, shared)], notes=True)
    stored = (entry for run in runs for entry in run.entries)
    # Content is not compared, since a redaction may have changed it on either side.
    return all(_mark(one) == _mark(other) for one, other in zip(stored, entries, strict=False))


def _mark(entry: Entry) -> object:
    return entry.id if isinstance(entry, Message) else (type(entry), entry.time_ms)
