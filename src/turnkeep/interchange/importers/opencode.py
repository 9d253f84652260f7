"""opencode: its SQLite database, and the JSON of `opencode export`."""

from pathlib import Path

from turnkeep.interchange.fields import (
    Json,
    as_array,
    as_count,
    as_object,
    home_of,
    injected,
    json_column,
    usage_with_cache,
)
from turnkeep.interchange.importers.part_rows import (
    Decoder,
    Stored,
    describe,
    inline_attachment,
    session_rows,
)
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import Usage


def locations() -> list[Path]:
    return sorted((home_of("XDG_DATA_HOME", ".local/share") / "opencode").glob("opencode*.db"))


def recognises(source: Source) -> bool:
    if database := source.database:
        return database.has("session", "id") and all(
            database.has(t, "session_id", "data") for t in ("message", "part")
        )
    return any("id" in as_object(record.get("info")) and _has_parts(record) for record in source.objects)


def read(source: Source, intake: Intake) -> None:
    if source.database:
        for row, rows in session_rows(source, source.database, "time_created, id", "id"):
            draft = intake.begin(str(row["id"]))
            describe(draft, row)
            _add_all(draft, rows.messages(draft), as_object(json_column(row.get("revert"))))
            rows.keep_others(draft)
            draft.close()
        return
    for line, export in json_objects(source):
        info = as_object(export.get("info"))
        if "id" not in info:
            source.report(line, "a value that is no opencode export was left out")
            continue
        draft = intake.begin(str(info["id"]))
        describe(draft, info)
        stored = []
        for index, message in enumerate(map(as_object, as_array(export.get("messages")))):
            about, parts = (
                as_object(message.get("info")),
                list(map(as_object, as_array(message.get("parts")))),
            )
            stored.append(Stored(str(about.get("id", index)), about, parts))
        _add_all(draft, stored, as_object(info.get("revert")))
        draft.close()


def _has_parts(export: Json) -> bool:
    messages = as_array(export.get("messages"))
    return any("parts" in as_object(message) for message in messages[:5]) or "projectID" in export["info"]


def _add_all(draft: Draft, stored: list[Stored], revert: Json) -> None:
    decoder = Decoder(draft, _usage, inline_attachment)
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
            draft.add(message)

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
