"""Styled lines for calls, diffs and stored messages."""

import difflib
from collections.abc import Iterator

from turnkeep import Message, Recovery, ToolCall, ToolResult
from turnkeep.agent import tools
from turnkeep.agent.tools import Change
from turnkeep.cli.output import one_line

Line = list[tuple[str, str]]

_OUTPUT_LINES, _DIFF_LINES = 6, 200


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def title_of(call: ToolCall) -> str:
    return one_line(tools.described(call)[0], 100)


def prompt_lines(text: str) -> list[Line]:
    return [[], [("key", "> "), ("user", text.strip().replace("\n", "\n  "))], []]


def call_line(call: ToolCall) -> Line:
    """In full, and with nothing hidden in control characters: it may be what the user approves."""
    return [("key", "● "), ("user", _visible(tools.described(call)[0]).replace("\n", "\n  "))]


def diff_lines(change: Change) -> Iterator[Line]:
    old, new = (change.old or "").split("\n"), change.new.split("\n")
    if old[-1] == new[-1] == "":
        old, new = old[:-1], new[:-1]
    lines = list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]
    for line in lines[:_DIFF_LINES]:
        style = {"+": "added", "-": "error"}.get(line[0], "dim")
        yield [(style, "    " + _visible(line.removesuffix("\r")))]
    if len(lines) > _DIFF_LINES:
        yield [("notice", f"    … {counted(len(lines) - _DIFF_LINES, 'more line')}")]


def result_lines(call: ToolCall, result: ToolResult, width: int) -> Iterator[Line]:
    lines = result.text.removeprefix("ToolError: ").splitlines() or ["Done."]
    if call.name == "read" and not result.is_error and result.text:
        lines = [counted(len(lines), "line")]
    if call.name != "todo" and len(lines) > _OUTPUT_LINES:
        lines[_OUTPUT_LINES - 1 :] = [f"… {counted(len(lines) - _OUTPUT_LINES + 1, 'more line')}"]
    for at, line in enumerate(lines):
        line = line if result.is_error and not at else line.expandtabs()[: width - 5]
        yield [("dim", "    " if at else "  ⎿ "), ("error" if result.is_error else "dim", line)]


def recap_line(call: ToolCall) -> Line:
    state = {"finished": "", "unknown": " (interrupted)"}.get(call.status, " (not run)")
    return [("dim", f"● {title_of(call)}"), ("notice", state)]


def last_turns(messages: list[Message], count: int) -> list[Message]:
    starts = [at for at, message in enumerate(messages) if message.is_prompt]
    return messages[starts[-count] :] if len(starts) >= count else messages


def findings(recovery: Recovery) -> Iterator[str]:
    """What a resume found, in sentences."""
    if reply := recovery.interrupted_reply:
        yield f"Recovered an interrupted reply ({counted(len(reply.text), 'character')})."
    for call in recovery.unknown_calls:
        yield f"Recovered a tool call with an unknown outcome: {title_of(call)}"
    if recovery.pending_inputs:
        yield f"Recovered {counted(len(recovery.pending_inputs), 'queued input')}, not yet sent."
    if recovery.unfinished_compaction:
        yield "A compaction was interrupted. The context is as it was before."
    for damage in recovery.damaged:
        yield f"Entries {damage.first} to {damage.last} are damaged ({damage.reason}); see `turnkeep doctor`."


def _visible(text: str) -> str:
    return "".join(char if char.isprintable() or char in "\n\t" else repr(char)[1:-1] for char in text)
