"""The agents that a session can be handed to."""

import os
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from turnkeep import SessionReader
from turnkeep.interchange.handoff.handover import Handover


class Agent(Protocol):
    """A module. One whose program has to take the file in first also has `loading_arguments(path)`."""

    PROGRAM: str
    MEDIA_TYPES: tuple[str, ...]

    def new_id(self) -> str: ...

    def text(self, handover: Handover) -> str: ...

    def place(self, handover: Handover) -> Path: ...

    def arguments(self, handover: Handover, path: Path) -> list[str]:
        """Those with which the program resumes it."""


def prepare(reader: SessionReader, tool: str) -> tuple[Agent, Handover]:
    agent = cast(Agent, import_module(f"{__package__}.{tool.replace('-', '_')}"))
    return agent, Handover(reader, agent.new_id(), agent.MEDIA_TYPES)


def export_for_agent(reader: SessionReader, format: str) -> str:
    agent, handover = prepare(reader, format)
    return agent.text(handover)


def write_new(path: Path, text: str) -> None:
    """A private file that appears whole, and never in place of another."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".turnkeep-") as draft:
        draft.write(text.encode())
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)
