"""What the agent needs of whoever shows it: a terminal, a pipe or an editor."""

from typing import Literal, Protocol

from turnkeep import ToolCall, ToolResult
from turnkeep.agent.tools import Change, Tool

Approval = Literal["once", "session", "deny"]


class Frontend(Protocol):
    denial: str  # what the model is told of a call that was not approved

    async def text(self, text: str) -> None:
        """The next piece of a reply."""

    async def notice(self, text: str) -> None:
        """Something that the agent did unasked."""

    async def announce(self, call: ToolCall, change: Change | None) -> None:
        """A call is next, approved or not."""

    async def approve(self, call: ToolCall, tool: Tool) -> Approval: ...

    async def started(self, call: ToolCall) -> None: ...

    async def finished(self, call: ToolCall, result: ToolResult, change: Change | None) -> None: ...

    async def confirm(self, question: str) -> bool: ...
