"""What an adapter's driver is given for one run: a scripted model, and tools that leave a trace."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

_FOR_EVER = 3600


@dataclass(frozen=True)
class Step:
    """One scripted reply: text, then calls as a tool's name by id, or else structured `output`."""

    text: str = ""
    calls: dict[str, str] = field(default_factory=dict)
    output: dict[str, Any] | None = None
    input_tokens: int = 100
    output_tokens: int = 20
    fails: bool = False
    endless: bool = False

    async def pieces(self) -> AsyncIterator[str]:
        """The text as a stream. An `endless` one goes on until the run is stopped or killed."""
        middle = len(self.text) // 2
        for piece in filter(None, (self.text[:middle], self.text[middle:])):
            yield piece
        while self.endless:
            await asyncio.sleep(0.02)
            yield " and"


class Outcome(NamedTuple):
    """The final text or structured output, and the framework's own count for the run."""

    output: Any
    input_tokens: int
    output_tokens: int


@dataclass
class Stage:
    """The agent has the tools "look", "slow" and "refund", which call `tool`, and "delegate", a subagent.

    "refund" needs an approval. With no `prompt`, the run goes on with the stored turn; under the framework's
    own store that means approving what waits. `options` are `key`, `metadata` and `parent`, for the adapter.
    `folder` lasts from run to run.
    """

    folder: Path
    session_id: str
    prompt: str | None
    script: Sequence[Step]
    options: dict[str, Any] = field(default_factory=dict)
    streams: bool = False
    is_structured: bool = False
    hangs: bool = False
    _asked: int = 0

    def ask(self, request: object) -> Step:
        """The reply to a request, which is given as plain values without times or random ids."""
        self._note("requests", json.dumps(request, sort_keys=True))
        self._asked += 1
        if self._asked > len(self.script):
            raise AssertionError(f"the model was asked once too often, with {request!r}")
        if (step := self.script[self._asked - 1]).fails:
            raise ConnectionError("the scripted model failed")
        return step

    async def tool(self, name: str) -> str:
        self._note("effects", name)
        if name == "slow":
            await asyncio.sleep(_FOR_EVER if self.hangs else 0.05)
        return f"The {name} tool has run."

    def _note(self, name: str, line: str) -> None:
        with open(self.folder / name, "a", encoding="utf-8") as file:
            file.write(line + os.linesep)
