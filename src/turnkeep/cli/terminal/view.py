"""Shows the agent's work on the screen."""

from turnkeep import Message, ToolCall, ToolResult
from turnkeep.agent.frontend import Approval
from turnkeep.agent.tools import Change, Tool
from turnkeep.cli.terminal import describing
from turnkeep.cli.terminal.screen import Screen

THINKING = "Thinking"


class View:
    denial = "The user did not allow this call."

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._after_call = False

    async def text(self, text: str) -> None:
        self._leave_gap()
        self._screen.activity = "Answering"
        self._screen.stream(text)

    async def notice(self, text: str) -> None:
        self._screen.show(text, "notice")

    async def announce(self, call: ToolCall, change: Change | None) -> None:
        self._screen.show_styled(describing.call_line(call), *describing.diff_lines(change) if change else ())
        self._after_call = True

    async def approve(self, call: ToolCall, tool: Tool) -> Approval:
        always = {"a": f"always ({tool.grant_label}, this session)"} if tool.grant_label else {}
        answer = await self._screen.ask(f"Allow this? {describing.title_of(call)}", y="yes", **always, n="no")
        return "once" if answer == "y" else "session" if answer == "a" else "deny"

    async def started(self, call: ToolCall) -> None:
        self._screen.activity = f"Running {call.name}"

    async def finished(self, call: ToolCall, result: ToolResult, change: Change | None) -> None:
        self._screen.activity = THINKING
        self._screen.show_styled(*describing.result_lines(call, result, self._screen.width))

    async def confirm(self, question: str) -> bool:
        return await self._screen.ask(question, y="yes", n="no") == "y"

    def prompt(self, text: str) -> None:
        self._after_call = False
        self._screen.show_styled(*describing.prompt_lines(text))

    def recap(self, messages: list[Message]) -> None:
        for message in messages:
            if message.is_prompt:
                self.prompt(message.text)
            elif message.role == "assistant":
                if message.text.strip():
                    self._leave_gap()
                    self._screen.stream(
                        message.text.strip() + " …" * (message.interrupted or message.stopped)
                    )
                self._screen.show_styled(*map(describing.recap_line, message.tool_calls))
                self._after_call = self._after_call or bool(message.tool_calls)

    def _leave_gap(self) -> None:
        if self._after_call:
            self._after_call = False
            self._screen.show()
