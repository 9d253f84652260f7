"""LangGraph's `BaseCheckpointSaver`. A thread is a session."""

import functools
import random
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.types import INTERRUPT

from turnkeep import InvalidInput, InvalidState
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Recorder, Run, Sessions
from turnkeep.integrations.kit._memos import RECENT_SESSIONS
from turnkeep.integrations.kit._stores import AnyStore, destroy
from turnkeep.integrations.langgraph import _moving, _upkeep
from turnkeep.integrations.langgraph._run import Answer, GraphRun
from turnkeep.integrations.langgraph._thread import MARKER, NAME, Thread, config_of


class TurnkeepSaver(BaseCheckpointSaver[Any]):
    """Give it to `compile(checkpointer=...)`. It serves synchronous and asynchronous graphs alike.

    The messages in the state's `channel` are the session's conversation. `serde` is used only for
    objects that are neither plain values nor messages.
    """

    def __init__(
        self, store: AnyStore, *, channel: str = "messages", serde: SerializerProtocol | None = None
    ) -> None:
        if isinstance(serde, EncryptedSerializer):
            raise InvalidInput(
                "messages are stored as searchable text, which a serializer cannot encrypt;"
                " encrypt the disk or the database instead"
            )
        super().__init__(serde=serde)
        self._sessions = sessions = Sessions(store, NAME)
        self._store, self._channel = sessions.store, channel
        self._recent = functools.lru_cache(RECENT_SESSIONS)(lambda id: Thread(sessions.log(id), channel))
        self._runs: dict[str, GraphRun] = {}
        self._interrupted: set[str] = set()  # checkpoints whose interrupt was stored before them

    def run(
        self,
        thread_id: Any,
        *,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
        answer: Answer | None = None,
    ) -> Run[RunnableConfig]:
        """Hold the thread's lease for a block, and get a config for it.

            with saver.run("thread-1") as config:
                graph.invoke({"messages": ["Hello"]}, config)

        A busy thread raises `SessionBusy` after `wait` seconds. Once its held calls are decided, an interrupt
        returns True or False, or what `answer` makes of those calls.
        """
        id = str(thread_id)
        held: list[Thread] = []

        def begin(recorder: Recorder) -> RunnableConfig:
            held.append(thread := self._recent(id))
            thread.use(recorder.log, recorder)
            self._runs[id] = GraphRun(recorder, thread, self.serde, self._channel)
            return self._runs[id].config(thread_id, answer)

        def end() -> None:
            try:
                if run := self._runs.pop(id, None):
                    run.end()
            finally:
                if held:
                    held.pop().use(self._sessions.log(id))

        return self._sessions.run(id, begin, end, wait=wait, key=key, metadata=metadata, parent=parent)

    def copy_from(self, saver: BaseCheckpointSaver[Any], thread_ids: Iterable[Any] | None = None) -> int:
        """Copy those threads, or all, from another saver. Returns the number of checkpoints that were new.

        It may be called again, to finish a copy or to bring in what has been added since.
        """
        if not isinstance(saver, BaseCheckpointSaver) or isinstance(thread_ids, str):
            raise InvalidInput("copy_from() takes a checkpoint saver, and perhaps a list of thread ids")
        copied = 0
        for id in _moving.thread_ids_in(saver) if thread_ids is None else map(str, thread_ids):
            has = {record["id"] for record in self._thread(id).records(None, None, None, None)}
            if not has and self._thread(id).log.context():
                raise InvalidState(
                    f"session {id!r} exists, and is no thread of LangGraph", code="session_exists"
                )
            copied += _moving.copy_thread(saver, self, id, has)
        return copied

    def get_next_version(self, current: Any, channel: None) -> Any:
        """A thread that came from another saver may count in text, and versions must stay comparable."""
        if isinstance(current, str):
            number = current.partition(".")[0]
            return f"{int(number) + 1:0{len(number)}}.{random.random():016}"
        return 1 if current is None else current + 1

    def _thread(self, thread_id: Any) -> Thread:
        run = self._runs.get(str(thread_id))
        return run.thread if run else self._recent(str(thread_id))

    def _place(self, config: RunnableConfig) -> tuple[Thread, str]:
        settings = config.get("configurable", {})
        if settings.get("thread_id") is None:
            raise InvalidInput("the config names no thread; give {'configurable': {'thread_id': ...}}")
        return self._thread(settings["thread_id"]), settings.get("checkpoint_ns") or ""

    def _every_thread(self) -> Iterator[Thread]:
        return map(self._thread, self._store.find_entries(NAME, MARKER))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, ns = self._place(config)
        records = thread.records(ns, get_checkpoint_id(config), None, 1)
        return thread.tuple_of(self.serde, records[0]) if records else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        settings = (config or {}).get("configurable", {})
        threads = [self._thread(settings["thread_id"])] if "thread_id" in settings else self._every_thread()
        where = (
            settings.get("checkpoint_ns"),
            settings.get("checkpoint_id"),
            get_checkpoint_id(before) if before else None,
            None if filter or limit is None else max(limit, 0),
        )
        found = [
            (thread, record)
            for thread in threads
            for record in thread.records(*where)
            if not filter or _matches(thread.decode(self.serde, record["metadata"]), filter)
        ]
        found.sort(key=lambda pair: pair[1]["id"], reverse=True)
        for thread, record in found if limit is None else found[: max(limit, 0)]:
            yield thread.tuple_of(self.serde, record)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, ns = self._place(config)
        metadata = get_checkpoint_metadata(config, metadata)
        thread.put(self.serde, ns, get_checkpoint_id(config), checkpoint, metadata, new_versions)
        if checkpoint["id"] in self._interrupted:
            self._interrupted.discard(checkpoint["id"])
            thread.hold_open_calls()
        return config_of(config["configurable"]["thread_id"], ns, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread, ns = self._place(config)
        id = config["configurable"]["checkpoint_id"]
        thread.put_writes(self.serde, ns, id, writes, task_id, task_path)
        if ns or not (interrupts := [value for channel, value in writes if channel == INTERRUPT]):
            return
        if run := self._runs.get(thread.log.id):
            run.interrupted(
                one for each in interrupts for one in (each if isinstance(each, Sequence) else [each])
            )
            return
        self._interrupted.add(id)
        if thread.records("", id, None, 1):
            self._interrupted.discard(id)
            thread.hold_open_calls()

    def delete_thread(self, thread_id: str) -> None:
        """Destroy the thread's session for good."""
        if self._thread(thread_id).log.entries(last=1):
            destroy(self._store, str(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove the checkpoints of these runs. It looks through every thread."""
        for thread in self._every_thread() if run_ids else ():
            thread.remove(functools.partial(_upkeep.of_runs, {str(id) for id in run_ids}))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        _upkeep.copy(self._thread(source_thread_id).log, self._thread(target_thread_id).log)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """With "keep_latest", the transcript stays, and so do the checkpoints that a `DeltaChannel` needs."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInput(f"strategy is 'keep_latest' or 'delete', not {strategy!r:.40}")
        for id in thread_ids:
            if strategy == "delete":
                self.delete_thread(id)
            else:
                self._thread(id).remove(_upkeep.superseded)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await off_loop(lambda: self.get_tuple(config))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while one := await off_loop(lambda: next(found, None)):
            yield one

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await off_loop(lambda: self.put(config, checkpoint, metadata, new_versions))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await off_loop(lambda: self.put_writes(config, writes, task_id, task_path))

    async def adelete_thread(self, thread_id: str) -> None:
        await off_loop(lambda: self.delete_thread(thread_id))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await off_loop(lambda: self.delete_for_runs(run_ids))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await off_loop(lambda: self.copy_thread(source_thread_id, target_thread_id))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await off_loop(lambda: self.prune(thread_ids, strategy=strategy))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await off_loop(lambda: self.get_delta_channel_history(config=config, channels=channels))


def _matches(metadata: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(metadata.get(key) == value for key, value in wanted.items())
