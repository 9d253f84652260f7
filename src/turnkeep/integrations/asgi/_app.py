"""The routes: who may ask, what is too much, and how errors and streams go over HTTP."""

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, get_args

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnkeep import (
    InvalidInput,
    InvalidState,
    LimitExceeded,
    NotFound,
    SessionBusy,
    SessionNotFound,
    StorageError,
    TurnkeepError,
    aio,
)
from turnkeep.integrations.asgi import _requests
from turnkeep.integrations.asgi._ag_ui import AgUiEncoder
from turnkeep.integrations.asgi._ai_sdk import AiSdkEncoder, ui_messages
from turnkeep.integrations.asgi._chat import Chat, IfBusy
from turnkeep.integrations.asgi._encoding import Encoder, to_json
from turnkeep.integrations.asgi._requests import Id, field_of

log = logging.getLogger("turnkeep")

Authorize = Callable[[Request, str], Awaitable[str | None]]

_KEEP_ALIVE = ": keep-alive\n\n"


def chat_app(
    worker: aio.Worker,
    authorize: Authorize,
    *,
    if_busy: IfBusy = "queue",
    send_reasoning: bool = False,
    send_errors: bool = False,
    max_body_bytes: int = 10 * 2**20,
    keep_alive: float = 15,
) -> ASGIApp:
    """An ASGI app that serves the worker's sessions to `useChat` of the Vercel AI SDK, and to AG-UI.

    `authorize(request, session_id)` is awaited for every request. It returns the namespace, or None for
    a 403. It may set `request.state.user`, for who decides a call, and `request.state.session_metadata`,
    which like `if_busy` goes to `Worker.submit`. A stream is never silent for `keep_alive` seconds.
    """
    if not isinstance(worker, aio.Worker):
        raise InvalidInput(f"give a turnkeep.aio.Worker, not a {type(worker).__name__}")
    if not callable(authorize):
        raise InvalidInput("authorize is an async function from a request and a session id to a namespace")
    if if_busy not in get_args(IfBusy):
        raise InvalidInput(f"if_busy is 'queue', 'steer', 'interrupt' or 'reject', not {if_busy!r:.40}")
    for name, value in (("max_body_bytes", max_body_bytes), ("keep_alive", keep_alive)):
        if not isinstance(value, int | float) or not value > 0:
            raise InvalidInput(f"{name} must be a number above 0, not {value!r:.40}")
    shown = {"send_reasoning": send_reasoning, "send_errors": send_errors}
    routes = _Routes(worker, authorize, if_busy, shown, max_body_bytes, keep_alive)
    return Starlette(
        routes=[
            Route("/chat", routes.post_chat, methods=["POST"]),
            Route("/chat/{id:path}/stream", routes.resume),
            Route("/chat/{id:path}/stop", routes.stop, methods=["POST"]),
            Route("/chat/{id:path}", routes.history),
            Route("/ag-ui", routes.post_run, methods=["POST"]),
        ],
        exception_handlers={TurnkeepError: routes.refusal, ClientDisconnect: lambda *_: Response(None, 400)},
    )


class _Forbidden(TurnkeepError):
    code = "forbidden"


class _Stream(StreamingResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except asyncio.CancelledError as error:
            # Uvicorn ends the open streams so at each deploy, and would log a traceback for every one.
            if "graceful shutdown" not in str(error):
                raise


@dataclass
class _Routes:
    worker: aio.Worker
    authorize: Authorize
    if_busy: IfBusy
    shown: dict[str, Any]
    max_body_bytes: int
    keep_alive: float

    async def post_chat(self, request: Request) -> Response:
        chat, body = await self._posted(request, "id")
        wish, continuing = _requests.from_ai_sdk(body)
        _require_json(request)
        prompt = await chat.grant(wish, _user(request), edits_are_explicit=True)
        if wish.decisions and not wish.prompt:
            prompt = await chat.prompt_before(wish.decisions[-1].key)
        return self._stream(chat, AiSdkEncoder(prompt, continuing=continuing, **self.shown))

    async def post_run(self, request: Request) -> Response:
        chat, body = await self._posted(request, "threadId")
        wish, run_id, known = _requests.from_ag_ui(body)
        _require_json(request)
        prompt = await chat.grant(wish, _user(request), edits_are_explicit=False)
        if wish.prompt is None and await chat.find_turn_under_way() and chat.awaited:
            prompt = chat.awaited.id
        return self._stream(chat, AgUiEncoder(chat.id, run_id, prompt, known=known, **self.shown))

    async def resume(self, request: Request) -> Response:
        chat = await self._allowed(request, field_of(request.path_params, "id", Id))
        if not await chat.find_turn_under_way():
            return Response(None, 204, {"cache-control": "no-store"})
        return self._stream(chat, AiSdkEncoder(chat.awaited.id if chat.awaited else None, **self.shown))

    async def history(self, request: Request) -> Response:
        chat = await self._allowed(request, field_of(request.path_params, "id", Id))
        events, queued = await chat.snapshot()
        return await aio.off_loop(lambda: _json(ui_messages(events, queued, **self.shown)))

    async def stop(self, request: Request) -> Response:
        body = await self._body(request)
        chat = await self._allowed(request, field_of(request.path_params, "id", Id), body)
        fields = {"messageId": None, **(_requests.json_object(body) if body else {})}
        return _json({"stopped": await chat.stop(field_of(fields, "messageId", str | None))})

    async def _posted(self, request: Request, id_field: str) -> tuple[Chat, dict[str, Any]]:
        body = await self._body(request)
        fields = _requests.json_object(body)
        return await self._allowed(request, field_of(fields, id_field, Id), body), fields

    async def _body(self, request: Request) -> bytes:
        too_large = LimitExceeded(f"the body is past the limit of {self.max_body_bytes:,} bytes")
        announced = request.headers.get("content-length", "")
        if announced.isdecimal() and (len(announced) > 18 or int(announced) > self.max_body_bytes):
            raise too_large
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self.max_body_bytes:
                raise too_large
        return bytes(body)

    async def _allowed(self, request: Request, id: str, body: bytes = b"") -> Chat:
        async def body_again() -> Message:
            return {"type": "http.request", "body": body}

        verdict = self.authorize(Request(request.scope, body_again), id)
        if not inspect.isawaitable(verdict):
            raise TypeError("authorize is awaited; define it with `async def`")
        if (namespace := await verdict) is None:
            raise _Forbidden("this request is not allowed")
        if not isinstance(namespace, str):
            raise TypeError(f"authorize returns a namespace or None, not a {type(namespace).__name__}")
        metadata = getattr(request.state, "session_metadata", {})
        if not isinstance(metadata, Mapping):
            raise TypeError(f"request.state.session_metadata is a dict, not a {type(metadata).__name__}")
        return Chat(self.worker, namespace, id, self.if_busy, metadata)

    def _stream(self, chat: Chat, encoder: Encoder) -> Response:
        return _Stream(self._chunks(chat, encoder), headers=encoder.headers)

    async def _chunks(self, chat: Chat, encoder: Encoder) -> AsyncIterator[str]:
        cursor, spoke_at = None, time.monotonic()
        while not encoder.done:
            events = chat.store.follow(chat.id, after=cursor, timeout=self.keep_alive / 2)
            try:
                async with aclosing(events):
                    async for event in events:
                        cursor, text = event.cursor, encoder.encode(event)
                        if not encoder.started and chat.is_behind(event):
                            text += encoder.close()
                        if text or time.monotonic() - spoke_at > self.keep_alive / 2:
                            yield text or _KEEP_ALIVE
                            spoke_at = time.monotonic()
                        if encoder.done:
                            return
                is_gone = not encoder.started and await chat.is_awaited_in_vain()
            except SessionNotFound:
                is_gone = True
            except StorageError as error:
                if error.code not in ("connection_failed", "lock_timeout"):
                    raise
                is_gone = False  # the stream outlasts a restart of the database, as its turn does
                await asyncio.sleep(min(0.5, self.keep_alive))
            yield encoder.close(dropped=True) if is_gone else _KEEP_ALIVE
            spoke_at = time.monotonic()

    async def refusal(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, TurnkeepError)
        status, message = _status_of(error), str(error)
        if status >= 500:
            log.error("%s %r failed: %s", request.method, request.url.path, error)
        # These would name hosts, processes and files.
        if isinstance(error, SessionBusy):
            message = "this chat is in the middle of a turn; wait for its end, or stop it"
        elif status >= 500 and not self.shown["send_errors"]:
            message = "the chat cannot be reached at the moment; try again"
        response = _json({"error": {"code": error.code, "message": message}}, status)
        if status in (429, 503):
            response.headers["retry-after"] = "1"
        return response


def _status_of(error: TurnkeepError) -> int:
    if by_code := {"forbidden": 403, "queue_full": 429, "key_conflict": 409}.get(error.code):
        return by_code
    by_class = {
        LimitExceeded: 413,
        InvalidInput: 400,
        NotFound: 404,
        SessionBusy: 409,
        InvalidState: 409,
        StorageError: 503,
    }
    return next((status for kind, status in by_class.items() if isinstance(error, kind)), 500)


def _require_json(request: Request) -> None:
    """A form on another site can post any text, with the user's cookies, but not under this type."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise InvalidInput("the header Content-Type must be application/json")


def _user(request: Request) -> str | None:
    user = getattr(request.state, "user", None)
    return user if isinstance(user, str) else None


def _json(value: object, status: int = 200) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    return Response(to_json(value), status, headers, "application/json")
