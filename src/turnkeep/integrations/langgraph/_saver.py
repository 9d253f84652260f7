"""LangGraph's `BaseCheckpointSaver`. A thread is a session."""

import functools
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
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

from turnkeep import InvalidInput, Session
from turnkeep.aio import off_loop
from turnkeep.integrations._stores import RECENT_SESSIONS, AnyStore, Run, destroy, synchronous
from turnkeep.integrations.langgraph import _upkeep
from turnkeep.integrations.langgraph._thread import MARKER, NAME, Thread, config_of


class TurnkeepSaver(BaseCheckpointSaver[int]):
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
        self._store = sync = synchronous(store)
        self._channel = channel
        self._recent = functools.lru_cache(RECENT_SESSIONS)(lambda id: Thread(sync.log(id, NAME), channel))
        self._leased: dict[str, Thread] = {}

    def run(self, thread_id: Any, *, wait: float = 0) -> Run[RunnableConfig]:
        """Hold the thread's lease for a block, and get a config for it.

            with saver.run("thread-1") as config:
                graph.invoke({"messages": ["Hello"]}, config)

        A busy thread raises `SessionBusy` after `wait` seconds.
        """
        id = str(thread_id)

        def begin(session: Session) -> RunnableConfig:
            self._leased[id] = self._recent(id)
            self._leased[id].use(session.log(NAME))
            return {"configurable": {"thread_id": thread_id}}

        def end() -> None:
            if thread := self._leased.pop(id, None):
                thread.use(self._store.log(id, NAME))

        return Run(self._store, id, wait, begin, end)

    def _thread(self, thread_id: Any) -> Thread:
        return self._leased.get(str(thread_id)) or self._recent(str(thread_id))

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
        return config_of(config["configurable"]["thread_id"], ns, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread, ns = self._place(config)
        thread.put_writes(self.serde, ns, config["configurable"]["checkpoint_id"], writes, task_id, task_path)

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
