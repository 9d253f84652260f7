"""A support chat with tenants and an approval. Run `python examples/chat_service/app.py`.

It needs `pip install '.[web]'`. As it is, it runs offline, on chat.db and with a scripted model. Set
TURNKEEP_DB to a postgresql:// URL to run several, and ANTHROPIC_API_KEY (`pip install anthropic`) for a
real model.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Mount, Route

import turnkeep
from turnkeep import aio
from turnkeep.integrations.asgi import chat_app

if os.environ.get("ANTHROPIC_API_KEY"):
    import anthropic

    ask_model = anthropic.AsyncAnthropic().messages.create
else:
    from scripted_model import ask_model

MODEL = os.environ.get("MODEL", "claude-sonnet-4-5")
SYSTEM = "You are the support agent of a shop. Look an order up before you refund it."
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [
    {"name": "look_up", "description": "Find an order.", "input_schema": ORDER},
    {"name": "refund", "description": "Pay an order back in full.", "input_schema": ORDER},
]
NEEDS_APPROVAL = {"refund"}


async def look_up(order: int) -> dict[str, object]:
    return {"order": order, "item": "teapot", "dollars": 30}


async def refund(order: int) -> str:
    return f"Order {order} is refunded."


FUNCTIONS = {"look_up": look_up, "refund": refund}


async def turn(session: aio.Session) -> None:
    while session.status == "running":
        if call := await session.next_call():
            if call.name not in FUNCTIONS:
                await session.deny_tool(call, "There is no such tool.")
            elif call.name in NEEDS_APPROVAL and not call.approved:
                await session.hold_tool(call)
            else:
                await session.run_tool(call, FUNCTIONS[call.name])
        else:
            history = await session.history("anthropic", model=MODEL, system=SYSTEM, tools=TOOLS)
            async with session.reply(history) as reply:
                async for event in await ask_model(**history.request, max_tokens=4096, stream=True):
                    await reply.feed(event)


# Stands in for your login: the page sends one of these tokens.
TENANT_OF_TOKEN = {"Bearer demo-acme": "acme", "Bearer demo-globex": "globex"}


async def authorize(request: Request, session_id: str) -> str | None:
    return TENANT_OF_TOKEN.get(request.headers.get("authorization", ""))


store = aio.Store(turnkeep.open(os.environ.get("TURNKEEP_DB", "chat.db")))
worker = aio.Worker(store, turn)


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    async with store, worker:
        yield


async def page(request: Request) -> FileResponse:
    return FileResponse(Path(__file__).with_name("page.html"))


app = Starlette(routes=[Route("/", page), Mount("/api", chat_app(worker, authorize))], lifespan=lifespan)

if __name__ == "__main__":
    # Uvicorn would otherwise wait for every open stream to end before the worker can hand its turns over.
    uvicorn.run(app, port=int(os.environ.get("PORT", 8000)), timeout_graceful_shutdown=0)
