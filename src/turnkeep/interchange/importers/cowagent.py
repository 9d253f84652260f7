"""CowAgent: the conversation tables of its memory database. Messages are in Anthropic's shape."""

from functools import partial
from pathlib import Path

from turnkeep.interchange.fields import (
    as_count,
    as_object,
    as_text,
    as_time,
    json_column,
    native_message,
    rest_of,
)
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.database import Row
from turnkeep.interchange.reading.source import Source

_DATABASE = "memory/long-term/index.db"
_NOT_TYPED = ("[SCHEDULED]", "Scheduled task", "[EVOLUTION]")


def locations() -> list[Path]:
    workspace = Path.home() / "cow"
    return [workspace / _DATABASE, *sorted(workspace.glob(f"agents/*/{_DATABASE}"))]


def recognises(source: Source) -> bool:
    database = source.database
    return bool(
        database
        and database.has("sessions", "session_id", "last_active")
        and database.has("messages", "session_id", "seq", "role", "content")
    )


def read(source: Source, intake: Intake) -> None:
    database = source.database
    assert database
    # The same chat has the same id for every agent. Each has a database, or in later releases a share of one.
    is_shared = database.has("sessions", "agent_id") and database.has("messages", "agent_id")
    columns = ("session_id", "agent_id") if is_shared else ("session_id",)
    key_of, where = partial(_values, columns), " AND ".join(f"{column} = ?" for column in columns)
    sessions = {key_of(row): row for row in database.select("sessions", "1 ORDER BY created_at, rowid")}
    for row in list(database.rows(f"SELECT DISTINCT {', '.join(columns)} FROM messages")):
        if key_of(row) not in sessions:
            source.report(f"session {row['session_id']}", "its row is missing; its messages were kept")
            sessions[key_of(row)] = row
    taken: set[object] = set()
    for key, session in sessions.items():
        # Without the agent where possible, so that a session that moved into the shared database is the same.
        id, identity = key[0], (key[0], session.get("created_at"))
        draft = intake.begin(str(id), identity=(identity, key) if identity in taken else identity)
        taken.add(identity)
        _describe(draft, session)
        start = as_count(session.get("context_start_seq"))
        for row in database.select("messages", f"{where} ORDER BY seq", *key, raw="content"):
            if start and as_count(row["seq"]) >= start:
                start = _clear(draft)
            draft.attempt(f"session {id}, message {row['seq']}", row, partial(_add, draft))
        if start:
            _clear(draft)
        draft.close()


def _values(columns: tuple[str, ...], row: Row) -> tuple[object, ...]:
    return tuple(row[column] for column in columns)


def _describe(draft: Draft, session: Row) -> None:
    details = draft.details
    details.name(session.get("title"))
    details.channel, details.pinned = as_text(session.get("channel_type")), bool(session.get("pinned"))
    details.created_ms, details.updated_ms = (
        as_time(session.get("created_at")),
        as_time(session.get("last_active")),
    )
    if str(session["session_id"]).startswith("scheduler_"):
        details.kind = "scheduled"
    draft.keep({"table": "sessions", **rest_of(session, ("last_active", "msg_count", "context_usage"))})


def _clear(draft: Draft) -> int:
    if draft.position:
        draft.compact(None)
    return 0


def _add(draft: Draft, row: Row) -> None:
    content = json_column(row["content"])
    if not isinstance(content, str | list):
        content = (row["content"] or b"").decode("utf-8", "replace")
    message = native_message({"role": row["role"], "content": content}, "anthropic")
    message.time_ms = as_time(row.get("created_at"))
    message.metadata = as_object(json_column(row.get("extras"))) or None
    message.synthetic = message.role == "user" and message.text.startswith(_NOT_TYPED)
    draft.add(message)
