"""opencode: its SQLite database, and the JSON of `opencode export`."""

import re
from heapq import merge
from pathlib import Path

from turnkeep.interchange.fields import (
    Json,
    as_array,
    as_cost,
    as_count,
    as_harness,
    as_object,
    as_text,
    home_of,
    injected,
    json_column,
    usage_with_cache,
)
from turnkeep.interchange.importers.opencode.messages import as_stored, is_bookkeeping
from turnkeep.interchange.importers.outputs import keep_whole_output
from turnkeep.interchange.importers.part_rows import (
    Decoder,
    Rows,
    Stored,
    describe,
    inline_attachment,
    session_rows,
)
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.marker import Marker
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.database import Database
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import Usage


def locations() -> list[Path]:
    return sorted((home_of("XDG_DATA_HOME", ".local/share") / "opencode").glob("opencode*.db"))


def recognises(source: Source) -> bool:
    if database := source.database:
        has_parts = all(database.has(table, "session_id", "data") for table in ("message", "part"))
        has_sessions = database.has("session", "id") or database.has("session_v2", "id")
        return has_sessions and (has_parts or database.has("session_message", "session_id", "data", "seq"))
    return any(
        "id" in as_object(record.get("info")) and _has_parts(record) for record in source.having("info")
    )


def read(source: Source, intake: Intake) -> None:
    if source.database:
        firsts: dict[object, str] = {}
        for row, rows in session_rows(source, source.database, "time_created, id", "id"):
            id, marker = str(row["id"]), Marker.of(json_column(row.get("metadata")))
            # A fork names no parent, but its copies keep their times.
            first = firsts.setdefault((rows.began_at() or id, row.get("directory")), id)
            if intake.passes_over(id, stamp := rows.stamp(row)):
                continue
            draft = intake.begin(id, marker=marker, recorded_as=id)
            describe(draft, row)
            stored = _with_newer(rows.messages(draft), rows, draft, source)
            if first != id and "(fork #" in as_text(row.get("title")) and not draft.details.forked_from:
                draft.details.forked_from = first
            _add_all(draft, source, stored, as_object(json_column(row.get("revert"))))
            rows.keep_others(draft)
            draft.close()
            if stamp:
                intake.stamps[id] = stamp, draft.id
        _report_other_tables(source, source.database)
        return
    for line, export in json_objects(source):
        info = as_object(export.get("info"))
        if "id" not in info:
            source.report(line, "a value that is no opencode export was left out")
            continue
        source.version = as_text(info.get("version"))
        draft = intake.begin(str(info["id"]), marker=Marker.of(info.get("metadata")))
        describe(draft, info)
        stored = []
        for index, message in enumerate(map(as_object, as_array(export.get("messages")))):
            about, parts = (
                as_object(message.get("info")),
                list(map(as_object, as_array(message.get("parts")))),
            )
            stored.append(Stored(str(about.get("id", index)), about, parts))
        _add_all(draft, source, stored, as_object(info.get("revert")))
        draft.close()


def _with_newer(older: list[Stored], rows: Rows, draft: Draft, source: Source) -> list[Stored]:
    """An upgrade may have copied the older messages to the newer table, with or without their ids."""
    newer: list[Stored] = []
    has_seq = source.database and source.database.has("session_message", "seq")

    def convert(row: Json) -> None:
        kind, data = as_text(row.get("type")), row["data"]
        if is_bookkeeping(kind, data):
            draft.keep(row)
        elif item := as_stored(str(row["id"]), kind, data):
            newer.append(item)
        else:
            draft.set_aside(kind, row)

    for row in rows.of("session_message", "seq" if has_seq else "rowid"):
        if data := rows.data(draft, "session_message", row):
            data.setdefault(
                "time", {"created": row.get("time_created"), "completed": row.get("time_updated")}
            )
            draft.attempt(f"message {row['id']}", {**row, "data": data}, convert)
    if not older or not newer:
        return older or newer
    # The older form is kept, since that is what earlier imports stored.
    ids, times = {item.id for item in older}, {(item.info["role"], item.time_ms) for item in older}
    newer = [item for item in newer if item.id not in ids and (item.info["role"], item.time_ms) not in times]
    return list(merge(older, newer, key=lambda item: item.time_ms))


def _report_other_tables(source: Source, database: Database) -> None:
    """Those with a `session_id` were kept with their sessions."""
    for table in database.tables:
        is_read = table in ("session", "session_v2") or database.has(table, "session_id")
        if not is_read and re.search("session|message|thread|conversation|turn", table):
            for row in database.select(table, "1 LIMIT 100"):
                source.not_understood(
                    f"table {table}", {key: json_column(value) or value for key, value in row.items()}
                )


def _has_parts(export: Json) -> bool:
    messages = as_array(export.get("messages"))
    return any("parts" in as_object(message) for message in messages[:5]) or "projectID" in export["info"]


def _add_all(draft: Draft, source: Source, stored: list[Stored], revert: Json) -> None:
    decoder = Decoder(draft, source, _usage, inline_attachment)
    markers: dict[str, Json] = {}

    def add(item: Stored) -> None:
        messages = decoder.messages(item)
        first = messages[0]
        if first.role == "user" and (marker := item.part("compaction")):
            markers[item.id] = marker
            if not first.parts:
                draft.keep(first.metadata, item.time_ms)
                return
        is_summary = item.info.get("summary") is True
        if is_summary and first.text and not first.interrupted:
            summary = injected(first.text, item.time_ms)
            summary.usage, summary.origin, summary.metadata = first.usage, first.origin, first.metadata
            tail = decoder.starts.get(markers.get(item.info.get("parentID", ""), {}).get("tail_start_id", ""))
            draft.compact(summary, 0 if tail is None else draft.first_after(tail))
            return
        for message in messages:
            if is_summary:  # a compaction that failed changed nothing
                message.audience = "display"
            if item.info.get("harness"):
                as_harness(message)
            is_priced = message is first and all(other.role == "tool" for other in messages[1:])
            saved = as_text(as_object(as_object(message.metadata).get("metadata")).get("outputPath"))
            draft.add(message, cost=as_cost(item.info.get("cost")) if is_priced else None)
            if saved and source.database:
                keep_whole_output(draft, source, source.path.absolute().parent, "tool-output", saved)

    # A revert hides its message and all later ones; with a part named, that message's start stays.
    ids = [item.id for item in stored]
    hidden = revert.get("messageID")
    cut = ids.index(hidden) + bool(revert.get("partID")) if hidden in ids else len(ids)
    decoder.replay(stored, stored[:cut], add)


def _usage(tokens: Json) -> Usage:
    cache = as_object(tokens.get("cache"))
    output, reasoning = as_count(tokens.get("output")), as_count(tokens.get("reasoning"))
    usage = usage_with_cache(tokens.get("input"), output, cache.get("read"), cache.get("write"), reasoning)
    # Whether output includes reasoning depends on the release and the provider; the total tells.
    if reasoning > output or as_count(tokens.get("total")) == usage.total_tokens + reasoning:
        return usage_with_cache(
            tokens.get("input"), output + reasoning, cache.get("read"), cache.get("write"), reasoning
        )
    return usage
