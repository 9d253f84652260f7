"""Copying threads, and choosing checkpoints to remove."""

from turnkeep import InvalidState, SessionLog
from turnkeep.integrations.langgraph._messages import FORMAT
from turnkeep.integrations.langgraph._thread import Record


def of_runs(run_ids: set[str], records: list[Record]) -> list[Record]:
    return [record for record in records if str(record["metadata"].get("run_id")) in run_ids]


def superseded(records: list[Record]) -> list[Record]:
    """All but the latest of each namespace, and its ancestors back to a value of each `DeltaChannel`."""
    unneeded = {(record["ns"], record["id"]): record for record in records}
    for ns, latest in {record["ns"]: record for record in records}.items():
        lacking = set(latest["metadata"].get("counters_since_delta_snapshot", ()))
        id = latest["id"]
        while record := unneeded.pop((ns, id), None):
            lacking -= record["values"].keys()
            id = record["parent"] if lacking else None
    return list(unneeded.values())


def copy(source: SessionLog, target: SessionLog) -> None:
    """Checkpoints name messages by numbers of their own, so they are copied as they are."""
    while True:
        version = source.version()
        entries, messages, context = source.entries(), source.messages(), source.context()
        if source.version() == version:
            break
    if not entries:
        return
    if target.entries(last=1):
        raise InvalidState(
            f"thread {target.id!r} exists; delete it, or copy to another", code="session_exists"
        )
    active = {message.id for message in context}
    aside = [message for message in messages if message.format == FORMAT and message.id not in active]
    if aside:
        target.write(aside)
    target.write(context, entries=entries, after="" if target.version() else None)
