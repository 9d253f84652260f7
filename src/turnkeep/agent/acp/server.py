"""The bundled agent as an ACP server, whose session methods the store answers."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, ParamSpec, TypeVar

import acp

from turnkeep import InvalidInput, InvalidState, Message, SessionNotFound, TurnkeepError, aio
from turnkeep.agent import failures
from turnkeep.agent.acp import content, lines, sessions
from turnkeep.agent.acp.content import Json
from turnkeep.agent.acp.editor import Editor
from turnkeep.agent.loop import Agent, Stop
from turnkeep.agent.models import Wish

P = ParamSpec("P")
T = TypeVar("T")

_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "sessionCapabilities": {verb: {} for verb in ("list", "resume", "fork", "close", "delete")},
}


async def serve(store: aio.Store, wish: Wish) -> None:
    """Until the client leaves."""
    server = Server(store, wish)
    try:
        # Not a subclass of acp.Agent, whose stubs would report success for what is not implemented.
        await acp.run_agent(server, lines.Transport(), use_unstable_protocol=True)  # type: ignore[arg-type]
    finally:
        await server.close_all()


def _handler(method: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def handle(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await method(*args, **kwargs)
        except TurnkeepError as error:
            fields = sessions.error_of(error)
            if error.code in (failures.NO_KEY, failures.BAD_KEY):
                fields["code"] = sessions.AUTH_REQUIRED
            raise acp.RequestError(**fields) from error

    return handle


@dataclass
class _Open:
    agent: Agent
    editor: Editor
    turn: asyncio.Task[Stop] | None = None

    async def stop_turn(self) -> None:
        if self.turn:
            self.turn.cancel()
            await asyncio.wait([self.turn])


class Server:
    def __init__(self, store: aio.Store, wish: Wish) -> None:
        self._store, self._wish = store, wish
        self._open: dict[str, _Open] = {}

    def on_connect(self, connection: acp.Client) -> None:
        self._connection = connection

    async def initialize(self, **_: Any) -> Json:
        info = {"name": "turnkeep", "version": version("turnkeep")}
        return {
            "protocolVersion": 1,
            "agentCapabilities": _CAPABILITIES,
            "agentInfo": info,
            "authMethods": [],
        }

    @_handler
    async def new_session(self, cwd: str, **_: Any) -> Json:
        session = await self._store.create(directory=sessions.checked_cwd(cwd))
        await self._take(session, cwd)
        return {"sessionId": session.id}

    @_handler
    async def load_session(self, session_id: str, cwd: str, **_: Any) -> Json:
        await (await self._resumed(session_id, cwd)).editor.replay()
        return {}

    @_handler
    async def resume_session(self, session_id: str, cwd: str, **_: Any) -> Json:
        await self._resumed(session_id, cwd)
        return {}

    @_handler
    async def fork_session(self, session_id: str, cwd: str, cursor_id: str | None = None, **_: Any) -> Json:
        sessions.checked_cwd(cwd)
        if cursor_id is not None:
            raise InvalidInput("this agent announces no cursors; leave cursorId out")
        session = await self._store.fork(session_id)
        await self._take(session, cwd)
        return {"sessionId": session.id}

    @_handler
    async def list_sessions(self, cwd: str | None = None, cursor: str | None = None, **_: Any) -> Json:
        return await asyncio.to_thread(sessions.page, self._store.sync, cwd, cursor)

    @_handler
    async def close_session(self, session_id: str, **_: Any) -> Json:
        await self._close(session_id)
        return {}

    @_handler
    async def delete_session(self, session_id: str, **_: Any) -> Json:
        await self._close(session_id)
        await asyncio.to_thread(sessions.delete, self._store.sync, session_id)
        return {}

    @_handler
    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> Json:
        if (opened := self._open.get(session_id)) is None:
            raise SessionNotFound(f"session {session_id!r:.80} is not open; load or resume it first")
        if opened.turn:
            raise InvalidState("a turn is under way in this session; wait for it, or cancel it")
        if not prompt:
            raise InvalidInput("the prompt is empty")
        blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in prompt]

        async def take_turn() -> Stop:
            await opened.agent.session.append([Message("user", list(map(content.part_of, blocks)))])
            await opened.editor.send_title()
            return await opened.agent.run()

        turn = opened.turn = asyncio.create_task(take_turn())
        try:
            await asyncio.wait([turn])
        finally:
            await opened.stop_turn()  # if it is this request that was cancelled
            opened.turn = None
        await opened.editor.end_turn()
        return {"stopReason": "cancelled" if turn.cancelled() else turn.result()}

    async def cancel(self, session_id: str, **_: Any) -> None:
        if opened := self._open.get(session_id):
            await opened.stop_turn()

    async def _resumed(self, id: str, cwd: str) -> _Open:
        sessions.checked_cwd(cwd)
        return self._open.get(id) or await self._take(await self._store.resume(id), cwd)

    async def _take(self, session: aio.Session, cwd: str) -> _Open:
        editor = Editor(self._connection, session)
        agent = await Agent.on(self._store, session, self._wish, editor, cwd)
        self._open[session.id] = _Open(agent, editor)
        return self._open[session.id]

    async def _close(self, id: str) -> None:
        if opened := self._open.pop(id, None):
            await opened.stop_turn()
            await opened.agent.close()

    async def close_all(self) -> None:
        async with AsyncExitStack() as closing:
            for id in list(self._open):
                closing.push_async_callback(self._close, id)
