"""Neutral messages to Gemini contents. Bytes are written as base64, which the SDK and REST both take."""

from typing import Any

from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.providers.base import Format, Renderer
from turnkeep.providers.gemini.parsing import field, signs_next, spelling
from turnkeep.providers.shapes import Json, from_base64, to_base64


class GeminiRenderer(Renderer):
    def __init__(self, format: Format, quirks: Quirks, report: Report | None) -> None:
        super().__init__(format, quirks, report)
        self._calls: dict[str, Json] = {}  # as rendered, by id: a response repeats its call's name and id

    def render(self, messages: list[Message]) -> list[Json]:
        out: list[Json] = []
        in_round = False
        for message in messages:
            parts = self._parts(message)
            if in_round and self.joins_round(message):
                out[-1]["parts"] += parts
            else:
                out.append({**self._envelope(message), "parts": parts})
            in_round = message.role == "tool"
        return out

    def _envelope(self, message: Message) -> Json:
        role = "model" if message.role == "assistant" else "user"
        if message.wire is None or message.format not in self.formats:
            return {"role": role}
        item: Json = self.copy(message.wire, message)
        if self.report is not None and item.get("role") not in (role, None):
            self.note("illegal_role", f"sent the role {item['role']} as {role}", message)
            item["role"] = role
        return item

    def _parts(self, message: Message) -> list[Json]:
        parts = []
        signature = None
        for part in message.parts:
            if isinstance(part, Reasoning):
                signature = part.signature
                if signs_next(part):
                    continue
            rendered = self._part(part, message)
            _sign(rendered, signature, isinstance(part, ToolCall))
            parts.append(rendered)
            signature = None
        return parts

    def _part(self, part: Part, message: Message) -> Json:
        wire = part.data if isinstance(part, Opaque) else part.wire
        skeleton: Json | None = (
            self.copy(wire, message) if wire is not None and message.format in self.formats else None
        )
        if isinstance(part, ToolCall):
            return self._call(part, skeleton, message)
        if isinstance(part, ToolResult):
            return self._result(part, skeleton, message)
        if isinstance(part, File):
            return self._file(part, skeleton)
        if isinstance(part, Opaque) or (skeleton is not None and not part.text):
            return skeleton or {}
        return {**(skeleton or {}), "text": part.text}

    def _call(self, call: ToolCall, skeleton: Json | None, message: Message) -> Json:
        part = skeleton or {"functionCall": {"id": call.id, "name": "", "args": {}}}
        body = field(part, "functionCall")
        if body.get("id"):
            body["id"] = call.id
        body["name"] = call.name
        if body.get("args") is not None:
            body["args"] = self.arguments(call, message)
        self._calls[call.id] = body
        return part

    def _result(self, result: ToolResult, skeleton: Json | None, message: Message) -> Json:
        call = self._calls.get(result.call_id, {"id": result.call_id, "name": result.call_id})
        part = skeleton or {"functionResponse": {"id": "", "name": ""} if call.get("id") else {}}
        body = field(part, "functionResponse")
        if skeleton is None or self.report is not None:
            if skeleton and body["name"] != call["name"]:
                self.note("result_name", f"gave the result of {result.call_id} its call's name", message)
            body["name"] = call["name"]
            if call.get("id") and (skeleton is None or body.get("id")):
                body["id"] = call["id"]
        value: Any = self.json_or_text(result.text, message) if result.is_json else result.text
        wrapper = next(iter(body.get("response") or ()), "error" if result.is_error else "output")
        body["response"] = value if body.get("response") == {} and type(value) is dict else {wrapper: value}
        if isinstance(result.content, list):
            media = [self._part(one, message) for one in result.content if not isinstance(one, Text)]
            if media:
                body["parts"] = media
        return part

    def _file(self, file: File, skeleton: Json | None) -> Json:
        if file.data is None and file.url:
            media_type = file.media_type.replace("image/*", "image/jpeg")  # the type is required, not trusted
            return skeleton or {"fileData": {"mimeType": media_type, "fileUri": file.url}}
        part = skeleton or {"inlineData": {"mimeType": file.media_type, "data": ""}}
        blob = field(part, "inlineData")
        if type(blob["data"]) is bytes:
            blob["data"] = file.data or b""
        elif not blob["data"] or (self.report is not None and len(blob["data"]) != len(to_base64(file.data))):
            blob["data"] = to_base64(file.data)
        return part


def _sign(part: Json, signature: str | None, is_call: bool) -> None:
    """A skeleton has a mark where its signature was, which shows the key and the type."""
    key = spelling(part, "thoughtSignature")
    mark = part.get(key)
    if signature and (mark or is_call):
        if mark is None and "function_call" in part:
            key = "thought_signature"
        part[key] = from_base64(signature)[0] if type(mark) is bytes else signature
    elif mark:
        del part[key]
