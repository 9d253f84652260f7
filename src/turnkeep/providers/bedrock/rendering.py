"""Neutral messages to Converse messages. Media is bytes, as boto3 wants it."""

import re

from turnkeep.history import notices
from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.providers.base import Format, Renderer
from turnkeep.providers.bedrock.parsing import DOCUMENT_TYPES, VIDEO_TYPES
from turnkeep.providers.shapes import Json, from_base64, label, to_base64

MAX_CACHE_POINTS = 4
_FORMATS = {media_type: format for format, media_type in (DOCUMENT_TYPES | VIDEO_TYPES).items()}


class BedrockRenderer(Renderer):
    def __init__(self, format: Format, quirks: Quirks, report: Report | None) -> None:
        super().__init__(format, quirks, report)
        self._document_names: set[str] = set()

    def render(self, messages: list[Message]) -> list[Json]:
        out: list[Json] = []
        in_round = False
        for message in messages:
            blocks = [self._block(part, message) for part in message.parts]
            kinds = {kind for block in blocks for kind in block}
            if "document" in kinds and "text" not in kinds and self.report is not None:
                blocks.append({"text": notices.ATTACHED})
                self.note("document_text", "added the text that a document needs beside it", message)
            if in_round and self.joins_round(message):
                out[-1]["content"] += blocks
            elif message.wire is not None and message.format in self.formats:
                out.append({**self.copy(message.wire, message), "content": blocks})
            else:
                out.append({"role": "user" if message.role == "tool" else message.role, "content": blocks})
            in_round = message.role == "tool"
        return out

    def _block(self, part: Part, message: Message) -> Json:
        wire = part.data if isinstance(part, Opaque) else part.wire
        block: Json = self.copy(wire, message) if wire is not None and message.format in self.formats else {}
        if isinstance(part, Text):
            return self._text(part, block, message)
        if isinstance(part, ToolCall):
            use = block.setdefault("toolUse", {})
            use |= {"toolUseId": part.id, "name": part.name}
            if part.complete or self.report is not None or "input" not in use:
                use["input"] = self.arguments(part, message)
        elif isinstance(part, ToolResult):
            self._fill_result(part, block, message)
        elif isinstance(part, Reasoning):
            return {"reasoningContent": self._reasoning(part, block)}
        elif isinstance(part, File):
            return self._media(part, block, message)
        return block

    def _text(self, text: Text, block: Json, message: Message) -> Json:
        if "citationsContent" in block:
            block["citationsContent"]["content"] = [{"text": text.text}]
            return block
        if "json" in block:
            value = self.json_or_text(text.text, message)
            return {"text": value} if value is text.text else {"json": value}
        return {**block, "text": text.text}

    def _fill_result(self, result: ToolResult, block: Json, message: Message) -> None:
        content = [Text(result.content)] if isinstance(result.content, str) else result.content
        body = block.setdefault("toolResult", {})
        body |= {"toolUseId": result.call_id, "content": [self._block(part, message) for part in content]}
        if self.quirks.result_status:
            body |= {"status": "error"} if result.is_error else {}
        elif body.pop("status", None):
            self.note("result_status", "left out a result's status, which this model refuses", message)

    def _reasoning(self, reasoning: Reasoning, content: Json) -> Json:
        if not reasoning.redacted:
            signed = {"signature": reasoning.signature} if reasoning.signature else {}
            return {"reasoningText": {**content.get("reasoningText", {}), "text": reasoning.text, **signed}}
        return {
            "redactedContent": self._bytes(
                from_base64(reasoning.signature or "")[0], content.get("redactedContent")
            )
        }

    def _bytes(self, data: bytes | None, kept: bytes | str | None) -> bytes | str:
        return (kept or to_base64(data)) if type(kept) is str and self.report is None else data or b""

    def _media(self, file: File, block: Json, message: Message) -> Json:
        if not block:
            family, _, subtype = file.media_type.partition("/")
            is_in_s3 = file.data is None and (file.url or "").startswith("s3://")
            if (file.data is None and not is_in_s3) or not (
                family in ("image", "audio") or file.media_type in _FORMATS
            ):
                return {"text": notices.file_left_out(file, "this model does not take it")}
            kind = family if family in ("image", "video", "audio") else "document"
            source = {"s3Location": {"uri": file.url}} if is_in_s3 else {}
            block = {kind: {"format": _FORMATS.get(file.media_type, subtype), "source": source}}
        ((kind, media),) = block.items()
        if "s3Location" not in media["source"]:
            media["source"]["bytes"] = self._bytes(file.data, media["source"].get("bytes"))
        if kind == "document" and (self.report is not None or message.format not in self.formats):
            name = self._document_name(file.name or "", is_own="name" in media)
            if label(media, "name") not in ("", name):
                self.note("document_name", f"renamed a document to {name}", message)
            media["name"] = name
        return block

    def _document_name(self, given: str, *, is_own: bool) -> str:
        """Few characters are allowed, and no two documents may share a name."""
        refused = r"[^a-zA-Z0-9_()\[\]-]" if is_own else r"[^a-zA-Z0-9()\[\]-]"  # "_" passes, undocumented
        name = base = " ".join(re.sub(refused, " ", given).split())[:180].strip() or "document"
        number = 1
        while name in self._document_names:
            number += 1
            name = f"{base} ({number})"
        self._document_names.add(name)
        return name

    def finish(self, request: Json) -> None:
        """Keep the newest cache points."""
        fixed = [*request.get("system", ()), *request.get("toolConfig", {}).get("tools", ())]
        room = MAX_CACHE_POINTS - sum("cachePoint" in block for block in fixed)
        for message in reversed(request["messages"]):
            rest = [block for block in message["content"] if "cachePoint" not in block]
            room -= len(message["content"]) - len(rest)
            if room < 0 and 0 < len(rest) < len(message["content"]):
                message["content"] = rest
                self.note("cache_marks", f"removed an old cache point: {MAX_CACHE_POINTS} are allowed")
