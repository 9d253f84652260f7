"""The pipes between a client, this process and the agent that it starts."""

import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Literal, Self

from turnkeep import InvalidInput
from turnkeep.agent.acp.lines import read_stdin, write_stdout

Side = Literal["client", "agent"]

_EXIT_SECONDS = 3


class Relay:
    """Threads do the blocking, so that neither side can stall the other and one loop sees every line."""

    def __init__(self, command: Sequence[str]) -> None:
        try:
            self._agent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise InvalidInput(f"cannot start {command[0]!r}: {error.strerror}; check the command") from None
        self._incoming: SimpleQueue[tuple[Side, bytes] | None] = SimpleQueue()
        self._for_agent: SimpleQueue[bytes | None] = SimpleQueue()
        self.client_left = False
        for work in (self._read_client, self._read_agent, self._write_agent):
            _in_background(work)

    def lines(self) -> Iterator[tuple[Side, bytes]]:
        """Until the agent's output ends. When the client leaves, the agent is given the same news."""
        for side, line in iter(self._incoming.get, None):
            if line:
                yield side, line if line.endswith(b"\n") else line + b"\n"
            else:
                self.client_left = True
                _in_background(self.stop)

    def send(self, to: Side, line: bytes) -> None:
        if to == "agent":
            self._for_agent.put(line)
        else:
            write_stdout(line)

    def stop(self) -> int:
        """End the agent, gently if possible, and return its exit status."""
        self._for_agent.put(None)
        for harder in (self._agent.terminate, self._agent.kill):
            with suppress(subprocess.TimeoutExpired):
                self._agent.wait(_EXIT_SECONDS)
            harder()
        return self._agent.wait()

    def _read_client(self) -> None:
        self._read("client", read_stdin())
        self._incoming.put(("client", b""))

    def _read_agent(self) -> None:
        assert self._agent.stdout is not None
        self._read("agent", self._agent.stdout)
        self._incoming.put(None)

    def _read(self, side: Side, pipe: Iterable[bytes]) -> None:
        with suppress(OSError):
            for line in pipe:
                self._incoming.put((side, line))

    def _write_agent(self) -> None:
        assert self._agent.stdin is not None
        with suppress(OSError), self._agent.stdin as pipe:
            for line in iter(self._for_agent.get, None):
                pipe.write(line)
                pipe.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _in_background(work: Callable[[], object]) -> None:
    threading.Thread(target=work, daemon=True).start()
