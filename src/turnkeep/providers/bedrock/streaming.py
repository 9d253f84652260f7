"""ConverseStream events to deltas. Only tool blocks have a start event."""

from msgspec.structs import replace

from turnkeep.model.deltas import AddText, Delta, PutHead, PutPart, is_json_object
from turnkeep.model.messages import ToolCall
from turnkeep.model.values import from_json
from turnkeep.providers.base import Format, StreamFolder
from turnkeep.providers.bedrock.parsing import parse_block, reply
from turnkeep.providers.shapes import Json, binary, label, need, optional


class BedrockFolder(StreamFolder):
    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._response: Json = {}
        self._starts: dict[int, Json] = {}
        self._pieces: dict[int, list[str]] = {}
        self._signatures: dict[int, str] = {}
        self._redacted: dict[int, bytes] = {}
        self._citations: dict[int, list[Json]] = {}
        self._images: dict[int, list[bytes]] = {}

    def fold(self, event: Json) -> list[Delta]:
        kind = next(iter(event), "")
        body = need(event, kind, dict)
        if kind in ("messageStart", "messageStop", "metadata"):
            self._response |= body
            deltas = self._settle_empty_calls() if kind == "messageStop" else []
            return [*deltas, PutHead(reply(self._response, []), "stopReason" in self._response)]
        index = need(body, "contentBlockIndex", int)
        if kind == "contentBlockStart":
            return self._start(index, need(body, "start", dict))
        if kind == "contentBlockDelta":
            return self._delta(index, need(body, "delta", dict))
        return self._stop(index) if kind == "contentBlockStop" else []

    def _start(self, index: int, start: Json) -> list[Delta]:
        if "toolResult" in start:
            self._starts[index] = {"toolResult": {**need(start, "toolResult", dict), "content": []}}
            return []
        if "image" in start:
            self._starts[index] = {"image": {**need(start, "image", dict), "source": {}}}
            return []
        block = {"toolUse": {**need(start, "toolUse", dict), "input": {}}}
        part = parse_block(block)
        self._starts[index], self._pieces[index] = block, []
        return (
            [PutPart(index, replace(part, raw_arguments="", complete=False))]
            if isinstance(part, ToolCall)
            else []
        )

    def _delta(self, index: int, delta: Json) -> list[Delta]:
        if "text" in delta:
            return self._extend(index, need(delta, "text", str), {"text": ""})
        if "toolUse" in delta and index in self._pieces:
            return self._extend(index, need(need(delta, "toolUse", dict), "input", str), {})
        if "toolResult" in delta and "toolResult" in self._starts.get(index, {}):
            self._starts[index]["toolResult"]["content"] += need(delta, "toolResult", list)
            return []
        if "image" in delta and "image" in self._starts.get(index, {}):
            image, piece = self._starts[index]["image"], need(delta, "image", dict)
            source = optional(piece, "source", dict) or {}
            if "bytes" in source:
                self._images.setdefault(index, []).append(binary(source, "bytes")[0] or b"")
            image |= {**piece, "source": source or image["source"]}
            return []
        if "citation" in delta:
            self._citations.setdefault(index, []).append(need(delta, "citation", dict))
            return []
        reasoning = need(delta, "reasoningContent", dict)
        if "redactedContent" in reasoning:
            self._redacted[index] = self._redacted.get(index, b"") + (
                binary(reasoning, "redactedContent")[0] or b""
            )
        if "signature" in reasoning:
            self._signatures[index] = self._signatures.get(index, "") + label(reasoning, "signature")
        return self._extend(
            index, label(reasoning, "text"), {"reasoningContent": {"reasoningText": {"text": ""}}}
        )

    def _extend(self, index: int, text: str, empty_block: Json) -> list[Delta]:
        if not text:
            return []
        opening: list[Delta] = [] if index in self._pieces else [PutPart(index, parse_block(empty_block))]
        self._pieces.setdefault(index, []).append(text)
        return [*opening, AddText(index, text)]

    def _stop(self, index: int) -> list[Delta]:
        """Signatures count only now that they are whole."""
        text = "".join(self._pieces.get(index, ()))
        block = self._starts.get(index, {})
        if index in self._redacted:
            block = {"reasoningContent": {"redactedContent": self._redacted[index]}}
        elif index in self._signatures:
            block = {
                "reasoningContent": {"reasoningText": {"text": text, "signature": self._signatures[index]}}
            }
        elif index in self._citations:
            block = {"citationsContent": {"content": [{"text": text}], "citations": self._citations[index]}}
        elif block.get("toolUse", {}).get("type") == "server_tool_use":
            block["toolUse"]["input"] = from_json(text) if is_json_object(text) else {}
        elif index in self._images:
            block["image"]["source"] = {"bytes": b"".join(self._images[index])}
        elif not {"toolResult", "image"} & block.keys():
            return []
        return [PutPart(index, parse_block(block))]

    def _settle_empty_calls(self) -> list[Delta]:
        """A call with no arguments looks cut off until the reply ends well."""
        cut = max(self._pieces, default=0) if reply(self._response, []).halted else None
        return [AddText(index, "{}") for index, pieces in self._pieces.items() if not pieces and index != cut]
