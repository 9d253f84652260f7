"""ZCode: a SQLite database like opencode's, with its own rules for rewind and compaction, and artifacts."""

import re
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from turnkeep.engine.budget import StoredGoal
from turnkeep.interchange.fields import (
    Json,
    as_count,
    as_object,
    as_text,
    as_time,
    digest,
    file_from_url,
    json_column,
)
from turnkeep.interchange.importers.part_rows import (
    Decoder,
    Rows,
    Stored,
    describe,
    inline_attachment,
    session_rows,
)
from turnkeep.interchange.importers.signatures import origin_of
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.database import Database
from turnkeep.interchange.reading.source import Source, file_within
from turnkeep.model.limits import MAX_MESSAGE_BYTES
from turnkeep.model.messages import File, Message, Text, Usage

_ARTIFACT = re.compile(r"zcode-artifact://([^/]+)/(.+)")
_OWN_CONVERSATIONS = ("interactive", "fork", "selection_side_chat")


def locations() -> list[Path]:
    return [Path.home() / ".zcode/cli/db/db.sqlite"]


def recognises(source: Source) -> bool:
    database = source.database
    if not database or not database.has("schema_migration", "id") or not database.has("session"):
        return False
    return bool(list(database.select("schema_migration", "id = '0001_base_session_store'")))


def read(source: Source, intake: Intake) -> None:
    database = source.database
    assert database
    order, part_order = _order(database, "message", "rowid"), _order(database, "part", "id")
    for row, rows in session_rows(source, database, order, part_order):
        if rows.of("session_purge", "1"):
            intake.skip(f"session {row['id']} was deleted in ZCode")
            continue
        draft = intake.begin(str(row["id"]))
        describe(draft, row)
        if row.get("task_type") in _OWN_CONVERSATIONS:
            draft.details.forked_from = draft.details.parent if row["task_type"] == "fork" else ""
            draft.details.kind, draft.details.parent = "chat", ""
        stored = _in_call_order(rows.messages(draft))
        decoder = Decoder(draft, source, _usage, partial(_attachment, source))
        active = _active_branch(stored, as_object(json_column(row.get("revert"))))
        decoder.replay(stored, active, partial(_add, decoder))
        rows.keep_others(draft)
        _restore_state(draft, row, rows, stored)
        _keep_checkpoints(source, draft, rows)
        draft.close()


def _order(database: Database, table: str, last: str) -> str:
    return (
        "sequence IS NULL, sequence, " if database.has(table, "sequence") else ""
    ) + f"time_created, {last}"


def _in_call_order(stored: list[Stored]) -> list[Stored]:
    for item in stored:
        # A tool that only reads starts, and is written, while the reply still streams.
        blocks = [index for index, part in enumerate(item.parts) if type(part.get("blockIndex")) is int]
        ordered = sorted((item.parts[index] for index in blocks), key=lambda part: part["blockIndex"])
        for index, part in zip(blocks, ordered, strict=True):
            item.parts[index] = part
        slots = [index for index, part in enumerate(item.parts) if part.get("type") == "tool"]
        calls = [item.parts[index] for index in slots]
        if all(isinstance(call.get("declarationIndex"), int) for call in calls):
            for index, call in zip(
                slots, sorted(calls, key=lambda call: call["declarationIndex"]), strict=True
            ):
                item.parts[index] = call
    return stored


def _active_branch(stored: list[Stored], revert: Json) -> list[Stored]:
    """The kept messages in listed order, then everything stored after the cut."""
    index = {item.id: number for number, item in enumerate(stored)}
    target = as_text(revert.get("targetMessageID"))
    if not target:
        return stored
    if isinstance(revert.get("keptMessageIDs"), list):
        kept = [index[id] for id in map(as_text, revert["keptMessageIDs"]) if id in index]
    else:
        kept = list(range(index.get(target, len(stored))))
    if cut := as_text(revert.get("branchCutAfterMessageID")):
        resumed = index.get(cut, len(stored)) + 1
    else:
        boundary = max((number for number, item in enumerate(stored) if _boundary_of(item)), default=0)
        if boundary > max(kept, default=0):
            return stored
        resumed = index.get(as_text(revert.get("createdMessageID")), len(stored))
    return [stored[number] for number in dict.fromkeys([*kept, *range(resumed, len(stored))])]


def _boundary_of(item: Stored) -> Json | None:
    markers = (part for part in item.parts if part.get("type") == "compaction")
    return next((part for part in markers if "compactBoundary" in part or "timelineStatus" not in part), None)


def _add(decoder: Decoder, item: Stored) -> None:
    draft, messages = decoder.draft, decoder.messages(item)
    if marker := _boundary_of(item):
        segment = as_object(as_object(marker.get("compactBoundary")).get("preservedSegment"))
        head, tail = (decoder.starts.get(as_text(segment.get(f"{end}MessageId"))) for end in ("head", "tail"))
        kept = draft.first_after(head) if head is not None and tail is not None and head <= tail else 0
        if messages[0].text:
            messages[0].audience = "all"
            draft.compact(messages[0], kept)
            return
        draft.compact(None, kept, item.time_ms)
    if not messages[0].parts and not (messages[0].usage and messages[0].usage.total_tokens):
        draft.keep(messages[0].metadata, item.time_ms)
        return
    for message in messages:
        _set_audience(message, item.info)
        draft.add(message)


def _set_audience(message: Message, info: Json) -> None:
    semantics = as_object(info.get("semantics"))
    sharing = as_object(info.get("metadata")).get("sharedContextStatus", "attached")
    if semantics.get("providerVisibility") == "hidden" or sharing != "attached":
        message.audience = "display"
    elif info.get("visibility") == "model-only" or semantics.get("uiVisibility") in ("hidden", "debug"):
        message.audience = "model"
    if message.role == "user":
        message.synthetic |= (
            bool(info.get("synthetic")) or semantics.get("origin", "real_user") != "real_user"
        )


def _usage(tokens: Json) -> Usage:
    cache = as_object(tokens.get("cache"))
    read, written = as_count(cache.get("read")), as_count(cache.get("write"))
    total_input = as_count(tokens.get("input")) or read + written  # it already includes cached tokens
    return Usage(
        total_input, as_count(tokens.get("output")), read, written, as_count(tokens.get("reasoning"))
    )


def _restore_state(draft: Draft, session: Json, rows: Rows, stored: list[Stored]) -> None:
    details = draft.details
    permission = as_object(json_column(session.get("permission")))
    entries = {row.get("type"): as_object(json_column(row.get("data"))) for row in rows.of("session_entry")}
    selection = as_object(entries.get("runtime/model_selection", {}).get("modelSelection"))
    chosen = origin_of(as_text(selection.get("providerId")), as_text(selection.get("modelId")))
    details.use_model(chosen.provider, chosen.model)
    details.choose(effort=as_object(selection.get("options")).get("reasoningLevel"))
    mode = as_text(entries.get("runtime/execution_state", {}).get("mode") or permission.get("mode"))
    if mode == "yolo":  # a grant, though ZCode calls it a mode
        details.grants += [("write_anywhere", ""), ("host", "*"), ("unsandboxed", "")]
    else:
        details.mode = mode
    for goal in rows.of("session_target"):
        status = goal.get("status")
        details.goal_tokens = as_count(goal.get("tokens_used"))
        details.goal = StoredGoal(
            digest(goal.get("target_id"), goal.get("objective")).hex(),
            as_text(goal.get("objective")),
            status if status in ("paused", "complete") else "active",
            as_count(goal.get("token_budget")) or None,
        )
    billed = {item.id for item in stored if _usage(as_object(item.info.get("tokens"))).total_tokens}
    for row in rows.of("model_usage"):
        if row.get("assistant_message_id") not in billed:  # titles, compactions and the like
            tokens = {kind: row.get(f"{kind}_tokens") for kind in ("input", "output", "reasoning")}
            cache = {
                "read": row.get("cache_read_input_tokens"),
                "write": row.get("cache_creation_input_tokens"),
            }
            origin = origin_of(as_text(row.get("provider_id")), as_text(row.get("model_id")))
            draft.spend(
                row.get("id"), _usage({**tokens, "cache": cache}), origin, as_time(row.get("started_at"))
            )


def _keep_checkpoints(source: Source, draft: Draft, rows: Rows) -> None:
    for row in rows.of("session_entry"):
        payload = as_object(as_object(json_column(row.get("data"))).get("payload"))
        if content := _artifact(source, as_text(payload.get("snapshotRef"))):
            draft.keep({"artifact": payload["snapshotRef"], "content": json_column(content) or content})


def _attachment(source: Source, part: Json) -> Text | File:
    about, url = as_object(part.get("metadata")), as_text(part.get("url"))
    if about.get("storageKind") == "local_ref" and about.get("pathReferenceText"):
        return Text(about["pathReferenceText"])
    address = as_text(about.get("artifactUri")) or url
    if not url.startswith("data:") and _ARTIFACT.fullmatch(address):
        name, media_type = as_text(part.get("filename")) or None, as_text(part.get("mime"))
        if (content := _artifact(source, address)) is None:
            source.report(address, "the artifact is missing; its name stands in for it")
        elif content.startswith(b"data:"):
            return file_from_url(content.decode().strip(), media_type, name)
        else:
            return File(media_type or "application/octet-stream", content, name)
    preview = as_text(as_object(about.get("preview")).get("text"))
    return Text(preview) if preview and not url.startswith("data:") else inline_attachment(part)


def _artifact(source: Source, address: str) -> bytes | None:
    match = _ARTIFACT.fullmatch(address)
    if not match:
        return None
    session, artifact = re.sub(r"[^A-Za-z0-9._-]", "_", unquote(match[1]))[:120], unquote(match[2])
    home = source.path.absolute().parent
    # ZCode keeps db/ and artifacts/ side by side; a copied database may have its artifacts next to it.
    for root in (home / "artifacts", home.parent / "artifacts"):
        if session.strip(".") and (root / session).is_dir():
            for entry in sorted((root / session).iterdir()):
                path = file_within(root, str(entry)) if artifact in entry.name else None
                if path and path.stat().st_size <= MAX_MESSAGE_BYTES:
                    return path.read_bytes()
    return None
