"""Copying threads, and choosing checkpoints to remove."""

from msgspec.structs import replace

from turnkeep import InvalidState, Message, SessionLog
from turnkeep.integrations.kit._skeletons import fill
from turnkeep.integrations.langgraph._conversation import ADOPTED
from turnkeep.integrations.langgraph._messages import FORMAT
from turnkeep.integrations.langgraph._thread import JOURNAL, Record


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
    # A message whose number is in an entry gets it on itself, as its id is about to change.
    adopted = {id: wire for id, *wire in (entries.pop(key) for key in [*entries] if key.startswith(ADOPTED))}
    for key, noted in entries.items():
        if key.startswith(JOURNAL) and isinstance(noted, dict) and noted.get("message"):
            output = fill(noted["output"], [one for one in messages if one.id == noted["message"]])
            entries[key] = {"output": output, "message": None}

    def numbered(message: Message) -> Message:
        return replace(message, format=FORMAT, wire=adopted[message.id]) if message.id in adopted else message

    active = {message.id for message in context}
    aside = [one for one in map(numbered, messages) if one.format == FORMAT and one.id not in active]
    if aside:
        target.write(aside)
    target.write([*map(numbered, context)], entries=entries, after="" if target.version() else None)
