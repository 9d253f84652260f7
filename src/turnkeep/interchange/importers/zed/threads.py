"""Zed: `threads.db` in every version, and shared threads."""

import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

from turnkeep.interchange.fields import (
    Json,
    anthropic_usage,
    as_array,
    as_object,
    as_text,
    as_time,
    digest,
    home_of,
    injected,
    rest_of,
)
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.importers.zed.messages import agent_messages, legacy_messages, user_message, variant
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.database import Row
from turnkeep.interchange.reading.source import Source
from turnkeep.interchange.reading.unpacking import decompress_zstd
from turnkeep.model.errors import LimitExceeded
from turnkeep.model.messages import Message, Origin
from turnkeep.model.values import from_json
from turnkeep.state.grants import Kind

_VERSIONS = (None, "0.1.0", "0.2.0", "0.3.0", "1.0.0")
_SWITCHES: dict[str, tuple[Kind, str]] = {
    "network_any_host": ("host", "*"),
    "allow_fs_write_all": ("write_anywhere", ""),
    "unsandboxed": ("unsandboxed", ""),
}


def locations() -> list[Path]:
    folders = {
        "darwin": [Path.home() / "Library/Application Support/Zed"],
        "win32": [home_of("LOCALAPPDATA", "AppData/Local") / "Zed"],
    }.get(sys.platform) or [
        Path(os.environ.get("FLATPAK_XDG_DATA_HOME") or home_of("XDG_DATA_HOME", ".local/share")) / "zed",
        Path.home() / ".var/app/dev.zed.Zed/data/zed",
    ]
    return [folder / "threads/threads.db" for folder in folders]


def recognises(source: Source) -> bool:
    if source.database:
        return source.database.has("threads", "id", "data_type", "data")
    return any(map(_is_thread, source.having("messages")))


def read(source: Source, intake: Intake) -> None:
    if not source.database:
        for _, thread in json_objects(source):
            # A shared thread has no id, but the id of its first message is random.
            opening = as_array(thread.get("messages"))[:1]
            _add_thread(source, intake.begin(f"zed-{digest(list(opening)).hex()}"), thread, {})
        return
    for row in source.database.select("threads", "1 ORDER BY rowid", raw="data"):
        try:
            data = row.pop("data") or b""
            thread = from_json(decompress_zstd(data) if row["data_type"] == "zstd" else data)
            if not isinstance(thread, dict):
                raise ValueError("it is not a JSON object")
        except (ValueError, LimitExceeded) as error:
            source.report(f"thread {row['id']}", f"it cannot be read: {error}")
            continue
        _add_thread(source, intake.begin(str(row["id"])), thread, row)


def _is_thread(record: Json) -> bool:
    if "updated_at" not in record or "messages" not in record:
        return False
    return (record.get("version") == "1.0.0" and not record["messages"]) or any(
        variant(message)[0] in ("User", "Agent")
        or ("summary" in record and "content" not in as_object(message))
        for message in as_array(record["messages"])[:5]
    )


def _add_thread(source: Source, draft: Draft, thread: Json, row: Row) -> None:
    if thread.get("version") not in _VERSIONS:
        source.report(
            f"thread {draft.id}", f"version {thread['version']!r:.20} is unknown; it was read by its shape"
        )
    _describe(draft, thread, row)
    model = as_object(thread.get("model"))
    turns = _Turns(draft, Origin(as_text(model.get("provider")), as_text(model.get("model"))), thread)
    for index, message in enumerate(as_array(thread.get("messages"))):
        draft.attempt(f"thread {draft.id}, message {index + 1}", message, partial(turns.add, index))
    turns.settle()
    if total := anthropic_usage(thread.get("cumulative_token_usage")):
        draft.spend_up_to(total)
    draft.close()


class _Turns:
    """Zed keeps the tokens of each turn's last request, so a turn is held back until its end is known."""

    def __init__(self, draft: Draft, origin: Origin, thread: Json) -> None:
        self._draft, self._origin = draft, origin
        self._usage = thread.get("request_token_usage")
        self._held: list[Message] = []
        self._counts: Any = None

    def add(self, index: int, record: Any) -> None:
        kind, body = variant(record)
        if kind == "User":
            self._start_turn(user_message(body), as_object(self._usage).get(body.get("id")))
        elif kind == "Agent":
            self._hold(agent_messages(body, self._origin))
        elif kind == "Resume":
            message = injected("Continue where you left off.")
            message.audience = "model"
            self._hold([message])
        elif kind == "Compaction" and isinstance(body.get("Summary"), str):
            self.settle()
            self._draft.compact(injected(body["Summary"]))
        elif "role" in as_object(record):
            for message in legacy_messages(record, self._origin):
                if message.is_prompt:
                    self.settle()
                self._hold([message])
            self._counts = next(iter(as_array(self._usage)[index : index + 1]), None) or self._counts
        else:  # also a provider's own compaction, which no other provider can read
            self._draft.keep(record)

    def settle(self) -> None:
        held, self._held = self._held, []
        if replies := [message for message in held if message.role == "assistant"]:
            replies[-1].usage, self._counts = anthropic_usage(self._counts), None
        for message in held:
            self._draft.attempt(f"thread {self._draft.id}", message, self._draft.add)

    def _start_turn(self, prompt: Message, counts: Any) -> None:
        self.settle()
        self._held, self._counts = [prompt], counts

    def _hold(self, messages: list[Message]) -> None:
        self._held += messages


def _describe(draft: Draft, thread: Json, row: Row) -> None:
    details = draft.details
    details.name(thread.get("title") or thread.get("summary") or row.get("summary"))
    generated = as_object(as_object(thread.get("detailed_summary_state")).get("Generated"))
    details.summary = as_text(thread.get("detailed_summary") or generated.get("text"))
    details.updated_ms = as_time(thread.get("updated_at")) or as_time(row.get("updated_at"))
    details.created_ms = as_time(row.get("created_at")) or details.updated_ms
    parent = row.get("parent_id") or as_object(thread.get("subagent_context")).get("parent_thread_id")
    details.parent, details.kind = as_text(parent), "subagent" if parent else "chat"
    snapshots = as_array(as_object(thread.get("initial_project_snapshot")).get("worktree_snapshots"))
    worktrees = [as_text(as_object(snapshot).get("worktree_path")) for snapshot in snapshots]
    details.folders = _folders(row) or [folder for folder in worktrees if folder]
    details.choose(
        profile=thread.get("profile"), speed=thread.get("speed"), effort=thread.get("thinking_effort")
    )
    if thread.get("thinking_enabled") is True:
        details.choices["thinking"] = True
    details.draft = "".join(as_text(as_object(b).get("text")) for b in as_array(thread.get("draft_prompt")))
    grants = as_object(thread.get("sandbox_grants"))
    for path in as_array(grants.get("write_paths")):
        details.grants.append(("write", as_text(path) or as_text(as_object(path).get("requested"))))
    details.grants += [("host", as_text(host)) for host in as_array(grants.get("network_hosts"))]
    details.grants += [grant for key, grant in _SWITCHES.items() if grants.get(key)]
    draft.keep(_without_credentials(rest_of(thread, ("messages", "updated_at"))))


def _folders(row: Row) -> list[str]:
    """In the order in which they were opened: number i of the order column is the place of path i."""
    paths = [path for path in as_text(row.get("folder_paths")).split("\n") if path]
    places = as_text(row.get("folder_paths_order")).split(",")
    if sorted(places) != sorted(map(str, range(len(paths)))):
        return paths
    return [paths[places.index(str(place))] for place in range(len(paths))]


def _without_credentials(thread: Json) -> Json:
    for snapshot in as_array(as_object(thread.get("initial_project_snapshot")).get("worktree_snapshots")):
        git = as_object(as_object(snapshot).get("git_state"))
        if remote := as_text(git.get("remote_url")):
            git["remote_url"] = re.sub(r"(?<=://)[^/]*@", "", remote)
    return thread
