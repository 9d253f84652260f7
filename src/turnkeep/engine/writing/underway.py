"""What a writer has begun and not yet ended. Closing ends it all."""

from collections.abc import Callable, Set
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from turnkeep.engine.metering import Meter

if TYPE_CHECKING:
    from turnkeep.telemetry import SessionTrace

_UNTRACED = nullcontext()


class Underway:
    def __init__(self, meter: Meter, trace: "SessionTrace | None") -> None:
        self._meter, self._trace = meter, trace
        self._running: set[str] = set()
        self._interrupt: Callable[[], None] | None = None
        self._saves: dict[str, Callable[[], None]] = {}

    @property
    def calls(self) -> Set[str]:
        """The keys of the calls that this writer started and has not finished."""
        return self._running

    def call_began(self, key: str) -> None:
        self._meter.tool_begins(key)
        self._running.add(key)

    def call_ended(self, key: str) -> None:
        self._running.discard(key)
        if self._trace:
            self._trace.tool_ended(key)

    def inside_tool(self, key: str) -> AbstractContextManager[object]:
        return self._trace.inside_tool(key) if self._trace else _UNTRACED

    @property
    def has_reply(self) -> bool:
        return self._interrupt is not None

    def reply_began(self, interrupt: Callable[[], None]) -> None:
        """Until `reply_ended`, nothing else may be said."""
        self._interrupt = interrupt

    def reply_ended(self) -> None:
        self._interrupt = None

    def interrupt_reply(self) -> None:
        if self._interrupt:
            self._interrupt()

    @property
    def saves(self) -> list[Callable[[], None]]:
        return list(self._saves.values())

    def before_close(self, name: str, save: Callable[[], None] | None) -> None:
        """Have closing save what is still waiting in memory. None withdraws it."""
        if save is None:
            self._saves.pop(name, None)
        else:
            self._saves[name] = save
