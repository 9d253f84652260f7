"""One thread's checkpoints and pending writes, as entries of its session."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, cast

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.constants import START as INPUT
from msgspec.structs import replace

from turnkeep import InvalidState, Message, Origin, SessionLog, UsageFact
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._skeletons import fill, hollow
from turnkeep.integrations.kit._stores import digest, until_unchanged
from turnkeep.integrations.langgraph import _large
from turnkeep.integrations.langgraph._conversation import START, Conversation, Step
from turnkeep.integrations.langgraph._grouping import Grouping
from turnkeep.integrations.langgraph._private import DeltaSnapshot
from turnkeep.integrations.langgraph._values import Codec, tagged

Record = dict[str, Any]

NAME = "langgraph"
MARKER = "thread"
CHECKPOINTS = "c/"
WRITES = "w/"
# What the tools of a step have done, until the step's own checkpoint is stored.
JOURNAL = "j/"
_LONGEST_WAIT = 60
_PLAIN_FIELDS = ("v", "ts", "channel_versions", "versions_seen", "updated_channels")
# For how many checkpoints the pending writes are kept in memory.
_RECENT_CHECKPOINTS = 8


def checkpoint_key(ns: str, id: str = "") -> str:
    return f"{CHECKPOINTS}{ns and digest(ns)}/{id}"


def writes_prefix(ns: str, id: str) -> str:
    return f"{WRITES}{ns and digest(ns)}/{id}/"


def journal_key(ns: str, id: str | None = None) -> str:
    return f"{JOURNAL}{ns and digest(ns)}/{'' if id is None else digest(id)}"


def config_of(thread_id: Any, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": id}}


@dataclass
class _Batch:
    """What one commit stores."""

    entries: dict[str, Any] = field(default_factory=dict)
    step: Step | None = None
    options: dict[str, Any] = field(default_factory=dict)


class _Change(NamedTuple):
    add_to: Callable[[_Batch], None]
    is_checkpoint: bool


class Thread:
    """Keeps the messages loaded for as long as nobody else writes to the session."""

    def __init__(self, log: SessionLog, channel: str) -> None:
        self.log, self._channel = log, channel
        self._lock = threading.RLock()
        self._version: str | None = None
        self._recorder: Recorder | None = None
        self._checkpoint_stored = threading.Condition(self._lock)
        self._checkpoints: set[str] = set()  # those that the present run has stored or read
        self._billed: set[str] = set()  # the replies that it has counted
        self.shown_interrupts: set[str] = set()  # those of the checkpoint that was read last
        self._changes = Grouping(self._lock, self._commit)

    def use(self, log: SessionLog, recorder: Recorder | None = None) -> None:
        """Write through this log from now on, as when a lease is taken or given up."""
        with self._lock:
            self.log, self._recorder = log, recorder
            self._checkpoints, self._billed = set(), set()
            if self._version is not None:
                self._conversation.log = log

    def _write(self, messages: Sequence[Message] = (), **options: Any) -> tuple[list[Message], str]:
        return (self._recorder or self.log).write(messages, **options)

    def _catch_up(self) -> None:
        if (version := self.log.version()) != self._version:
            self._conversation = Conversation(self.log)
            self._journal = self.log.entries(JOURNAL)
            self._version = version
            self._forget_entries()

    def _forget_entries(self) -> None:
        self._has: set[str] = set()  # entries known to be stored
        self._last: Record | None = None
        self._writes: dict[str, dict[str, Record]] = {}  # by their checkpoint's prefix

    def _writes_of(self, ns: str, id: str) -> dict[str, Record]:
        if (prefix := writes_prefix(ns, id)) not in self._writes:
            self._writes[prefix] = self.log.entries(prefix)
        return self._writes[prefix]

    def _commit(self, own: _Change, others: list[_Change]) -> list[_Change]:
        """Any number of writes, and then one checkpoint at most."""
        changes = [own, *others]
        group = [change for change in changes if not change.is_checkpoint]
        group += [change for change in changes if change.is_checkpoint][:1]

        def work(version: str) -> str:
            batch = _Batch()
            for change in group:
                change.add_to(batch)
            for prefix in [*self._writes][:-_RECENT_CHECKPOINTS]:
                del self._writes[prefix]
            if batch.step:
                return self._conversation.write(
                    batch.step, self._write, batch.entries, expect=version, **batch.options
                )
            return self._write(entries=batch.entries, expect=version)[1]

        self._change(work)
        return group

    def _change(self, work: Callable[[str], str]) -> None:
        """Run `work`, which writes against the version that it is given and returns the next."""

        def attempt() -> None:
            if self._version is None:
                self._catch_up()
            version, self._version = self._version, None  # memory is ahead of the store until it returns
            self._version = work(version or "")

        with self._lock:
            until_unchanged(attempt)

    def records(self, ns: str | None, id: str | None, before: str | None, limit: int | None) -> list[Record]:
        """Checkpoints as they are stored, oldest first. With no `ns`, those of every namespace."""
        if ns is None:
            found = self.log.entries(CHECKPOINTS)
        elif id:
            found = self.log.get(checkpoint_key(ns, id))
        else:
            found = self.log.entries(
                checkpoint_key(ns), before=before and checkpoint_key(ns, before), last=limit
            )
        return [r for r in found.values() if r["id"] == (id or r["id"]) and (not before or r["id"] < before)]

    def decode(self, serde: SerializerProtocol, tree: Any, filled_from: str | None = None) -> Any:
        with self._lock:
            self._catch_up()
            tree = fill(tree, [self._conversation.message(filled_from)]) if filled_from else tree
            return Codec(serde, self._conversation).decode(tree)

    def encode(self, serde: SerializerProtocol, value: Any) -> Any:
        with self._lock:
            self._catch_up()
            return Codec(serde, self._conversation).encode(value)

    def tuple_of(self, serde: SerializerProtocol, record: Record) -> CheckpointTuple:
        ns, id, parent = record["ns"], record["id"], record["parent"]
        self._is_stored(id)
        writes = [
            [task, channel, tree]
            for task, channel, tree in _in_order(self.log.entries(writes_prefix(ns, id)))
        ]
        values = list(_large.joined(self.log, record["values"]).items())
        trees = [record["more"], record["metadata"], [list(pair) for pair in values], writes]
        more, metadata, values, writes = self.decode(serde, trees)
        if not ns:
            asked = (
                value for _, channel, value in writes if channel == INTERRUPT and isinstance(value, list)
            )
            self.shown_interrupts = {getattr(one, "id", "") for each in asked for one in each}
        return CheckpointTuple(
            config_of(self.log.id, ns, id),
            cast(Checkpoint, {**record["checkpoint"], **more, "id": id, "channel_values": dict(values)}),
            metadata,
            config_of(self.log.id, ns, parent) if parent else None,
            [(task, channel, value) for task, channel, value in writes],
        )

    def put_writes(
        self,
        serde: SerializerProtocol,
        ns: str,
        id: str,
        writes: Sequence[tuple[str, Any]],
        task: str,
        path: str,
    ) -> None:
        key = writes_prefix(ns, id) + task

        def add_to(batch: _Batch) -> None:
            codec, known = Codec(serde, self._conversation), self._writes_of(ns, id)
            stored = known.get(key, {"writes": []})
            by_index = {write[0]: write for write in stored["writes"]}
            for position, (channel, value) in enumerate(writes):
                index = WRITES_IDX_MAP.get(channel, position)
                if index < 0 or index not in by_index:
                    by_index[index] = [index, channel, codec.encode(value)]
            record = {"task": task, "path": path or stored.get("path", ""), "writes": [*by_index.values()]}
            batch.entries[key] = known[key] = record

        self._changes.submit(_Change(add_to, is_checkpoint=False))

    def put(
        self,
        serde: SerializerProtocol,
        ns: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> None:
        def add_to(batch: _Batch) -> None:
            codec = Codec(serde, self._conversation)
            parent = self._record(ns, parent_id)
            entries: dict[str, Any] = {MARKER: True}
            values: dict[str, Any] = {}
            step = None if ns else self._step(codec, checkpoint, parent, values, entries)
            for channel, value in checkpoint["channel_values"].items():
                if channel in values:
                    continue
                if parent and channel not in new_versions and _is_unchanged(channel, parent, checkpoint):
                    values[channel] = parent["values"][channel]
                else:  # the input is left whole, to give up its messages once they are stored
                    tree = codec.encode(value)
                    values[channel] = tree if channel == INPUT else _large.split(tree, entries)
            fields = {key: item for key, item in checkpoint.items() if key not in ("id", "channel_values")}
            record = {
                "ns": ns,
                "id": checkpoint["id"],
                "parent": parent_id,
                "checkpoint": {key: fields.pop(key) for key in _PLAIN_FIELDS if key in fields},
                "more": codec.encode(fields),
                "metadata": codec.encode(metadata),
                "values": values,
                "tip": step.tip if step else START,
            }
            batch.entries |= {key: item for key, item in entries.items() if key not in self._has}
            self._has |= {key for key in entries if key == MARKER or key.startswith(_large.PREFIX)}
            batch.entries[checkpoint_key(ns, checkpoint["id"])] = self._last = record
            batch.step = step
            if step and step.added:
                batch.options = self._facts_of(step.added, checkpoint["ts"])
            if metadata.get("source") == "loop":
                for key in [key for key in self._journal if key.startswith(journal_key(ns))]:
                    del self._journal[key]
                    batch.entries[key] = None

        self._changes.submit(_Change(add_to, is_checkpoint=True))
        self._is_stored(checkpoint["id"])

    def _facts_of(self, added: list[Message], written_at: str) -> dict[str, Any]:
        """Usage that no callback has counted, and in a run, the calls that are now the graph's to make."""
        usage, at = [], datetime.fromisoformat(written_at)
        for message in added:
            message.time_ms = int(at.timestamp() * 1000)
            id = self._conversation.at(message.wire[0])[1].get("id") or ""
            if message.usage and id not in self._billed and journal_key("", id) not in self._journal:
                origin = message.origin or Origin()
                usage.append(
                    UsageFact(
                        key=id[:500],
                        kind="request",
                        name=origin.model,
                        provider=origin.provider,
                        tokens=message.usage,
                        started_at=at,
                    )
                )
        calls = added[-1].tool_calls if self._recorder else ()
        return {"usage": usage, "calls": {call.id: "running" for call in calls}}

    def _is_stored(self, checkpoint_id: str) -> None:
        if self._recorder:
            with self._checkpoint_stored:
                self._checkpoints.add(checkpoint_id)
                self._checkpoint_stored.notify_all()

    def wait_for(self, checkpoint_id: str) -> None:
        """LangGraph may start a step while the checkpoint before it is still being stored."""
        with self._checkpoint_stored:
            if not self._checkpoint_stored.wait_for(
                lambda: checkpoint_id in self._checkpoints, _LONGEST_WAIT
            ):
                raise InvalidState(
                    f"thread {self.log.id!r} did not store the call's checkpoint, so no tool runs"
                )

    def journal_entry(self, key: str) -> Any:
        with self._lock:
            self._catch_up()
            return self._journal.get(key)

    def note(self, journal: dict[str, Any] | None = None, **options: Any) -> None:
        """Change the journal, and whatever else `SessionLog.write` can."""

        def work(version: str) -> str:
            self._journal = {key: one for key, one in (self._journal | (journal or {})).items() if one}
            return self._write(entries=journal, expect=version, **options)[1]

        self._change(work)

    def note_output(self, serde: SerializerProtocol, key: str, output: Any, result: Message | None) -> None:
        """`result` joins the conversation at once, and gets its number when the step ends."""

        def work(version: str) -> str:
            tree = Codec(serde, self._conversation).encode(output)

            def entries(stored: list[Message]) -> dict[str, Any]:
                id = stored[0].id if stored else None
                self._journal[key] = {"output": hollow(tree, stored) if stored else tree, "message": id}
                return {key: self._journal[key]}

            self._conversation.may_have_loose = True
            return self._write(
                [replace(result, format="")] if result else [], entries=entries, expect=version
            )[1]

        self._change(work)

    def note_billed(self, reply_id: str, *, lasting: bool) -> None:
        """A subgraph's reply may join the conversation in another process, and must not count again."""
        self._billed.add(reply_id)
        if lasting:
            self.note({journal_key("", reply_id): "billed"})

    def has_message(self, message: BaseMessage) -> bool:
        with self._lock:
            self._catch_up()
            return bool(message.id) and self._conversation.has_like({"id": message.id})

    def hold_open_calls(self) -> None:
        """For an interrupt outside a run, of which nothing else tells."""
        with self._lock:
            reply = next(
                (message for message in reversed(self.log.context()) if message.role != "tool"), None
            )
            if ids := [call.id for call in (reply.tool_calls if reply else ()) if call.status == "unknown"]:
                self.note(calls=dict.fromkeys(ids, "waiting"))

    def beyond_the_graph(self) -> tuple[list[Message], str | None]:
        """What the plain API has added, and the checkpoint to go back to if it has moved the branch."""
        with self._lock:
            self._catch_up()
            loose, tip = self._conversation.loose(), self._conversation.tip
            has_prompt = any(message.role != "tool" for message in loose)
            latest = self.records("", None, None, 1)
            moved = bool(latest) and latest[0]["tip"] != tip
            earlier = (
                [one for one in self.records("", None, None, None) if one["tip"] == tip] if moved else []
            )
            return loose if has_prompt else [], earlier[-1]["id"] if earlier else None

    def _record(self, ns: str, id: str | None) -> Record | None:
        if not id:
            return None
        if self._last and (self._last["ns"], self._last["id"]) == (ns, id):
            return self._last
        return next(iter(self.records(ns, id, None, 1)), None)

    def _step(
        self, codec: Codec, checkpoint: Checkpoint, parent: Record | None, values: Record, entries: Record
    ) -> Step:
        """Work out the new messages. Adds their channel to `values`, and what led to them to `entries`."""
        value = checkpoint["channel_values"].get(self._channel)
        messages = value.value if isinstance(value, DeltaSnapshot) else value
        if type(messages) is list:
            step, tree = self._conversation.follow(codec, messages)
            values[self._channel] = (
                _large.split(tree, entries) if messages is value else tagged("snapshot", tree)
            )
        else:
            writes = self._writes_of("", parent["id"]) if parent else {}
            trees = [tree for _, channel, tree in _in_order(writes) if channel == self._channel]
            written = [message for tree in trees for message in _as_messages(codec.decode(tree))]
            step = self._conversation.extend(codec, parent["tip"] if parent else START, written)
        if parent and step.added:
            # The writes and the input that brought these messages need not hold them any more.
            earlier = self._writes_of("", parent["id"])
            lighter = {key: new for key, old in earlier.items() if (new := codec.shared(old)) != old}
            earlier |= lighter
            entries |= lighter
            if INPUT in parent["values"]:
                shared = {**parent["values"], INPUT: codec.shared(parent["values"][INPUT])}
                entries[checkpoint_key("", parent["id"])] = {**parent, "values": shared}
        return step

    def remove(self, choose: Callable[[list[Record]], list[Record]]) -> None:
        """Remove the chosen checkpoints, their writes, and the values that no other one needs."""

        def work(version: str) -> str:
            records = self.records(None, None, None, None)
            if not (gone := {checkpoint_key(r["ns"], r["id"]): r for r in choose(records)}):
                return version
            used: set[str] = set()
            for record in records:
                if checkpoint_key(record["ns"], record["id"]) not in gone:
                    _large.joined(self.log, record["values"], used)
            keys = [*gone, *(self.log.entries(_large.PREFIX).keys() - used)]
            for record in gone.values():
                keys += self.log.entries(writes_prefix(record["ns"], record["id"]))
            self._forget_entries()
            return self.log.write(entries=dict.fromkeys(keys), expect=version)[1]

        self._change(work)


def _is_unchanged(channel: str, parent: Record, checkpoint: Checkpoint) -> bool:
    version = checkpoint["channel_versions"].get(channel)
    return (
        version is not None
        and channel in parent["values"]
        and parent["checkpoint"]["channel_versions"].get(channel) == version
    )


def _in_order(records: dict[str, Record]) -> Iterator[tuple[str, str, Any]]:
    """The task, channel and value of each write, in the order in which a step applies them."""
    writes = [
        (writes_sort_key(record["path"], record["task"], index), record["task"], channel, tree)
        for record in records.values()
        for index, channel, tree in record["writes"]
    ]
    return (write[1:] for write in sorted(writes, key=lambda write: write[0]))


def _as_messages(value: Any) -> list[BaseMessage]:
    """A channel of this name need not hold messages at all."""
    with suppress(ValueError, TypeError, KeyError, NotImplementedError):
        return convert_to_messages(value if isinstance(value, list) else [value])
    return []
