"""One whole turn in each store: keep a prompt, get what to send to the model, and keep its reply."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import turnkeep
import turnkeep.aio
from benchmarks.bench import Messages, Samples, finish, quieten_collector, rotated, timed
from benchmarks.stores import MODEL, warm_up

PROMPT = "Run the tests again, and tell me what still fails."
REPLY = {"role": "assistant", "content": [{"type": "text", "text": "Two tests still fail. " * 20}]}
RESPONSE = {
    "id": "msg_1",
    "type": "message",
    "model": MODEL,
    **REPLY,
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1000, "output_tokens": 100},
}
# A session is made anew after so many, so that it stays near its stated length.
_TURNS_A_SESSION = 6

# Given a path or URL, an id and the messages so far, it makes a session, and gives what times a turn in it.
Way = Callable[[str, str, Messages], AbstractContextManager[Callable[[], float]]]


def turn(session: turnkeep.Session, **options: Any) -> None:
    session.add_user(PROMPT)
    with session.reply(session.history("anthropic", model=MODEL, **options)) as reply:
        reply.feed(RESPONSE)


async def awaited_turn(session: turnkeep.aio.Session) -> None:
    await session.add_user(PROMPT)
    async with session.reply(await session.history("anthropic", model=MODEL)) as reply:
        await reply.feed(RESPONSE)


def resumed_turn(store: turnkeep.Store, id: str) -> None:
    with store.resume(id) as session:
        turn(session)


async def awaited_resumed_turn(store: turnkeep.aio.Store, id: str) -> None:
    async with await store.resume(id) as session:
        await awaited_turn(session)


def fill(target: str, id: str, messages: Messages) -> None:
    with turnkeep.open(target) as store, store.create(id) as session:
        session.append(messages, format="anthropic")


@contextmanager
def _opened(target: str, *, awaited: bool) -> Iterator[Any]:
    store = finish(turnkeep.aio.open(target)) if awaited else turnkeep.open(target)
    warm_up(store, target)
    yield store
    finish(store.close())


@contextmanager
def kept_open(target: str, id: str, messages: Messages, *, awaited: bool = False) -> Iterator[Any]:
    fill(target, id, messages)
    with _opened(target, awaited=awaited) as store:
        yield partial(timed, awaited_turn if awaited else turn, finish(store.resume(id)))


@contextmanager
def resumed(target: str, id: str, messages: Messages, *, awaited: bool = False) -> Iterator[Any]:
    fill(target, id, messages)
    with _opened(target, awaited=awaited) as store:
        yield partial(timed, awaited_resumed_turn if awaited else resumed_turn, store, id)


@contextmanager
def from_a_new_store(target: str, id: str, messages: Messages, *, awaited: bool = False) -> Iterator[Any]:
    def trial() -> float:
        with _opened(target, awaited=awaited) as store:
            return timed(awaited_resumed_turn if awaited else resumed_turn, store, id)

    fill(target, id, messages)
    yield trial


async def _peer_turn(session: Any) -> None:
    await session.get_items()
    await session.add_items([{"role": "user", "content": PROMPT}])
    await session.add_items([REPLY])


@contextmanager
def sqlite_session(path: str, id: str, messages: Messages) -> Iterator[Any]:
    from agents import SQLiteSession

    with closing(SQLiteSession(id, path)) as session:
        finish(session.add_items(messages))
        yield partial(timed, _peer_turn, session)


@contextmanager
def new_sqlite_session(path: str, id: str, messages: Messages) -> Iterator[Any]:
    from agents import SQLiteSession

    def trial() -> float:
        with closing(SQLiteSession(id, path)) as session:
            finish(session.get_items(limit=1))  # it connects on first use
            return timed(_peer_turn, session)

    with sqlite_session(path, id, messages):
        pass
    yield trial


@contextmanager
def sqlalchemy_session(url: str, id: str, messages: Messages) -> Iterator[Any]:
    from agents.extensions.memory import SQLAlchemySession

    session = SQLAlchemySession.from_url(id, url=url.replace("://", "+asyncpg://", 1), create_tables=True)
    finish(session.add_items(messages))
    yield partial(timed, _peer_turn, session)
    finish(session.engine.dispose())


def race(
    ways: Mapping[str, Way],
    messages: Messages,
    new_target: Callable[[], str],
    sessions: int,
    *,
    mixed: bool = False,
) -> dict[str, Samples]:
    """Each way has a few turns in a row, then the next. If `mixed`, each turn starts on cold CPU caches.

    A session's first turn is not counted, since no way has had the session open before it.
    """
    samples = {name: Samples() for name in ways}
    targets = {name: new_target() for name in ways}
    for number in range(sessions):
        with ExitStack() as stack:
            trials = {
                name: stack.enter_context(way(targets[name], f"s{number}", messages))
                for name, way in ways.items()
            }
            quieten_collector()
            names, counts = rotated(list(ways), number), range(_TURNS_A_SESSION + 1)
            order = [(name, count) for name in names for count in counts]
            for name, count in sorted(order, key=lambda turn: turn[1]) if mixed else order:
                seconds = trials[name]()
                if count:
                    samples[name].append(seconds)
    return samples


def beginning(messages: Messages, length: int) -> Messages:
    """About the first `length` messages: a tool call is not parted from its result."""
    while length < len(messages) and "tool_result" in repr(messages[length]["content"])[:40]:
        length += 1
    return messages[:length]
