"""The SDK's `SessionStore` protocol. A transcript is a session; a subagent's is its child."""

import os
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import claude_agent_sdk as sdk
from claude_agent_sdk import (
    ClaudeAgentOptions,
    ResultMessage,
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
    StreamEvent,
    project_key_for_directory,
)

from turnkeep import InvalidInput, InvalidState
from turnkeep.aio import off_loop
from turnkeep.integrations.claude_agent_sdk._run import AgentRun
from turnkeep.integrations.claude_agent_sdk._transcript import NAME, Transcript, subpath_key, summary_key
from turnkeep.integrations.kit import Recorder, Run, Sessions
from turnkeep.integrations.kit._recorder import turn_in
from turnkeep.integrations.kit._stores import AnyStore, destroy, digest, until_unchanged

T = TypeVar("T")
Directory = str | os.PathLike[str]

_LONGEST_READABLE_ID = 200


class TurnkeepSessionStore(SessionStore):
    """Use its `query`, or give it as `ClaudeAgentOptions(session_store=..., session_store_flush="eager")`."""

    def __init__(self, store: AnyStore) -> None:
        self._sessions = Sessions(store, NAME)
        self._store = self._sessions.store
        self._runs: dict[tuple[str, str, str], AgentRun] = {}
        self._aliases: dict[str, str] = {}  # the CLI takes only a UUID, and only one that it has not seen

    async def query(
        self,
        session_id: str,
        prompt: str | list[dict[str, Any]] | None = None,
        options: ClaudeAgentOptions | None = None,
        *,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
    ) -> AsyncGenerator[sdk.Message, None]:
        """The SDK's `query` under the lease, with a journal of tools and streamed text. Read it to its end.

        The session is started or resumed as need be. With no prompt, or a `key` that has been used, it goes
        on with the stored turn. A call that a hook has deferred is let through once it has been approved.
        """
        given = options or ClaudeAgentOptions()
        if given.resume or given.session_id or given.continue_conversation or given.fork_session:
            raise InvalidInput(
                "query() resumes `session_id` itself; leave the options that choose a session out"
            )
        async with self._run(session_id, given.cwd, lambda run: run, wait, key, metadata, parent) as run:
            if (prompt is None or run.recorder.is_retry) and (
                answer := await off_loop(partial(_answer, run))
            ):
                yield answer
                return
            content = await off_loop(partial(run.prompt, prompt))
            cli_id, is_new = await off_loop(partial(_id_for_the_cli, run, session_id))
            options = replace(
                run.with_hooks(given),
                session_store=self,
                session_store_flush="eager",
                include_partial_messages=True,
                session_id=cli_id if is_new else None,
                resume=None if is_new else cli_id,
            )
            self._aliases[cli_id] = session_id
            try:
                async with aclosing(
                    cast(Any, sdk.query(prompt=_input(content), options=options))
                ) as messages:
                    async for message in messages:
                        await _hear(run, message)
                        if given.include_partial_messages or not isinstance(message, StreamEvent):
                            yield message
            finally:
                del self._aliases[cli_id]
            if run.failure:
                raise run.failure
            await off_loop(run.recorder.check)

    def run(
        self,
        session_id: str,
        *,
        cwd: Directory | None = None,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
    ) -> Run[None]:
        """Hold the lease for a block. Give the options' `resume` or `session_id`, and their `cwd`.

            async with sessions.run(id):
                async for message in query(prompt="Go on", options=options): ...

        A busy session raises `SessionBusy` after `wait` seconds.
        """
        return self._run(session_id, cwd, lambda run: None, wait, key, metadata, parent)

    def _run(
        self,
        session_id: str,
        cwd: Directory | None,
        given: Callable[[AgentRun], T],
        wait: float,
        key: str | None,
        metadata: Mapping[str, Any] | None,
        parent: str | None,
    ) -> Run[T]:
        directory = os.fspath(cwd or os.curdir)
        main: SessionKey = {"project_key": project_key_for_directory(directory), "session_id": session_id}
        owner = _owner(main)

        def locate() -> str:
            transcript = self._locate(main, may_have_prompts=True)
            if not transcript.version:
                self._create(transcript.log.id, main, directory, parent)
            return transcript.log.id

        def begin(recorder: Recorder) -> T:
            self._runs[owner] = AgentRun(recorder, Transcript(recorder.log, main, digest(*owner), recorder))
            return given(self._runs[owner])

        def end() -> None:
            self._runs.pop(owner, None)

        return self._sessions.run(locate, begin, end, wait=wait, key=key, metadata=metadata, parent=parent)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Add the lines, all or nothing up to a compaction. One whose `uuid` is stored is passed over."""
        if not isinstance(entries, list | tuple) or not all(isinstance(entry, dict) for entry in entries):
            raise InvalidInput("append() takes a list of transcript lines, each a dict")
        if entries:
            await off_loop(lambda: until_unchanged(lambda: self._append(self._own(key), entries)))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return await off_loop(lambda: self._load(self._own(key)))

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        summaries = await self.list_session_summaries(project_key)
        return [{"session_id": summary["session_id"], "mtime": summary["mtime"]} for summary in summaries]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        found = await off_loop(lambda: self._store.find_entries(NAME, summary_key(project_key)))
        return list(found.values())

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return sorted((await off_loop(lambda: self._subagents(self._own(key)))).values())

    async def delete(self, key: SessionKey) -> None:
        """Destroy the transcript for good; with a main one, its subagents' too."""
        await off_loop(lambda: self._delete(key))

    def _own(self, key: Any) -> Any:
        """The key, with the caller's id in place of one that `query` made up for the CLI."""
        id = self._aliases.get(_owner(key)[1])
        return key if id is None else {**key, "session_id": id}

    def _locate(self, key: SessionKey, *, may_have_prompts: bool = False) -> Transcript:
        """The SDK's id is the session's, unless another project has taken it."""
        owner = _owner(key)
        if run := self._runs.get(owner):
            return run.transcript
        free = None
        for id in _possible_ids(owner):
            transcript = Transcript(self._sessions.log(id), key, digest(*owner), None)
            if transcript.exists:
                return transcript
            if free is None and not transcript.version:
                free = transcript
            elif free is None and may_have_prompts and transcript.head is None:  # as a worker's session has
                free = transcript if all(one.role == "user" for one in transcript.log.context()) else None
        if free is None:
            raise InvalidState(f"session {owner[1]!r} belongs to something else; use another session id")
        return free

    def _subagents(self, key: SessionKey | SessionListSubkeysKey) -> dict[str, str]:
        """The subpath of each, by session id."""
        main = _owner({"project_key": key["project_key"], "session_id": key["session_id"]})
        return {
            id: subpath
            for parent in _possible_ids(main)
            for id, subpath in self._store.find_entries(NAME, subpath_key(*main[:2]), parent=parent).items()
        }

    def _append(self, key: SessionKey, lines: list[Any]) -> None:
        transcript = self._locate(key)
        if run := self._runs.get(_owner(key)):
            new = run.append(lines)
        else:
            if not transcript.exists:
                directory = next((line["cwd"] for line in lines if isinstance(line.get("cwd"), str)), None)
                self._create(transcript.log.id, key, directory)
            new = transcript.append(lines)
        self._take_title(transcript.log.id, new)

    def _create(self, id: str, key: SessionKey, directory: str | None, parent: str | None = None) -> None:
        metadata: Mapping[str, Any] = {}
        if key.get("subpath"):
            main: SessionKey = {"project_key": key["project_key"], "session_id": key["session_id"]}
            parent = self._locate(main).log.id
            self._create(parent, main, directory)
            metadata = self._store.control(parent).info().metadata
        kind = "subagent" if parent else "chat"
        try:
            self._store.create(
                id, directory=directory, parent=parent, kind=kind, source=NAME, metadata=metadata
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

    def _load(self, key: SessionKey) -> list[Any] | None:
        if not (transcript := self._locate(key)).exists:
            return None
        run = self._runs.get(_owner(key))
        return run.lines() if run else [line for _, line in transcript.pairs()]

    def _delete(self, key: SessionKey) -> None:
        transcript = self._locate(key)
        children = [] if key.get("subpath") else self._subagents(key)
        for id in [*children, *([transcript.log.id] if transcript.exists else [])]:
            destroy(self._store, id)


def _answer(run: AgentRun) -> ResultMessage | None:
    """The stored answer, if the turn has one."""
    session, turn = run.recorder.session, turn_in(run.recorder.log)
    run.recorder.check()
    if not turn:
        raise InvalidInput(f"session {session.id!r} has no turn to go on with; give a prompt")
    if session.needs_reply:
        return None
    return ResultMessage("success", 0, 0, False, 0, session.id, result=turn[-1].text)


def _id_for_the_cli(run: AgentRun, session_id: str) -> tuple[str, bool]:
    """The id, and whether the CLI is to start a session with it."""
    id = str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(session_id)))
    with suppress(ValueError):
        id = session_id if str(uuid.UUID(session_id)) == session_id else id
    if run.can_resume():
        return id, False
    return id if id == session_id and run.is_first else str(uuid.uuid4()), True


async def _input(content: Any) -> AsyncIterator[dict[str, Any]]:
    if content is not None:
        message = {"role": "user", "content": content}
        yield {"type": "user", "session_id": "", "message": message, "parent_tool_use_id": None}


async def _hear(run: AgentRun, message: sdk.Message) -> None:
    if isinstance(message, StreamEvent) and not message.parent_tool_use_id:
        await off_loop(partial(run.hear, message))
    elif isinstance(message, ResultMessage) and not (message.is_error or message.deferred_tool_use):
        run.recorder.end_turn()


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
