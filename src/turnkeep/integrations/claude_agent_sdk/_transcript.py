"""One transcript of the CLI in one session. Its lines are kept in batches, without what its messages hold."""

import time
from collections.abc import Collection
from typing import Any

from claude_agent_sdk import SessionKey, fold_session_summary

from turnkeep import Message, SessionLog, Stopped, ToolResult
from turnkeep.integrations.claude_agent_sdk._lines import (
    Line,
    deferred_in,
    fact_of,
    kept_from,
    message_in,
    tool_facts,
)
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._items import repeats
from turnkeep.integrations.kit._recorder import turn_in
from turnkeep.integrations.kit._skeletons import fill, hollow
from turnkeep.integrations.kit._stores import damaged, digest

NAME = "claude-agent-sdk"
HEAD = "head"  # whose transcript this is, and how many batches it has
# What the hooks have heard of each call whose result the mirror has yet to bring.
CALL = "call/"
_BATCH = "batch/"


def summary_key(project_key: str) -> str:
    return f"summary/{digest(project_key)}"


def subpath_key(project_key: str, session_id: str) -> str:
    return f"subpath/{digest(project_key, session_id)}"


def _uuid_key(uuid: object) -> str | None:
    return f"uuid/{digest(uuid)}" if uuid and isinstance(uuid, str) else None


class Transcript:
    """As it stood at one version. With no lease, a write fails with "log_changed" if it has moved since."""

    def __init__(self, log: SessionLog, key: SessionKey, owner: str, recorder: Recorder | None) -> None:
        self.log, self._key, self._owner, self._recorder = log, key, owner, recorder
        self.version = log.version()
        self.head: dict[str, Any] | None = log.get(HEAD).get(HEAD)

    @property
    def exists(self) -> bool:
        return self.head is not None and self.head["owner"] == self._owner

    def pairs(self) -> list[tuple[Message | None, Line]]:
        batches = self.log.entries(_BATCH).values()
        messages = {message.id: message for message in self.log.messages()}
        pairs: list[tuple[Message | None, Line]] = []
        for id, line in (pair for batch in batches for pair in batch):
            if id is not None and id not in messages:
                raise damaged(self.log.id, f"the message {id}")
            pairs.append((None, line) if id is None else (messages[id], fill(line, [messages[id]])))
        return pairs

    def append(
        self, lines: list[Line], *, unspoken: Collection[str] = (), as_they_are: bool = False
    ) -> list[Line]:
        """Add those lines whose `uuid` is new, and return them. A compaction starts a write of its own.

        A prompt whose text is `unspoken` is no person's. Lines stored `as_they_are` make no messages.
        """
        known = set(self.log.get(*filter(None, (_uuid_key(line.get("uuid")) for line in lines))))
        batches: list[list[Line]] = [[]]
        for line in lines:
            if (uuid := _uuid_key(line.get("uuid"))) not in known:
                known |= {uuid} if uuid else set()
                batches += [[]] if line.get("isCompactSummary") else []
                batches[-1].append(line)
        for batch in filter(None, batches):
            found = [
                None if as_they_are else message_in(line, is_main=not self._key.get("subpath"))
                for line in batch
            ]
            for message in found:
                if message and message.is_prompt and message.text in unspoken:
                    message.synthetic = True
            try:
                self._write(batch, found)
            except (
                Stopped
            ):  # the CLI has said more since. Its next run needs the lines, but the turn is over.
                self._write(batch, found, is_stopped=True)
        return [line for batch in batches for line in batch]

    def _write(self, lines: list[Line], found: list[Message | None], *, is_stopped: bool = False) -> None:
        head = dict(self.head or {"owner": self._owner, "batches": 0})
        options: dict[str, Any] = {"usage": [], "calls": {}}
        if found[0] and lines[0].get("isCompactSummary") and found[0].text.strip():
            uuid = _uuid_key(head.pop("kept", None))
            kept = self.log.get(uuid).get(uuid) if uuid else None
            options |= {"summary": found[0].text, "keep_from": kept if isinstance(kept, str) else None}
            found = [None, *found[1:]]
        for line, message in zip(lines, found, strict=True):
            if (kept := kept_from(line)) is not None:
                head["kept"] = kept
            if message and (fact := fact_of(line, message)):
                options["usage"].append(fact)
                message.usage = None if fact.key and fact.key == head.get("request") else message.usage
                head["request"] = fact.key
        if is_stopped:
            found = [None if message and message.role == "assistant" else message for message in found]
        else:
            options["calls"] = self._calls(lines, found)
        if self._recorder:
            options["usage"] += tool_facts(found)
        found = self._adopted(found)
        changes = self._about(lines) | {HEAD: {**head, "batches": head["batches"] + 1}}
        for part in (part for message in found if message for part in message.parts):
            if isinstance(part, ToolResult):
                changes[CALL + digest(part.call_id)] = None

        def with_batch(stored: list[Message]) -> dict[str, Any]:
            fresh, batch = iter(stored), []
            for line, message in zip(lines, found, strict=True):
                source = message if message is None or message.id else next(fresh)
                batch.append([None, line] if source is None else [source.id, hollow(line, [source])])
                if uuid := _uuid_key(line.get("uuid")):
                    changes[uuid] = source.id if source else True
            return {**changes, f"{_BATCH}{head['batches']:010}": batch}

        new = [message for message in found if message and not message.id]
        if self._recorder:
            _, self.version = self._recorder.write(new, entries=with_batch, **options)
        else:
            _, self.version = self.log.write(new, entries=with_batch, expect=self.version, **options)
        self.head = changes[HEAD]

    def _about(self, lines: list[Any]) -> dict[str, Any]:
        project, id = self._key["project_key"], self._key["session_id"]
        if subpath := self._key.get("subpath"):
            return {subpath_key(project, id): subpath}
        summary = fold_session_summary(self.log.get(key := summary_key(project)).get(key), self._key, lines)
        return {key: {**summary, "mtime": max(summary["mtime"], time.time_ns() // 1_000_000)}}

    def _calls(self, lines: list[Line], found: list[Message | None]) -> dict[str, str]:
        """In a run, a call is the CLI's to make from the moment that it is asked for."""
        new = [call.id for message in found if message for call in message.tool_calls]
        calls = dict.fromkeys(new, "running") if self._recorder else {}
        if deferred := set(filter(None, map(deferred_in, lines))):
            earlier = (call for message in turn_in(self.log) for call in message.tool_calls)
            may_wait = {
                *new,
                *(call.id for call in earlier if call.status in ("pending", "running", "unknown")),
            }
            calls |= dict.fromkeys(deferred & may_wait, "waiting")
        return calls

    def _adopted(self, found: list[Message | None]) -> list[Message | None]:
        """With the session's own message in place of a line's, where the session had it first."""
        if not any(message and message.role != "assistant" for message in found):
            return found
        turn = turn_in(self.log)
        is_unanswered = self._recorder is not None and not any(
            one.role == "assistant" and not one.synthetic for one in turn
        )
        loose = [one for one in turn if (is_unanswered if one.is_prompt else one.format != "anthropic")]
        adopted = []
        for message in found:
            same = next((one for one in loose if message and repeats(message, one)), None)
            loose = [one for one in loose if one is not same]
            adopted.append(same or message)
        return adopted
