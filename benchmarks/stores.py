"""turnkeep and its peers behind one face. Each keeps its own defaults, and all sync every append to disk."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any, NamedTuple

import zstandard

import turnkeep
import turnkeep.aio
from benchmarks.bench import finish
from benchmarks.workload import encoded

MODEL = "claude-sonnet-4-5"


class Handle(NamedTuple):
    """One session in a store that was opened just now. Any of the functions may be a coroutine function."""

    append: Callable[[Any], Any]
    load: Callable[[], Any]  # returns the list of messages
    prepare: Callable[[dict[str, Any]], Any] = lambda message: message  # into the store's own type; untimed


# Takes a path or URL, a session id, and whether the session is to be written.
Opener = Callable[[str, str, bool], AbstractContextManager[Handle]]


def warm_up(store: Any, target: str) -> None:
    """A worker's pooled connection is not new to the server. The peers, too, first read something else."""
    if "://" in target:
        session = finish(store.resume("warm-up", create=True))
        finish(session.add_user("Hello.", key="once"))
        finish(session.history("anthropic", model=MODEL))
        finish(session.close())


@contextmanager
def turnkeep_sync(target: str, id: str, writing: bool) -> Iterator[Handle]:
    with turnkeep.open(target) as store:
        warm_up(store, target)
        session = store.create(id) if writing else None
        yield Handle(
            lambda message: session.append([message], format="anthropic"),
            lambda: store.resume(id).history("anthropic", model=MODEL).messages,
        )


@contextmanager
def turnkeep_aio(target: str, id: str, writing: bool) -> Iterator[Handle]:
    async def load() -> Any:
        return (await (await store.resume(id)).history("anthropic", model=MODEL)).messages

    store = finish(turnkeep.aio.open(target))
    warm_up(store, target)
    session = finish(store.create(id)) if writing else None
    yield Handle(lambda message: session.append([message], format="anthropic"), load)
    finish(store.close())


@contextmanager
def sqlite_session(path: str, id: str, writing: bool) -> Iterator[Handle]:
    from agents import SQLiteSession

    check_sqlite_syncs()
    with closing(SQLiteSession(id, path)) as session:
        finish(session.get_items(limit=1))  # it connects on first use
        yield Handle(lambda message: session.add_items([message]), session.get_items)


@contextmanager
def sqlalchemy_session(url: str, id: str, writing: bool) -> Iterator[Handle]:
    from agents.extensions.memory import SQLAlchemySession

    session = SQLAlchemySession.from_url(id, url=url.replace("://", "+asyncpg://", 1), create_tables=True)
    finish(session.get_items(limit=1))
    yield Handle(lambda message: session.add_items([message]), session.get_items)
    finish(session.engine.dispose())


@contextmanager
def floor(path: str, id: str, writing: bool) -> Iterator[Handle]:
    """A line added to a file and synced, with the encoding left out."""
    sync = getattr(os, "fdatasync", os.fsync)

    def append(line: bytes) -> None:
        file.write(line)
        sync(file.fileno())

    with open(f"{path}.{id}", "ab+", buffering=0) as file:
        file.seek(0)
        yield Handle(
            append, lambda: list(map(json.loads, file.read().splitlines())), lambda one: encoded(one) + b"\n"
        )


@contextmanager
def zstd_blob(path: str, id: str, writing: bool) -> Iterator[Handle]:
    """The whole thread as one row of JSON under zstd level 3, replaced at each save, as Zed keeps it.

    Zed is written in Rust, so this uses msgspec and not Python's slower `json`.
    """
    import msgspec

    thread, compressor = [], zstandard.ZstdCompressor(level=3)

    def append(message: Any) -> None:
        thread.append(message)
        db.execute(
            "REPLACE INTO threads VALUES (?, ?)", (id, compressor.compress(msgspec.json.encode(thread)))
        )

    def load() -> Any:
        [(data,)] = db.execute("SELECT data FROM threads WHERE id = ?", (id,))
        return msgspec.json.decode(zstandard.decompress(data))

    check_sqlite_syncs()
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE IF NOT EXISTS threads (id TEXT PRIMARY KEY, data BLOB)")
        yield Handle(append, load)


@contextmanager
def _langgraph_saver(target: str) -> Iterator[Any]:
    if "://" in target:
        from langgraph.checkpoint.postgres import PostgresSaver as Saver
    else:
        from langgraph.checkpoint.sqlite import SqliteSaver as Saver
    with Saver.from_conn_string(target) as saver:
        saver.setup()
        saver.get({"configurable": {"thread_id": "warm-up"}})
        yield saver


@contextmanager
def langgraph_saver(target: str, id: str, writing: bool) -> Iterator[Handle]:
    """One checkpoint for each message, put straight into the saver: no graph runs, no writes are logged."""
    from langgraph.checkpoint.base import empty_checkpoint

    config, thread, versions = {"configurable": {"thread_id": id, "checkpoint_ns": ""}}, [], {}

    def append(message: Any) -> None:
        thread.append(message)
        versions["messages"] = saver.get_next_version(versions.get("messages"), None)
        checkpoint = {
            **empty_checkpoint(),
            "channel_values": {"messages": thread},
            "channel_versions": versions,
        }
        config.update(saver.put(config, checkpoint, {"source": "loop", "step": len(thread)}, versions))

    with _langgraph_saver(target) as saver:
        yield Handle(append, lambda: saver.get(config)["channel_values"]["messages"])


@contextmanager
def langgraph_delta(target: str, id: str, writing: bool) -> Iterator[Handle]:
    """LangGraph's opt-in channel that stores only what each step adds. It works only through a graph."""
    from typing import Annotated, TypedDict

    from langgraph.channels import DeltaChannel
    from langgraph.graph import START, StateGraph

    def extended(thread: list[Any], writes: list[list[Any]]) -> list[Any]:
        return [*thread, *(message for write in writes for message in write)]

    class State(TypedDict):
        messages: Annotated[list[Any], DeltaChannel(extended)]

    builder = StateGraph(State).add_node("agent", lambda state: None).add_edge(START, "agent")
    config = {"configurable": {"thread_id": id}}
    with _langgraph_saver(target) as saver:
        graph = builder.compile(checkpointer=saver)
        yield Handle(
            lambda message: graph.invoke({"messages": [message]}, config),
            lambda: graph.get_state(config).values["messages"],
        )


@contextmanager
def pydantic_steps(path: str, id: str, writing: bool) -> Iterator[Handle]:
    """One snapshot for each message, without the events and tool records that a run also writes."""
    from pydantic_ai_harness.step_persistence import ContinuableSnapshot, RunRecord, SqliteStepStore
    from pydantic_ai_harness.step_persistence._context import IncrementalSaveHint, incremental_save_hint

    thread = []

    async def append(message: Any) -> None:
        thread.append(message)
        step = len(thread)
        snapshot = ContinuableSnapshot(
            run_id=id, step_index=step, messages=thread[:], idempotency_key=str(step)
        )
        # Its own capability gives the same hint, which spares the store from encoding the history again.
        incremental_save_hint.set(
            IncrementalSaveHint(store, snapshot, tuple(thread), step - 1, str(step - 1))
        )
        await store.save_snapshot(snapshot)

    async def load() -> Any:
        return (await store.latest_snapshot(run_id=id)).messages

    # A connection that stays open is faster than its default of one for each call.
    with closing(sqlite3.connect(path, check_same_thread=False, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        store = SqliteStepStore(connection=db)
        finish(store.register_run(RunRecord(run_id=id)) if writing else store.get_run(run_id=id))
        yield Handle(append, load, _pydantic_message)


def _pydantic_message(message: dict[str, Any]) -> Any:
    from pydantic_ai import messages as types

    replying, content, parts = message["role"] == "assistant", message["content"], []
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if block["type"] == "tool_use":
            parts.append(types.ToolCallPart(block["name"], block["input"], block["id"]))
        elif block["type"] == "tool_result":
            parts.append(types.ToolReturnPart("tool", block["content"][0]["text"], block["tool_use_id"]))
        elif block["type"] == "thinking":
            parts.append(types.ThinkingPart(block["thinking"], signature=block["signature"]))
        else:
            parts.append((types.TextPart if replying else types.UserPromptPart)(block.get("text", "")))
    return (types.ModelResponse if replying else types.ModelRequest)(parts)


def check_sqlite_syncs() -> None:
    """The peers leave syncing to the library's default, which a build of SQLite can change."""
    with closing(sqlite3.connect(":memory:")) as db:
        options = {option for (option,) in db.execute("PRAGMA compile_options")}
    if options & {f"DEFAULT{wal}_SYNCHRONOUS={level}" for wal in ("", "_WAL") for level in (0, 1)}:
        raise SystemExit("this Python's sqlite3 does not sync each commit, so the peers cannot be compared")
