"""The OpenAI Agents SDK: the file of `SQLiteSession` or `AdvancedSQLiteSession`, one item to a row."""

from functools import partial
from pathlib import Path

from turnkeep.interchange.fields import as_count, as_object, as_time, json_column, native_message
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.database import Database, Row
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import Usage
from turnkeep.model.values import from_json


def locations() -> list[Path]:
    return []


def recognises(source: Source) -> bool:
    return bool(source.database and _message_tables(source.database))


def read(source: Source, intake: Intake) -> None:
    database = source.database
    assert database
    started = {}
    if database.has("agent_sessions", "session_id", "created_at"):
        started = {row["session_id"]: row["created_at"] for row in database.select("agent_sessions")}
    for table in _message_tables(database):
        for first in list(
            database.select(table, "1 GROUP BY session_id ORDER BY min(id)", raw="message_data")
        ):
            id = first["session_id"]
            rows = list(database.select(table, "session_id = ? ORDER BY id", id, raw="message_data"))
            # Programs choose these ids, and many choose the same.
            draft = intake.begin(str(id), identity=(id, table, started.get(id, rows[0].get("created_at"))))
            for branch in _branches(database, id, rows):
                draft.position = 0
                for row in branch:
                    draft.attempt(f"session {id}, row {row['id']}", row, partial(_add, draft))
            if database.has("turn_usage", "session_id", "id"):
                for row in database.select("turn_usage", "session_id = ?", id):
                    draft.spend(row["id"], _usage(row), time_ms=as_time(row.get("created_at")))
            draft.close()


def _message_tables(database: Database) -> list[str]:
    return [table for table in database.tables if database.has(table, "id", "session_id", "message_data")]


def _branches(database: Database, session: str, rows: list[Row]) -> list[list[Row]]:
    """The rows of each branch, the main one last. Branches share the rows of their common start."""
    if not database.has("message_structure", "session_id", "message_id", "branch_id", "sequence_number"):
        return [rows]
    by_id = {row["id"]: row for row in rows}
    branches: dict[str, list[Row]] = {}
    placed = set()
    for link in database.select("message_structure", "session_id = ? ORDER BY sequence_number", session):
        if row := by_id.get(link["message_id"]):
            branches.setdefault(link["branch_id"], []).append(row)
            placed.add(row["id"])
    main = branches.pop("main", []) + [row for row in rows if row["id"] not in placed]
    return [*branches.values(), main] if main else list(branches.values())


def _add(draft: Draft, row: Row) -> None:
    message = native_message(from_json(row["message_data"]), "openai-responses")
    message.time_ms = as_time(row.get("created_at"))
    draft.add(message)


def _usage(row: Row) -> Usage:
    cached = as_object(json_column(row.get("input_tokens_details"))).get("cached_tokens")
    reasoning = as_object(json_column(row.get("output_tokens_details"))).get("reasoning_tokens")
    return Usage(
        as_count(row.get("input_tokens")),
        as_count(row.get("output_tokens")),
        as_count(cached),
        0,
        as_count(reasoning),
    )
