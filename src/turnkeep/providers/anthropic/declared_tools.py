"""Blocks that name a tool. The API refuses a whole request if one of them names a tool that it lacks."""

from typing import Any

from msgspec.structs import replace

from turnkeep.history.passes import Pass
from turnkeep.history.repairs import Report
from turnkeep.model.messages import File, Message, Opaque, Part, Text, ToolResult
from turnkeep.providers.base import opaque_type
from turnkeep.providers.shapes import Json, label

TOOL_CHANGES = ("tool_addition", "tool_removal")


def changed_tool(block: Json) -> Json:
    """The reference or the definition in a tool_addition or tool_removal block."""
    tool = block.get("tool")
    tool = tool.get("definition", tool) if type(tool) is dict else tool
    return tool if type(tool) is dict else {}


class DeclaredTools(Pass[Message]):
    """One pass, since a message can declare a tool for those after it."""

    def __init__(self, tools: list[Json], report: Report) -> None:
        self._names: set[str] = set()
        self._servers: set[str] = set()
        self._report = report
        self._has_tools = bool(tools)
        for tool in tools:
            self._declare(tool)

    def _declare(self, tool: Json) -> None:
        self._names.add(label(tool, "name"))
        if tool.get("type") == "mcp_toolset":
            self._servers.add(label(tool, "mcp_server_name"))

    def _has(self, name: str) -> bool:
        return name in self._names or any(name.startswith(f"{server}_") for server in self._servers)

    def run(self, messages: list[Message]) -> list[Message]:
        out = []
        for message in messages:
            parts = [self._part(part, message) for part in message.parts]
            is_same = all(new is old for new, old in zip(parts, message.parts, strict=True))
            out.append(message if is_same else replace(message, parts=parts))
        return out

    def _part(self, part: Part, message: Message) -> Part:
        if type(part) is ToolResult and type(part.content) is list:
            return self._result(part, part.content, message)
        if type(part) is not Opaque:
            return part
        kind = opaque_type(part)
        if kind in TOOL_CHANGES:
            return self._change(part, message)
        if kind == "tool_search_tool_result":
            return self._search(part, message)
        if kind == "compaction" and type(changes := part.data.get("tool_changes")) is list:
            for change in changes:
                if type(change) is dict and change.get("type") == "tool_addition":
                    self._declare_inline(change)
        return part

    def _declare_inline(self, block: Json) -> bool:
        is_inline = type(block.get("tool")) is dict and "definition" in block["tool"]
        if is_inline:
            self._declare(changed_tool(block))
        return is_inline

    def _change(self, part: Opaque, message: Message) -> Part:
        tool = changed_tool(part.data)
        if message.role != "system":
            self._report.add("late_system", "turned a change of tools into text", message)
        elif (
            self._declare_inline(part.data)
            or not self._has_tools
            or (label(tool, "server_name") in self._servers or self._has(label(tool, "name")))
        ):
            return part
        else:
            self._stale([label(tool, "name") or label(tool, "server_name")], message)
        return Text(part.text or f"[{opaque_type(part)}]")

    def _is_stale(self, block: Any) -> bool:
        is_reference = type(block) is dict and block.get("type") == "tool_reference"
        return is_reference and not self._has(label(block, "tool_name"))

    def _result(self, result: ToolResult, content: list[Text | File | Opaque], message: Message) -> Part:
        stale = [one.data for one in content if type(one) is Opaque and self._is_stale(one.data)]
        if not stale:
            return result
        names = [label(block, "tool_name") for block in stale]
        self._stale(names, message)
        kept = [one for one in content if not (type(one) is Opaque and self._is_stale(one.data))]
        if not any(opaque_type(one) == "tool_reference" for one in kept):  # they cannot stand beside text
            kept.append(Text(f"[Found tools that are not available now: {', '.join(names)}]"))
        return replace(result, content=kept)

    def _search(self, part: Opaque, message: Message) -> Part:
        found = part.data.get("content")
        references = found.get("tool_references") if type(found) is dict else None
        if type(references) is not list or not any(map(self._is_stale, references)):
            return part
        self._stale([label(one, "tool_name") for one in references if self._is_stale(one)], message)
        kept = [one for one in references if not self._is_stale(one)]
        return replace(part, data={**part.data, "content": {**found, "tool_references": kept}})

    def _stale(self, names: list[str], message: Message) -> None:
        text = f"left out references to tools that are not declared: {', '.join(names):.200}"
        self._report.add("undeclared_tool", text, message)
