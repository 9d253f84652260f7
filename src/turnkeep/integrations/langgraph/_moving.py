"""Copies threads in from another saver, through the interface that every saver has."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from turnkeep import InvalidState


def thread_ids_in(saver: BaseCheckpointSaver[Any]) -> list[str]:
    return sorted({str(found.config["configurable"]["thread_id"]) for found in saver.list(None)})


def copy_thread(
    source: BaseCheckpointSaver[Any], target: BaseCheckpointSaver[Any], id: str, has: set[str]
) -> int:
    """Copy the checkpoints that are not among those the target `has`, oldest first. Returns their number."""
    # Each holds a whole state, so they are listed first and then read one at a time.
    configs = {_id(found.config): found.config for found in source.list({"configurable": {"thread_id": id}})}
    if has - configs.keys():
        if configs.keys() <= has:
            return 0  # it was copied before, and has gone on here
        raise InvalidState(
            f"thread {id!r} has gone on in both savers, so neither can follow the other; delete one of them",
            code="session_exists",
        )
    # The newest that it has may have been left without its writes.
    for checkpoint_id in sorted(configs.keys() - has | {max(has)} if has else configs):
        if found := source.get_tuple(configs[checkpoint_id]):
            copy_checkpoint(found, target, is_new=checkpoint_id not in has)
    return len(configs.keys() - has)


def copy_checkpoint(found: CheckpointTuple, target: BaseCheckpointSaver[Any], *, is_new: bool = True) -> None:
    if is_new:
        settings = {
            **found.config["configurable"],
            "checkpoint_id": found.parent_config and _id(found.parent_config),
        }
        place: Any = {key: settings.get(key) for key in ("thread_id", "checkpoint_ns", "checkpoint_id")}
        target.put(
            {"configurable": place}, found.checkpoint, found.metadata, found.checkpoint["channel_versions"]
        )
    for place, (task, writes) in enumerate(_by_task(found.pending_writes or ())):
        # A task's path is not given out, but all that it does is to keep the writes in this order.
        target.put_writes(found.config, writes, task, f"{place:06}")


def _by_task(writes: Iterable[tuple[str, str, Any]]) -> list[tuple[str, list[tuple[str, Any]]]]:
    tasks: dict[str, list[tuple[str, Any]]] = {}
    for task, group in groupby(writes, lambda write: write[0]):
        tasks.setdefault(task, []).extend((channel, value) for _, channel, value in group)
    return list(tasks.items())


def _id(config: RunnableConfig) -> str:
    return str(config["configurable"]["checkpoint_id"])
