"""Names this process in a lease, so that people can find it and its neighbours can tell when it is gone."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from turnkeep.model.values import printable


def own_name() -> str:
    return _name_of(os.getpid())


@cache
def _name_of(pid: int) -> str:
    return f"{pid} {_start_of(pid) or '-'} {_process_table()} {_host()}"


def start_thread(name: str, run: Callable[..., object], *arguments: object) -> None:
    try:
        threading.Thread(target=run, args=arguments, name=name, daemon=True).start()
    except RuntimeError as error:  # which is what a Ctrl-C can turn into inside `start`
        if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
            raise error.__context__ from None
        raise


def describe(holder: str) -> str:
    pid, _, _, host = _fields(holder)
    return f"process {pid} on {host}"


def is_gone(holder: str) -> bool:
    """True only when the holder was certainly a process of this host that has ended."""
    pid, start, table, host = _fields(holder)
    if (table, host) != (_process_table(), _host()) or not pid.isdigit() or sys.platform == "win32":
        return False
    if table == "-" and sys.platform == "linux":
        return False  # without /proc, another container of the same name would pass for this one
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    # The id may have been given to a new process, or the old one may be a zombie.
    return start != "-" and _start_of(int(pid)) not in (start, None)


def _fields(holder: str) -> list[str]:
    return [*holder.split(" ", 3), "?", "?", "?"][:4]


def _start_of(pid: int) -> str | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return "ended" if fields[0] in (b"Z", b"X") else fields[19].decode()


@cache
def _process_table() -> str:
    """Containers can share a host name and yet number their processes apart."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read()[:13]}/{os.stat('/proc/self/ns/pid').st_ino}"
    return "-"


@cache
def _host() -> str:
    return printable(os.environ.get("COMPUTERNAME", "?") if sys.platform == "win32" else os.uname().nodename)
