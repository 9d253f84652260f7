"""Fault injection: every write and file operation passes `check` first."""

import errno
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Literal

import msgspec

from turnkeep.model.errors import InvalidInput
from turnkeep.model.locks import new_lock

RULES_VARIABLE = "TURNKEEP_FAULTS"
SWITCH_VARIABLE = "TURNKEEP_TESTING"


class Fault(msgspec.Struct, forbid_unknown_fields=True):
    """Fail the operations that match two glob patterns.

    The first `skip` matches pass, then `hits` of them fail (0: all the rest), either with the operating
    system error named by `code` or by killing the process. `seen` counts the matches so far.
    """

    operation: str = "*"
    path: str = "*"
    code: str = "EIO"
    skip: int = 0
    hits: int = 1
    action: Literal["raise", "kill"] = "raise"
    seen: int = 0

    def __post_init__(self) -> None:
        if self.code not in errno.errorcode.values():
            raise InvalidInput(f"unknown fault code {self.code!r}; use an errno name such as ENOSPC or EIO")
        if self.skip < 0 or self.hits < 0 or self.action not in ("raise", "kill"):
            raise InvalidInput("a fault needs skip and hits of 0 or more, and the action 'raise' or 'kill'")

    @property
    def fired(self) -> bool:
        """Whether this rule has failed an operation yet."""
        return self.seen > self.skip


active: list[Fault] = []
_lock = new_lock()
_loaded_rules = ""


def check(operation: str, path: str) -> None:
    """Raise `OSError` or kill the process if a rule says so."""
    if not active:
        return
    with _lock:
        for fault in active:
            if not (fnmatchcase(operation, fault.operation) and fnmatchcase(path, fault.path)):
                continue
            fault.seen += 1
            if fault.fired and (not fault.hits or fault.seen <= fault.skip + fault.hits):
                if fault.action == "kill":
                    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
                number = getattr(errno, fault.code)
                raise OSError(number, f"{os.strerror(number)} (injected at {operation})", path)


@contextmanager
def inject(*faults: Fault) -> Iterator[None]:
    """Apply these rules to every store in this process while the block runs."""
    with _lock:
        active.extend(faults)
    try:
        yield
    finally:
        with _lock:
            active[:] = [rule for rule in active if not any(rule is fault for fault in faults)]


def environment(*faults: Fault) -> dict[str, str]:
    """The environment variables that apply these rules in a child process."""
    return {SWITCH_VARIABLE: "1", RULES_VARIABLE: msgspec.json.encode(faults).decode()}


def load_environment() -> None:
    """Take up the environment's rules, once. Without the switch, a stray variable harms nobody."""
    global _loaded_rules
    rules = os.environ.get(RULES_VARIABLE, "")
    if not rules or rules == _loaded_rules or os.environ.get(SWITCH_VARIABLE) != "1":
        return
    try:
        active.extend(msgspec.json.decode(rules, type=list[Fault]))
    except msgspec.DecodeError as error:
        raise InvalidInput(f"{RULES_VARIABLE} must be a JSON array of fault rules: {error}") from None
    _loaded_rules = rules
