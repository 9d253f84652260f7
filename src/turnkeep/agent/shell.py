"""Runs a command with bounded time and output."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

from turnkeep.agent.models import KEY_VARIABLES

KEPT_BYTES = 15_000  # at each end of the output
_LINGER_SECONDS = 0.2  # a process left in the background may hold the pipe open for ever


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.exited, self.closed = asyncio.Event(), asyncio.Event()
        self._kept, self._dropped = bytearray(), 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - 2 * KEPT_BYTES) > 0:
            del self._kept[KEPT_BYTES:-KEPT_BYTES]
            self._dropped += excess

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()

    def text(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        return (self._kept[:KEPT_BYTES] + gap + self._kept[KEPT_BYTES:]).decode(errors="replace")


def _is_secret(name: str, value: str) -> bool:
    """What a command prints is stored, and the store's own URL may hold a password."""
    return name in KEY_VARIABLES or (name == "TURNKEEP_DB" and "://" in value)


async def run(command: str, directory: str, seconds: float) -> tuple[str, int | None]:
    """The output and the exit status, or None for a command that ran out of time and was killed."""
    transport, output = await asyncio.get_running_loop().subprocess_shell(
        _Output,
        command,
        cwd=directory,
        env={name: value for name, value in os.environ.items() if not _is_secret(name, value)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that it cannot take the terminal, and its children can be ended too
    )
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(output.exited.wait(), seconds)
            await asyncio.wait_for(output.closed.wait(), _LINGER_SECONDS)
        return output.text(), transport.get_returncode()
    finally:
        if not output.exited.is_set():
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    transport.kill()
                else:
                    os.killpg(transport.get_pid(), signal.SIGKILL)
                await output.exited.wait()
        transport.close()
