"""Claude Code: one JSON record on each line, linked into a tree by `parentUuid`."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from turnkeep.interchange.fields import (
    Json,
    add_usage,
    anthropic_usage,
    as_array,
    as_name,
    as_object,
    as_text,
    as_time,
    digest,
    home_of,
    json_column,
    rest_of,
)
from turnkeep.interchange.importers.claude_lines import attached_input, kept_from, message_of, reply_of
from turnkeep.interchange.importers.outputs import keep_whole_output
from turnkeep.interchange.importers.tree import json_objects, parents_first, report_gap
from turnkeep.interchange.marker import Marker
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.database import stamp_of
from turnkeep.interchange.reading.source import Memo, Source, file_within
from turnkeep.model.messages import Message, Origin, Text, ToolResult, Usage

_BOOKKEEPING = {
    "summary": "leafUuid",
    "file-history-snapshot": "snapshot",
    "queue-operation": "operation",
    "permission-mode": "permissionMode",
    "last-prompt": "sessionId",
    "ai-title": "aiTitle",
    "custom-title": "customTitle",
}
# Other lines that are known to hold nothing of the conversation, or only copies.
_KNOWN = re.compile(
    r"api-request.*|attachment|progress|system|result|call-started|agent-\w+|worktree-state|cost-state|pr-link"
    r"|stream_event|rate_limit_event|file-history-.*"
)
_SAVED_OUTPUT = re.compile(r"<persisted-output>\s.{0,80}saved to: (.+)")
_MODEL_CALLS = "subagents/model-calls/calls.jsonl.record"
_COMPANION = re.compile(
    r"/[0-9a-f-]{36}/(tool-results/.*|subagents/(model-calls/.*|.*\.meta\.json))$"
    r"|/projects/[^/]+/(memory/.*\.md|sessions-index\.json)$"
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ENVELOPE = ("type", "message", "parentUuid", "sessionId", "timestamp", "isSidechain", "agentId")
_REPLY = frozenset({"type", "role", "content", "model", "stop_reason", "usage"})
# Repeated on every line, so kept only where they change.
_SETTINGS = ("cwd", "version", "gitBranch", "userType", "entrypoint", "slug")
_ENVELOPE_AND_SETTINGS = _ENVELOPE + _SETTINGS


def locations() -> list[Path]:
    return [home_of("CLAUDE_CONFIG_DIR", ".claude") / "projects", Path.home() / ".config/claude/projects"]


def is_companion(path: str) -> bool:
    return bool(_COMPANION.search(path))


def stamp(path: Path, memo: Memo) -> str:
    try:
        return stamp_of(f"{path.with_suffix('')}/{_MODEL_CALLS}")
    except OSError:
        return ""


def recognises(source: Source) -> bool:
    return _is_sidecar(source) or any(
        ("uuid" in record and ("parentUuid" in record or "sessionId" in record) and "type" in record)
        or (record.get("type") in ("user", "assistant") and "role" in as_object(record.get("message")))
        or _BOOKKEEPING.get(as_text(record.get("type"))) in record
        for record in source.objects
    )


def read(source: Source, intake: Intake) -> None:
    if _is_sidecar(source):
        intake.skip("it only describes a subagent, and is read along with that subagent's transcript")
        return
    owners: dict[str, _Thread] = {}
    latest: dict[tuple[bool, str], _Thread] = {}  # by side chain or not, and agent
    threads: list[_Thread] = []
    early: list[Json] = []
    for line, record in parents_first(json_objects(source), "uuid", "parentUuid"):
        uuid = as_text(record.get("uuid"))
        if uuid in owners:
            continue
        if (
            not uuid
            and record.get("type") not in ("user", "assistant")
            and not (threads and attached_input(record))
        ):
            if threads:
                latest.get((False, ""), threads[0]).note(record)
            else:
                early.append(record)
            continue
        # The output of `claude -p --output-format stream-json` names the call that a subagent serves.
        caller = record.get("parent_tool_use_id")
        aside = bool(caller or record.get("isSidechain"))
        lane = (True, as_text(record.get("agentId") or caller)) if aside else (False, "")
        thread = owners.get(as_text(record.get("parentUuid")))
        if not thread or thread.lane != lane:
            thread = latest.get(lane)
            if not thread or thread.is_left_by(record):
                thread = _begin(source, intake, record, lane, is_first=not threads)
                threads.append(thread)
        latest[lane] = thread
        if uuid:
            owners[uuid] = thread
        while early:
            thread.note(early.pop(0))
        thread.feed(line, uuid, record)
    if main := latest.get((False, "")):
        main.count_side_requests()
    for thread in threads:
        thread.finish()


def _is_sidecar(source: Source) -> bool:
    return len(source.objects) == 1 and "agentType" in source.objects[0] and "type" not in source.objects[0]


def _begin(source: Source, intake: Intake, record: Json, lane: tuple[bool, str], is_first: bool) -> "_Thread":
    uuid, stem = as_text(record.get("uuid")), source.path.name.partition(".")[0]
    session = as_text(record.get("sessionId") or record.get("session_id")) or uuid or digest(record).hex()
    aside, agent = lane
    if not aside:
        # A resumed session's file opens with lines copied from the earlier one, under the earlier id.
        is_resumed = is_first and stem != session and _UUID.fullmatch(stem)
        id = stem if is_resumed and source.ends_mentioning(f'"{stem}"') else session
        draft = intake.begin(id, marker=Marker.of(record), recorded_as=id)
        if earlier := session if id != session else as_object(record.get("forkedFrom")).get("sessionId"):
            draft.details.forked_from = as_text(earlier)
        return _Thread(source, draft, lane, session)
    name = f"agent-{agent or uuid[:8]}"
    draft = intake.begin(name, identity=(session, agent or uuid), recorded_as=f"{session}/subagents/{name}")
    draft.details.parent, draft.details.kind = session, "subagent"
    if sidecar := file_within(source.path.parent, f"agent-{agent}.meta.json"):
        with sidecar.open("rb") as file:
            description = as_object(json_column(file.read(2**20)))
        draft.details.name(description.get("description"))
        draft.keep(description)
    return _Thread(source, draft, lane, session)


class _Thread:
    """One conversation: the main one, or a subagent's.

    A reply is written one block to a line, and the results of its calls hang off any of those lines. So
    the lines of a reply and all that descends from them form one step, held back until it is whole.
    """

    def __init__(self, source: Source, draft: Draft, lane: tuple[bool, str], session: str) -> None:
        self.lane = lane
        self._source = source
        self._draft = draft
        self._session = session
        self._ends: dict[str, int] = {}  # where the conversation stands after each record
        self._starts: dict[str, int] = {}  # the entry that holds each message
        self._pieces: list[tuple[int, Json]] = []
        self._followers: list[tuple[int, Json]] = []
        self._held: set[str] = set()
        self._billed: dict[str, Usage] = {}
        self._first_names: dict[str, object] = {}  # by request
        self._caveats: set[str] = set()
        self._settings: list[object] = []
        self._unlinked: list[str] = []
        self._titles: list[Json] = []
        self._keep_from = 0
        self._has_links = False

    def is_left_by(self, record: Json) -> bool:
        """Whether `record` starts another conversation in the same file."""
        if record.get("parentUuid") or record.get("logicalParentUuid") or "parentUuid" not in record:
            return False
        return self.lane == (True, "") or record.get("sessionId", self._session) != self._session

    def feed(self, line: int, uuid: str, record: Json) -> None:
        draft = self._draft
        if (session := record.get("sessionId")) != self._session:
            self._session = as_text(session) or self._session
        if "requestSessionId" in record and not draft.details.forked_from and not self.lane[0]:
            earlier = as_text(record["requestSessionId"])
            draft.details.forked_from = "" if earlier in (self._session, draft.id) else earlier
        if record.get("version", self._source.version) != self._source.version:
            self._source.version = as_text(record["version"])
        if not draft.details.folders:
            draft.details.work_in(record.get("cwd"))
        kind, message = record.get("type"), as_object(record.get("message"))
        parent = self._parent_of(line, record)
        answers = _answered_calls(message) if kind == "user" else []
        is_turn = kind in ("user", "assistant")
        if self._pieces:
            reply = self._pieces[0][1]["message"].get("id")
            if kind == "assistant" and reply and message.get("id") == reply:
                self._pieces.append((line, record))
                self._held.add(uuid)
                return
            if (parent is None or parent in self._held) and (answers or not is_turn or record.get("isMeta")):
                self._followers.append((line, record))
                self._held.add(uuid)
                return
        if not is_turn and not attached_input(record):
            self._ends[uuid] = draft.position if parent is None else self._ends.get(parent, 0)
            self._unlinked.append(uuid)
            self._convert(line, record)
            return
        self._settle()
        if parent is not None and not any(map(draft.awaits, answers)):
            draft.position = self._ends.get(parent, 0)
        if kind == "assistant" and message:
            self._pieces.append((line, record))
            self._held.add(uuid)
        else:
            self._convert(line, record)
            self._ends[uuid] = draft.position
        # Nothing can name a line with no uuid as its parent, so it counts as part of the one before it.
        if uuid or is_turn:
            self._unlinked = [uuid]
        else:
            self._ends.update(dict.fromkeys(self._unlinked, draft.position))

    def note(self, record: Json) -> None:
        details = self._draft.details
        match record.get("type"):
            case "custom-title":
                details.name(record.get("customTitle"), "user")
            case "ai-title" | "summary":
                self._titles.append(record)
            case "system" if (kept := kept_from(record)) is not None:
                self._keep_from = self._starts.get(kept, 0) if kept else 0
            case kind if as_text(kind) not in _BOOKKEEPING and not _KNOWN.fullmatch(as_text(kind)):
                self._source.not_understood(f"record {kind}", record)
        self._draft.keep(record, as_time(record.get("timestamp")))

    def count_side_requests(self) -> None:
        """Compactions and the like are logged apart."""
        path = self._source.path
        name = f"{path.stem}/{_MODEL_CALLS}"
        if not os.path.lexists(os.path.join(path.parent, name)) or not (
            file := file_within(path.parent, name)
        ):
            return
        origin = None
        with Source(file) as calls:
            for _, record in json_objects(calls):
                call = as_object(record.get("attachment"))
                if model := as_text(as_object(call.get("sent")).get("model")):
                    origin = Origin("anthropic", model)
                if usage := anthropic_usage(as_object(call.get("came")).get("usage")):
                    time_ms = as_time(record.get("timestamp"))
                    self._draft.spend((record.get("uuid"), time_ms), usage, origin, time_ms, in_copies=True)

    def finish(self) -> None:
        self._settle()
        for record in self._titles:
            # A summary may be the title of another file's session.
            if record["type"] == "ai-title" or as_text(record.get("leafUuid")) in self._ends:
                self._draft.details.name(record.get("aiTitle") or record.get("summary"))
        self._draft.close()

    def _parent_of(self, line: int, record: Json) -> str | None:
        """The parent's id; empty for a root, and None to go on from wherever the conversation stands."""
        parent = as_text(record.get("parentUuid") or record.get("logicalParentUuid"))
        if parent in self._caveats:  # some releases hang every local command off the first such notice
            return None
        if parent and (parent in self._ends or parent in self._held):
            self._has_links = True
            return parent
        if record.get("subtype") == "compact_boundary" or "parentUuid" not in record:
            return None
        if not parent:
            # A second root is an edited first prompt, unless whoever wrote the file links nothing.
            return "" if record.get("type") == "user" and self._has_links else None
        self._draft.keep(report_gap(self._source, line, parent, at_start=not (self._ends or self._held)))
        return None

    def _settle(self) -> None:
        pieces, followers = self._pieces, self._followers
        if not pieces:
            return
        self._pieces, self._followers = [], []
        self._draft.attempt(pieces[0][0], [record for _, record in pieces], self._add_reply)
        for line, record in followers:
            self._convert(line, record)
        self._ends.update(dict.fromkeys(self._held, self._draft.position))
        self._unlinked = list(self._held)
        self._held.clear()

    def _convert(self, line: int, record: Json) -> None:
        if record.get("type") in ("user", "assistant") or attached_input(record):
            self._draft.attempt(line, record, self._add_input)
        else:
            self.note(record)

    def _add_reply(self, pieces: list[Json]) -> None:
        first, last = pieces[0], pieces[-1]["message"]
        message = reply_of(pieces)
        self._describe(message, first)["message"] = rest_of(last, _REPLY)
        request = as_text(last.get("id"))
        earlier = self._billed.get(request)
        if (usage := message.usage) and request:
            if earlier:  # a prompt typed meanwhile split the reply in two
                message.usage = add_usage(usage, earlier, -1)
            self._billed[request] = usage
        # Stored names were made without reasoning.
        name = request, message.time_ms, earlier and as_name(replace(earlier, reasoning_tokens=0))
        number = self._draft.add(message, name if request else None)
        if earlier:
            self._draft.count_as_one(self._first_names[request], name)
        elif usage:
            self._first_names[request] = name
        for piece in pieces:
            self._starts[as_text(piece.get("uuid"))] = number

    def _add_input(self, record: Json) -> None:
        uuid, message = as_text(record.get("uuid")), message_of(record)
        if message is None or message.role == "assistant":
            raise TypeError("it is no input")
        self._describe(message, record)
        if record.get("isCompactSummary"):
            self._draft.compact(message, self._keep_from)
            self._keep_from = 0
            return
        if record.get("isMeta") and "Caveat:" in message.text[:40]:
            self._caveats.add(uuid)
        elif not message.synthetic and not self._draft.details.title and (command := _typed_command(message)):
            self._draft.details.name_after(Message("user", [Text(command)]))
        self._starts[uuid] = self._draft.add(message)
        for part in message.parts:
            if type(part) is ToolResult and (saved := _SAVED_OUTPUT.match(_first_text(part))):
                self._keep_output(saved[1])

    def _keep_output(self, pointer: str) -> None:
        folder = self._source.path.absolute().parent
        project = folder.parent.parent if folder.name == "subagents" else folder
        # A fork points into the folder of the session that it came from.
        owner = re.search(r"([\w-]+)[/\\]tool-results[/\\]", pointer)
        session = owner[1] if owner else self._session
        keep_whole_output(self._draft, self._source, project, f"{session}/tool-results", pointer)

    def _describe(self, message: Message, record: Json) -> Json:
        message.time_ms = as_time(record.get("timestamp"))
        settings = list(map(record.get, _SETTINGS))
        message.metadata = rest_of(
            record, _ENVELOPE_AND_SETTINGS if settings == self._settings else _ENVELOPE
        )
        self._settings = settings
        return message.metadata


def _typed_command(message: Message) -> str:
    """The slash command, as it was typed, if this prompt is the expansion of one."""
    if message.role != "user" or not message.text.startswith("<command-message>"):
        return ""
    return " ".join(
        re.findall(r"<command-(?:name|args)>(.*?)</command-", message.text[:2000] + "</command-", re.DOTALL)
    )


def _first_text(result: ToolResult) -> str:
    if isinstance(content := result.content, str):
        return content
    return content[0].text if content and type(content[0]) is Text else ""


def _answered_calls(message: Json) -> list[object]:
    blocks = as_array(message.get("content"))
    return [block["tool_use_id"] for block in blocks if type(block) is dict and "tool_use_id" in block]
