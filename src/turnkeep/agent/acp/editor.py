"""Shows the bundled agent's work in an editor, and asks it for approvals."""

import asyncio
import json
import os
from typing import Any

import acp
from acp import schema

from turnkeep import ToolCall, ToolResult, aio
from turnkeep.agent import tools
from turnkeep.agent.acp import content
from turnkeep.agent.acp.content import Json
from turnkeep.agent.frontend import Approval
from turnkeep.agent.tools import Change, Tool

_KINDS = {"once": "allow_once", "session": "allow_always", "deny": "reject_once"}


class Editor:
    denial = "The user did not allow this call."

    def __init__(self, connection: acp.Client, session: aio.Session) -> None:
        self._connection, self._session = connection, session
        self._unfinished: str | None = None  # the key of the call that the editor shows as under way
        self._title: str | None = None

    async def replay(self) -> None:
        def view(call: ToolCall, result: ToolResult | None) -> Json:
            return {**_described(call), **content.outcome(call, result)}

        for update in content.replay(await self._session.transcript(), view):
            await self._send(update)
        if await self._session.todos.get():
            await self._send_plan()

    async def text(self, text: str) -> None:
        await self._send(content.said(text))

    async def notice(self, text: str) -> None:
        await self.text(f"\n\n_{text}_\n\n")

    async def announce(self, call: ToolCall, change: Change | None) -> None:
        self._unfinished = call.key
        await self._send_call(call.key, "tool_call", **_described(call), **_diff(change), status="pending")

    async def approve(self, call: ToolCall, tool: Tool) -> Approval:
        names: dict[Approval, str] = {"once": "Allow once"}
        if tool.grant_label:
            names["session"] = f"Allow {tool.grant_label} for this session"
        return await self._choose({"toolCallId": call.key, **_described(call)}, {**names, "deny": "Deny"})

    async def started(self, call: ToolCall) -> None:
        await self._send_call(call.key, status="in_progress")

    async def finished(self, call: ToolCall, result: ToolResult, change: Change | None) -> None:
        self._unfinished = None
        await self._send_call(call.key, **{**content.outcome(call, result), **_diff(change)})
        if call.name == "todo":
            await self._send_plan()

    async def confirm(self, question: str) -> bool:
        """The protocol can ask only about a tool call, so the question poses as one."""
        self._unfinished = key = f"question-{os.urandom(6).hex()}"
        await self._send_call(key, "tool_call", title=question, status="pending")
        answer = await self._choose({"toolCallId": key, "title": question}, {"once": "Yes", "deny": "No"})
        self._unfinished = None
        await self._send_call(key, status="completed" if answer == "once" else "failed")
        return answer == "once"

    async def end_turn(self) -> None:
        if key := self._unfinished:
            self._unfinished = None
            await self._send_call(key, status="failed")

    async def send_title(self) -> None:
        if (title := (await self._session.info()).title) != self._title:
            self._title = title
            await self._send({"sessionUpdate": "session_info_update", "title": title})

    async def _choose(self, call: Json, names: dict[Approval, str]) -> Approval:
        options = [{"optionId": id, "name": name, "kind": _KINDS[id]} for id, name in names.items()]
        response = await self._connection.request_permission(
            session_id=self._session.id,
            tool_call=schema.ToolCallUpdate.model_validate(_well_formed(call)),
            options=[schema.PermissionOption.model_validate(option) for option in options],
        )
        if not isinstance(response.outcome, schema.AllowedOutcome):
            raise asyncio.CancelledError  # the protocol's meaning: the user has stopped the turn
        return next((id for id in names if id == response.outcome.option_id), "deny")

    async def _send_plan(self) -> None:
        entries = [
            {"content": todo.content, "status": todo.status, "priority": todo.priority}
            for todo in await self._session.todos.get()
            if todo.status != "cancelled"
        ]
        await self._send({"sessionUpdate": "plan", "entries": entries})

    async def _send_call(self, key: str, kind: str = "tool_call_update", /, **fields: Any) -> None:
        await self._send({"sessionUpdate": kind, "toolCallId": key, **fields})

    async def _send(self, update: Json) -> None:
        await self._connection.session_update(session_id=self._session.id, update=_well_formed(update))


def _described(call: ToolCall) -> Json:
    title, kind = tools.described(call)
    return {"title": title, "name": call.name, "kind": kind, "rawInput": call.arguments}


def _diff(change: Change | None) -> Json:
    if change is None:
        return {}
    diff = {"type": "diff", "path": change.path, "oldText": change.old, "newText": change.new}
    return {"content": [diff], "locations": [{"path": change.path}]}


def _well_formed(value: Json) -> Any:
    """The store keeps lone surrogates and NaN, which strict JSON has no room for."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"), parse_constant=str)
