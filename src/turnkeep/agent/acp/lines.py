"""JSON-RPC messages as lines on stdin and stdout."""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from turnkeep.agent.acp.content import Json

_PARSE_ERROR, _INVALID_REQUEST = -32700, -32600
_PARTING_SECONDS = 10


class Malformed(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.response = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}


def decoded(line: bytes) -> Json:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        raise Malformed(_PARSE_ERROR, "this line is not JSON") from None
    if isinstance(message, dict):
        is_response = "id" in message and "method" not in message and message.keys() & {"result", "error"}
        if is_response or isinstance(message.get("method"), str):
            return message
    raise Malformed(_INVALID_REQUEST, "this line is not one JSON-RPC message")


def encoded(message: Json) -> bytes:
    return json.dumps(message).encode() + b"\n"


def read_stdin() -> Iterator[bytes]:
    # Not sys.stdin itself: Python aborts at exit if a thread is blocked on that.
    with suppress(OSError), open(os.dup(sys.stdin.fileno()), "rb") as stdin:
        yield from stdin


def write_stdout(line: bytes) -> None:
    """A client that has left is no failure: the end of its input follows."""
    with suppress(BrokenPipeError):
        unsent = memoryview(line)
        while unsent:
            unsent = unsent[os.write(sys.stdout.fileno(), unsent) :]


class Transport:
    """For the SDK, whose own leaves some malformed lines unanswered and works only on pipes."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._writer = ThreadPoolExecutor(1)  # one thread keeps the order
        self._unanswered: dict[str, asyncio.Event] = {}  # by request id
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            for line in read_stdin():
                self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
            self._loop.call_soon_threadsafe(self._lines.put_nowait, b"")

    async def receive(self) -> Json | None:
        while line := await self._lines.get():
            try:
                if line.strip():
                    return self._noted(decoded(line))
            except Malformed as error:
                await self.send(error.response)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS):
                for answered in list(self._unanswered.values()):
                    await answered.wait()
        return None

    def _noted(self, message: Json) -> Json:
        """The end of the input stops a turn at once. Other requests are still answered."""
        if "id" in message and message.get("method") not in (None, "session/prompt"):
            self._unanswered[json.dumps(message["id"])] = asyncio.Event()
        return message

    async def send(self, message: Json) -> None:
        await self._loop.run_in_executor(self._writer, write_stdout, encoded(message))
        if "method" not in message and (answered := self._unanswered.pop(json.dumps(message["id"]), None)):
            answered.set()

    async def close(self) -> None:
        pass
