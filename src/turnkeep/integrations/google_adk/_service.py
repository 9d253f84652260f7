"""ADK's `BaseSessionService`."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypedDict
from uuid import uuid4

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse
from google.genai import types
from pydantic import TypeAdapter

from turnkeep import InvalidInput, InvalidState, SessionNotFound
from turnkeep.aio import off_loop
from turnkeep.integrations.google_adk import _events, _plugin
from turnkeep.integrations.google_adk._run import AgentRun
from turnkeep.integrations.google_adk._state import SharedState
from turnkeep.integrations.google_adk._stored import NAME, STATE, Address, Stored, head_key
from turnkeep.integrations.kit import Recorder, Run, Sessions
from turnkeep.integrations.kit._memos import recent_memos
from turnkeep.integrations.kit._stores import AnyStore, destroy, until_unchanged

_EVENTS = TypeAdapter(list[Event])


class RunArguments(TypedDict):
    user_id: str
    session_id: str
    new_message: types.Content | None
    invocation_id: str | None


class TurnkeepSessionService(BaseSessionService):
    """Give it as `Runner(session_service=...)`. Use `run()` to have tool calls survive a kill too."""

    def __init__(self, store: AnyStore) -> None:
        self._sessions: Sessions = Sessions(store, NAME)
        self._store = self._sessions.store
        self._memo = recent_memos()
        self._runs: dict[Address, AgentRun] = {}
        self._plugin = _plugin.Journal(lambda session: self._runs.get(_address_of(session)))

    def run(
        self,
        runner: Runner,
        *,
        user_id: str,
        session_id: str,
        new_message: types.Content | str | None = None,
        wait: float = 0,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
    ) -> Run[RunArguments]:
        """Hold the lease for a block, and get the arguments of `run_async`. It adds a plugin to the runner.

            async with sessions.run(runner, user_id="ann", session_id="s", new_message="Hello") as durable:
                async for event in runner.run_async(**durable): ...

        The session is created if need be. With no message, or a `key` that has been used, the run goes on
        with the stored turn, and with the calls that have been decided since.
        """
        if getattr(runner, "session_service", None) is not self:
            raise InvalidInput("give run() a Runner that was made with this object as its session_service")
        if self._plugin not in runner.plugin_manager.plugins:
            runner.plugin_manager.plugins.insert(
                0, self._plugin
            )  # a plugin that answers hides those after it
        if isinstance(new_message, str):
            new_message = types.Content(role="user", parts=[types.Part(text=new_message)])
        address = _address(runner.app_name, user_id, session_id)
        is_resumable = bool(runner.resumability_config and runner.resumability_config.is_resumable)

        def begin(recorder: Recorder) -> RunArguments:
            stored = Stored(address, recorder.log, self._memo(recorder.log.id, "leased"), recorder)
            if not stored.exists:
                self._create(stored, {})
            run = self._runs[address] = AgentRun(recorder, stored, runner.agent.name)
            message = run.message(new_message)
            return {
                "user_id": user_id,
                "session_id": address.session_id,
                "new_message": message,
                "invocation_id": run.invocation_id if is_resumable and message is None else None,
            }

        held: Run[RunArguments] = self._sessions.run(
            lambda: self._locate(address).log.id,
            begin,
            lambda: self._runs.pop(address, None),
            wait=wait,
            key=key,
            metadata=metadata,
            parent=parent,
        )
        return held

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        address = _address(app_name, user_id, (session_id or "").strip() or str(uuid4()))

        def create() -> Session:
            if (stored := self._locate(address)).exists:
                raise AlreadyExistsError(f"Session with id {address.session_id} already exists.")
            self._create(stored, state or {})
            return self._session(stored, [])

        return await off_loop(partial(until_unchanged, create))

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        if not session_id.strip():
            return None
        return await off_loop(
            partial(self._get, _address(app_name, user_id, session_id), config or GetSessionConfig())
        )

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        return ListSessionsResponse(sessions=await off_loop(partial(self._list, app_name, user_id)))

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Destroy the session for good, with those of its subagents."""

        def delete() -> None:
            if (stored := self._locate(_address(app_name, user_id, session_id))).exists:
                destroy(self._store, stored.log.id)

        await off_loop(delete)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        shared = await off_loop(SharedState(self._store, app_name, user_id).read)
        return {key.removeprefix("user:"): value for key, value in shared.items() if key.startswith("user:")}

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """All or nothing, but for state that sessions share, which is stored first."""
        if whole := [event for event in events if not event.partial]:
            await off_loop(partial(until_unchanged, partial(self._append, session, whole)))
        return [await super(TurnkeepSessionService, self).append_event(session, event) for event in events]

    def _locate(self, address: Address) -> Stored:
        """The stored session, or the place for it. One that has no owner, as a worker's, is free."""
        if run := self._runs.get(address):
            return run.stored
        free = None
        for id in address.possible_ids():
            stored = Stored(address, self._sessions.log(id), self._memo(id))
            if stored.exists:
                return stored
            if free is None and not stored.has_owner and not self._is_deleted(stored):
                free = stored
        if free is None:
            raise InvalidState(f"session {address.session_id!r} belongs to something else; use another id")
        return free

    def _is_deleted(self, stored: Stored) -> bool:
        with suppress(SessionNotFound):
            return not stored.items.version and self._store.control(stored.log.id).info().deleted
        return False

    def _create(self, stored: Stored, state: dict[str, Any]) -> None:
        app_name, user_id, _ = stored.address
        stored.create(state, time.time())
        SharedState(self._store, app_name, user_id).change(state)
        self._store.control(stored.log.id).update(metadata={"app_name": app_name, "user_id": user_id})

    def _session(self, stored: Stored, events: list[Event]) -> Session:
        app_name, user_id, id = stored.address
        state = _events.plain(stored.state) | SharedState(self._store, app_name, user_id).read()
        return Session(
            id=id,
            app_name=app_name,
            user_id=user_id,
            state=state,
            events=events,
            last_update_time=stored.updated,
        )

    def _get(self, address: Address, config: GetSessionConfig) -> Session | None:
        if not (stored := self._locate(address)).exists:
            return None
        items = None
        if run := self._runs.get(address):
            items, run.loaded = run.loaded, None
        if items is None:
            items = [] if config.num_recent_events == 0 else list(stored.items.load().values())
        items.sort(key=lambda item: item["timestamp"])
        if config.after_timestamp is not None:
            items = [item for item in items if item["timestamp"] >= config.after_timestamp]
        if config.num_recent_events is not None:
            items = items[max(len(items) - config.num_recent_events, 0) :]
        return self._session(stored, _EVENTS.validate_python(items))

    def _list(self, app_name: str, user_id: str | None) -> list[Session]:
        heads = self._store.find_entries(NAME, head_key(app_name))
        shared: dict[str, dict[str, Any]] = {}
        sessions = []
        for id, head in heads.items():
            if user_id in (None, user := head["user"]):
                if user not in shared:
                    shared[user] = SharedState(self._store, app_name, user).read()
                state = self._store.log(id, NAME).get(STATE).get(STATE, {}) | _events.plain(shared[user])
                sessions.append(
                    Session(
                        id=head["id"],
                        app_name=app_name,
                        user_id=user,
                        state=state,
                        last_update_time=head["updated"],
                    )
                )
        return sorted(sessions, key=lambda session: (session.last_update_time, session.user_id, session.id))

    def _append(self, session: Session, events: list[Event]) -> None:
        address = _address_of(session)
        stored, run = self._locate(address), self._runs.get(address)
        if run:  # the journal knows better which calls have run, and which wait
            events = [event for event in events if not _events.gives_calls_up(event)]
        if not events or (run and run.stored_answer):
            return
        if not stored.exists:
            raise SessionNotFoundError(f"Session {session.id} not found.")
        if stored.updated > session.last_update_time:
            raise StaleSessionError(
                f"Session {session.id} is stale: it has changed since it was read. Get it again."
            )
        if run and any(event.actions.state_delta for event in events):
            self._store.control(stored.log.id)  # raises after an erasure: no lease fences the shared state
        for event in events:
            SharedState(self._store, session.app_name, session.user_id).change(event.actions.state_delta)
        stored.append([(event, _events.neutral(event)) for event in events])
        session.last_update_time = stored.updated
        for event in events if run else ():
            run.appended(event)  # type: ignore[union-attr]


def _address(app_name: str, user_id: str, session_id: str) -> Address:
    if not all(isinstance(part, str) for part in (app_name, user_id, session_id)) or not session_id.strip():
        raise InvalidInput("a session is named by an app_name, a user_id and a session_id, each of them text")
    return Address(app_name, user_id, session_id.strip())


def _address_of(session: Session) -> Address:
    return Address(session.app_name, session.user_id, session.id)
