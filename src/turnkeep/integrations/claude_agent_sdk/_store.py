"""The SDK's `SessionStore` protocol. A transcript is a session; a subagent's is its child."""

import functools
import os
import time
from typing import Any

from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
    fold_session_summary,
    project_key_for_directory,
)

from turnkeep import InvalidInput, InvalidState, Message, Session, SessionLog
from turnkeep.aio import off_loop
from turnkeep.integrations._skeletons import fill, hollow
from turnkeep.integrations._stores import (
    RECENT_SESSIONS,
    AnyStore,
    Run,
    damaged,
    destroy,
    digest,
    synchronous,
    until_unchanged,
)
from turnkeep.integrations.claude_agent_sdk._lines import message_in

_NAME = "claude-agent-sdk"
_HEAD = "head"  # whose transcript this is, and how many batches it has
_BATCH = "batch/"
_LONGEST_READABLE_ID = 200


class TurnkeepSessionStore(SessionStore):
    """Give it as `ClaudeAgentOptions(session_store=..., session_store_flush="eager")`."""

    def __init__(self, store: AnyStore) -> None:
        self._store = sync = synchronous(store)
        self._recent = functools.lru_cache(RECENT_SESSIONS)(lambda id: sync.log(id, _NAME))
        self._leased: dict[str, SessionLog] = {}

    def run(
        self, session_id: str, *, cwd: str | os.PathLike[str] | None = None, wait: float = 0
    ) -> Run[None]:
        """Hold the lease for a block. Give the options' `resume` or `session_id`, and their `cwd`.

            async with sessions.run(id):
                async for message in query(prompt="Go on", options=options): ...

        A busy session raises `SessionBusy` after `wait` seconds.
        """
        directory = os.fspath(cwd or os.curdir)
        held: list[str] = []

        def locate() -> str:
            key: SessionKey = {"project_key": project_key_for_directory(directory), "session_id": session_id}
            id = self._locate(key)[0].id
            self._create(id, key, directory)
            return id

        def begin(session: Session) -> None:
            self._leased[session.id] = session.log(_NAME)
            held.append(session.id)

        return Run(self._store, locate, wait, begin, lambda: held and self._leased.pop(held.pop()))

    def _log(self, id: str) -> SessionLog:
        return self._leased.get(id) or self._recent(id)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Add the lines, all or nothing. One whose `uuid` is stored already is passed over."""
        if not isinstance(entries, list | tuple) or not all(isinstance(entry, dict) for entry in entries):
            raise InvalidInput("append() takes a list of transcript lines, each a dict")
        if entries:
            await off_loop(lambda: until_unchanged(lambda: self._append(key, entries)))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return await off_loop(lambda: self._load(key))

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        summaries = await self.list_session_summaries(project_key)
        return [{"session_id": summary["session_id"], "mtime": summary["mtime"]} for summary in summaries]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        found = await off_loop(lambda: self._store.find_entries(_NAME, _summary_key(project_key)))
        return list(found.values())

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return sorted((await off_loop(lambda: self._subagents(key))).values())

    async def delete(self, key: SessionKey) -> None:
        """Destroy the transcript for good; with a main one, its subagents' too."""
        await off_loop(lambda: self._delete(key))

    def _locate(self, key: SessionKey) -> tuple[SessionLog, str, dict[str, Any] | None]:
        """The log, version and head. The SDK's id is the session's, unless another project has taken it."""
        owner = _owner(key)
        free = None
        for id in _possible_ids(owner):
            log = self._log(id)
            version, head = log.version(), log.get(_HEAD).get(_HEAD)
            if head and head["owner"] == digest(*owner):
                return log, version, head
            if free is None and not version:
                free = log
        if free is None:
            raise InvalidState(f"session {owner[1]!r} belongs to something else; use another session id")
        return free, "", None

    def _subagents(self, key: SessionKey | SessionListSubkeysKey) -> dict[str, str]:
        """The subpath of each, by session id."""
        main = _owner({"project_key": key["project_key"], "session_id": key["session_id"]})
        return {
            id: subpath
            for parent in _possible_ids(main)
            for id, subpath in self._store.find_entries(_NAME, _subpath_key(key), parent=parent).items()
        }

    def _append(self, key: SessionKey, lines: list[Any]) -> None:
        log, version, head = self._locate(key)
        if head is None:
            directory = next((line["cwd"] for line in lines if isinstance(line.get("cwd"), str)), None)
            self._create(log.id, key, directory)
            head = {"owner": digest(*_owner(key)), "batches": 0}
        summary_key, subpath = _summary_key(key["project_key"]), key.get("subpath")
        stored = log.get(summary_key, *filter(None, map(_uuid_key, lines)))
        changes: dict[str, Any] = {}
        new = []
        for line in lines:
            if (uuid := _uuid_key(line)) not in stored and uuid not in changes:
                new.append(line)
                changes |= {uuid: True} if uuid else {}
        if not new:
            return
        changes[_HEAD] = {**head, "batches": head["batches"] + 1}
        if subpath:
            changes[_subpath_key(key)] = subpath
        else:
            summary = fold_session_summary(stored.get(summary_key), key, new)
            changes[summary_key] = {**summary, "mtime": max(summary["mtime"], time.time_ns() // 1_000_000)}
        found = [message_in(line, is_main=not subpath) for line in new]

        def with_batch(messages: list[Message]) -> dict[str, Any]:
            ids = (message.id for message in messages)
            batch = [
                [None, line] if message is None else [next(ids), hollow(line, [message])]
                for line, message in zip(new, found, strict=True)
            ]
            return {**changes, f"{_BATCH}{head['batches']:010}": batch}

        log.write([message for message in found if message], entries=with_batch, expect=version)
        self._take_title(log.id, new)

    def _create(self, id: str, key: SessionKey, directory: str | None) -> None:
        parent = None
        if key.get("subpath"):
            main: SessionKey = {"project_key": key["project_key"], "session_id": key["session_id"]}
            parent = self._locate(main)[0].id
            self._create(parent, main, directory)
        try:
            self._store.create(
                id, directory=directory, parent=parent, kind="subagent" if parent else "chat"
            ).close()
        except InvalidState as error:
            if error.code != "session_exists":
                raise

    def _take_title(self, id: str, lines: list[Any]) -> None:
        for line in lines:
            if line.get("type") == "custom-title" and isinstance(title := line.get("customTitle"), str):
                self._store.control(id).update(title=title)
            elif line.get("type") == "ai-title" and isinstance(title := line.get("aiTitle"), str):
                self._store.control(id).update(title=title, title_source="generated")

    def _load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        log, _, head = self._locate(key)
        if head is None:
            return None
        batches = log.entries(_BATCH).values()
        messages = {message.id: message for message in log.messages()}
        lines = []
        for id, line in (pair for batch in batches for pair in batch):
            if id is not None and id not in messages:
                raise damaged(log.id, f"the message {id}")
            lines.append(line if id is None else fill(line, [messages[id]]))
        return lines

    def _delete(self, key: SessionKey) -> None:
        log, _, head = self._locate(key)
        children = [] if key.get("subpath") else self._subagents(key)
        for id in [*children, *([log.id] if head else [])]:
            destroy(self._store, id)


def _owner(key: SessionKey) -> tuple[str, str, str]:
    owner = (
        (key.get("project_key"), key.get("session_id"), key.get("subpath") or "")
        if isinstance(key, dict)
        else ()
    )
    if len(owner) != 3 or not all(isinstance(part, str) for part in owner) or not owner[1]:
        raise InvalidInput(f"a key has a project_key, a session_id and perhaps a subpath, not {key!r:.120}")
    return owner


def _possible_ids(owner: tuple[str, str, str]) -> tuple[str, str]:
    readable = "/".join(filter(None, owner[1:]))[:_LONGEST_READABLE_ID]
    return readable, f"{readable}~{digest(*owner)}"


def _summary_key(project_key: str) -> str:
    return f"summary/{digest(project_key)}"


def _subpath_key(key: SessionKey | SessionListSubkeysKey) -> str:
    return f"subpath/{digest(key['project_key'], key['session_id'])}"


def _uuid_key(line: Any) -> str | None:
    uuid = line.get("uuid")
    return f"uuid/{digest(uuid)}" if uuid and isinstance(uuid, str) else None
