"""`turnkeep prepare-storage`: migrates the store for a host program, which follows by control frames."""

import errno
import hashlib
import json
import os
import queue
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click
import msgspec

from turnkeep import Progress, StorageError, TurnkeepError
from turnkeep.cli import stores
from turnkeep.inspection import label_of, migrate, migration_count, resolve_target

MAX_ACKNOWLEDGEMENT = 1024
_READY = "startup/storagePathReady"
_EXPECTED = f'send the line {{"method":"{_READY}"}}'
# The protocol's twelve error codes, and whether trying again can help.
RETRYABLE = {
    "storage_full": True,
    "permission_denied": True,
    "io_error": True,
    "out_of_memory": True,
    "open_failed": True,
    "lock_timeout": True,
    "sql_failed": True,
    "corrupt": False,
    "checksum_mismatch": False,
    "startup_status_timeout": False,
    "transport_closed": False,
    "unsupported_runtime": False,
}
_NEAREST_CODE = {
    "not_a_database": "corrupt",
    "foreign_database": "open_failed",
    "store_moved": "open_failed",
    "invalid_input": "open_failed",
    "connection_failed": "open_failed",
    "authentication_failed": "permission_denied",
    "commit_unknown": "io_error",
    "schema_too_new": "unsupported_runtime",
    "missing_extra": "unsupported_runtime",
}


class _Acknowledgement(msgspec.Struct, forbid_unknown_fields=True):
    method: str
    reuse: bool = False


@click.command("prepare-storage")
@click.option(
    "--ack-timeout",
    type=click.FloatRange(0, 10**6),
    default=30,
    metavar="SECONDS",
    help="How long to wait for the host's acknowledgement (default 30).",
)
@click.option(
    "--lock-timeout",
    type=click.FloatRange(0, 10**6),
    default=60,
    metavar="SECONDS",
    help="How long to wait for another process's lock (default 60).",
)
def prepare_storage(ack_timeout: float, lock_timeout: float) -> None:
    """Create or migrate the store, and report each phase as a line of JSON.

    It prints the store's path and waits for an acknowledgement on stdin. The last frame is either
    startup/storagePrepared or a state with the phase "failed". No frame holds SQL or stored content.

    \b
    Example:
      echo '{"method":"startup/storagePathReady"}' | turnkeep prepare-storage
    """
    frames = _Frames()
    try:
        with _stopped_by_signals():
            target = resolve_target(stores.target())
            frames.announce(target)
            if not _acknowledgement(ack_timeout).reuse:
                migrate(target, lock_timeout, frames.progress)
    except BrokenPipeError:
        raise  # nobody is left to tell
    except Exception as error:
        code = _code_of(error)
        frames.failed(code, error)
        advice = "may be retried" if RETRYABLE[code] else "not to be retried"
        raise click.ClickException(f"{str(error) or type(error).__name__} [{code}, {advice}]") from error
    _send("startup/storagePrepared", {})


@contextmanager
def _stopped_by_signals() -> Iterator[None]:
    """A signal fails the block. After it signals are ignored, so that there is exactly one final frame."""

    def handle(handler: Any) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handler)

    def stop(*_: object) -> None:
        handle(signal.SIG_IGN)
        raise KeyboardInterrupt

    try:
        handle(stop)
        try:
            yield
        finally:
            handle(signal.SIG_IGN)
    except KeyboardInterrupt:
        raise StorageError(
            "stopped by a signal; no migration is half done", code="transport_closed"
        ) from None


class _Frames:
    def __init__(self) -> None:
        self._start, self._attempt, self._sequence = time.monotonic(), str(uuid.uuid4()), 0
        self._path, self._known = "", 0
        self._migration_id: str | None = None
        self._migration: dict[str, Any] | None = None

    def announce(self, target: str) -> None:
        self._path = label_of(target)
        self._known = migration_count(target)
        _send("startup/storagePath", {"path": self._path})

    def progress(self, step: Progress) -> None:
        if step.phase == "failed":
            return  # `failed` sends the one final frame
        counts = {"completed": step.completed, "total": step.total} if step.total else {}
        if step.total:
            kind = "initialize" if step.total == self._known else "upgrade"
            self._migration = {"kind": kind, "executedCount": step.completed, "committedCount": 0}
        if step.phase == "ready":
            self._migration = self._migration or {"kind": "none", "executedCount": 0}
            self._migration["committedCount"] = self._migration["executedCount"]
        self._migration_id = step.migration
        self._state(step.phase, **counts)

    def failed(self, code: str, error: BaseException) -> None:
        cause = error.__cause__
        self._state(
            "failed",
            errorCode=code,
            sqliteCode=getattr(cause, "extendedresult", None),
            systemCode=errno.errorcode.get(cause.errno or 0) if isinstance(cause, OSError) else None,
        )

    def _state(self, phase: str, **more: Any) -> None:
        self._sequence += 1
        params = {
            "schemaVersion": 1,
            "attemptId": self._attempt,
            "sequence": self._sequence,
            "databaseId": hashlib.sha256(os.fsencode(self._path)).hexdigest(),
            "databaseKind": "session",
            "elapsedMs": round((time.monotonic() - self._start) * 1000),
            "phase": phase,
            "migrationId": self._migration_id,
            "migration": self._migration,
            **more,
        }
        _send("startup/storageState", {name: value for name, value in params.items() if value is not None})


def _send(method: str, params: dict[str, Any]) -> None:
    click.echo(json.dumps({"method": method, "params": params}, separators=(",", ":")))  # which flushes


def _acknowledgement(timeout: float) -> _Acknowledgement:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=lambda: lines.put(_read_line()), daemon=True).start()
    try:
        line = lines.get(timeout=timeout)
    except queue.Empty:
        complaint = f"the host sent no acknowledgement in {timeout:g} seconds; {_EXPECTED}"
        raise StorageError(complaint, code="startup_status_timeout") from None
    if len(line) <= MAX_ACKNOWLEDGEMENT:
        with suppress(ValueError, msgspec.DecodeError):
            acknowledgement = msgspec.json.decode(line, type=_Acknowledgement)
            if acknowledgement.method == _READY:
                return acknowledgement
    cause = "the acknowledgement is malformed" if line else "the input closed before an acknowledgement came"
    raise StorageError(f"{cause}; {_EXPECTED}", code="transport_closed")


def _read_line() -> bytes:
    """From the descriptor itself: a thread left waiting inside `sys.stdin` would abort the exit."""
    line = b""
    with suppress(OSError):
        while len(line) <= MAX_ACKNOWLEDGEMENT and b"\n" not in line and (more := os.read(0, 4096)):
            line += more
    return line.partition(b"\n")[0]


def _code_of(error: Exception) -> str:
    if isinstance(error, TurnkeepError):
        return error.code if error.code in RETRYABLE else _NEAREST_CODE.get(error.code, "sql_failed")
    if isinstance(error, ImportError):
        return "unsupported_runtime"
    return "out_of_memory" if isinstance(error, MemoryError) else "sql_failed"
