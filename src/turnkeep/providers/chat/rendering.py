"""Neutral messages to Chat Completions messages."""

from typing import Any

from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.providers.base import Format, Renderer
from turnkeep.providers.chat.call_rules import SIGNATURE
from turnkeep.providers.chat.media import AUDIO, IMAGES
from turnkeep.providers.chat.parsing import DETAILS, HELD, LEGACY, REASONING_FIELDS, REFUSAL, SEALED_FIELDS
from turnkeep.providers.shapes import Json, to_base64, url_of

_HELD_FIELDS = (*REASONING_FIELDS, *SEALED_FIELDS, REFUSAL, IMAGES, LEGACY, "tool_calls")


class ChatRenderer(Renderer):
    def __init__(self, format: Format, quirks: Quirks, report: Report | None) -> None:
        super().__init__(format, quirks, report)
        self._legacy_calls: dict[str, str] = {}  # the name of each, by its id

    def render(self, messages: list[Message]) -> list[Json]:
        out: list[Json] = []
        for message in messages:
            if message.role == "assistant":
                item = self._assistant(message)
                if self.quirks.reasoning_required and self.report is not None:
                    self._require_reasoning(item, message)
                out.append(item)
                continue
            rest: list[Part] = []
            for part in message.parts:
                if type(part) is ToolResult:
                    out.append(self._result(part, message))
                else:
                    rest.append(part)
            if rest or not message.parts:
                item = self._skeleton(message) or {"role": "system" if message.role == "system" else "user"}
                item["content"] = self._content(rest, type(item.get("content")) is list, message)
                out.append(item)
        return out

    def _skeleton(self, message: Message) -> Json | None:
        if message.wire is None or message.format not in self.formats:
            return None
        skeleton: Json = self.copy(message.wire, message)
        return skeleton

    def _result(self, result: ToolResult, message: Message) -> Json:
        native = message.format in self.formats
        content: Any = result.content
        if type(content) is not str:
            if native and content:
                content = [self._part(part, message) for part in content]
            elif native and self.report is None:
                content = []
            else:
                content = content[0].text if len(content) == 1 and type(content[0]) is Text else result.text
        name = self._legacy_calls.get(result.call_id) if self._legacy_calls else None
        was_legacy = native and result.wire is not None and result.wire.get("role") == "function"
        if name or (was_legacy and self.report is None):
            item = self.copy(result.wire, message) if was_legacy else {"role": "function"}
            return {**item, "name": name or result.call_id, "content": result.text}
        if result.wire is None or not native or was_legacy:
            return {"role": "tool", "tool_call_id": result.call_id, "content": content}
        return {**self.copy(result.wire, message), "tool_call_id": result.call_id, "content": content}

    def _content(self, parts: list[Part], as_list: bool, message: Message) -> str | list[Json]:
        if not as_list and all(type(part) is Text for part in parts):
            return "\n\n".join(part.text for part in parts if type(part) is Text)
        return [self._part(part, message) for part in parts]

    def _assistant(self, message: Message) -> Json:
        if message.wire is None or message.format not in self.formats:
            # The common case, with nothing but text and calls, needs no sorting of parts.
            text, calls = None, []
            for part in message.parts:
                if type(part) is ToolCall and not self._is_legacy(part, message):
                    calls.append(self._call(part, message))
                elif type(part) is Text and text is None and part.wire is None:
                    text = part.text
                else:
                    break
            else:
                if calls:
                    return {"role": "assistant", "content": text, "tool_calls": calls}
                return {"role": "assistant", "content": text}
            done = dict(zip(map(id, message.tool_calls), calls, strict=False))
            return self._fill({"role": "assistant", "content": None}, message, done)
        return self._fill(self._skeleton(message) or {}, message, {})

    def _fill(self, item: Json, message: Message, done: dict[int, Json]) -> Json:
        native = message.format in self.formats
        content: list[Part] = []
        calls = []
        for part in message.parts:
            if isinstance(part, ToolCall) and self._is_legacy(part, message):
                self._legacy_calls[part.id] = part.name
                item[LEGACY] = self._call(part, message)["function"]
            elif isinstance(part, ToolCall):
                calls.append(done.get(id(part)) or self._call(part, message))
            elif isinstance(part, Reasoning) and not (native and type(part.wire) is dict):
                item[part.wire if native and part.wire else "reasoning_content"] = part.text
            elif isinstance(part, Reasoning) and DETAILS in part.wire:
                item |= {field: value for field, value in self.copy(part.wire, message).items() if value}
            elif isinstance(part, Text) and native and part.wire == REFUSAL:
                item["refusal"] = part.text
            elif not (native and self._fill_media(item, part, message)):
                content.append(part)
        if content:
            item["content"] = self._content(content, type(item.get("content")) is list, message)
        if calls:
            item["tool_calls"] = calls
        for field in _HELD_FIELDS:
            if item.get(field) is HELD:
                del item[field]
        if self.report is not None:
            self._tidy(item, message)
        return item

    def _is_legacy(self, call: ToolCall, message: Message) -> bool:
        return call.wire is not None and message.format in self.formats and call.wire.get(LEGACY) is True

    def _fill_media(self, item: Json, part: Part, message: Message) -> bool:
        """Put back a part that came from the field `audio` or `images`. False for any other."""
        held = part.data if isinstance(part, Opaque) else part.wire
        if type(held) is dict and tuple(held) == (IMAGES,):
            image = self.copy(held[IMAGES], message)
            image = self._fill_file(image, part, "image_url") if isinstance(part, File) else image
            item[IMAGES] = [*(item.get(IMAGES) or ()), image]
            return True
        if held != AUDIO:
            return isinstance(part, Opaque) and type(held) is dict and tuple(held) == (AUDIO,)
        if self.report is not None:
            return isinstance(part, File)
        audio = item.setdefault(AUDIO, {})
        if isinstance(part, Text):
            audio["transcript"] = part.text
        elif isinstance(part, File):
            audio["data"] = audio.get("data") or to_base64(part.data)
        return True

    def _tidy(self, item: Json, message: Message) -> None:
        item.pop("parsed", None)  # added by the SDK's helpers
        if item.pop("executed_tools", None):
            self.note("output_field", "left out executed_tools, which only a response may have", message)
        # The host keeps audio for a short time only, and then refuses a request that names it.
        if type(audio := item.get(AUDIO)) is dict and {"transcript", "data"} & audio.keys():
            if item.get("content") or item.get("tool_calls") or not audio.get("id"):
                del item[AUDIO]
            else:
                item[AUDIO] = {"id": audio["id"]}
            if audio.get("id"):
                self.note("output_field", "sent a spoken reply without its audio", message)
        if type(item.get(LEGACY)) is dict and not item[LEGACY].get("name"):
            del item[LEGACY]
        if item.get("tool_calls") == [] and not self.quirks.empty_lists:
            del item["tool_calls"]
            self.note("empty_calls", "left out an empty list of tool calls", message)
        if item.get("content") == [] and not self.quirks.empty_lists:
            item["content"] = None
        if not item.get("content") and not item.get("tool_calls") and item.get("refusal"):
            item["content"] = item["refusal"]
            self.note("empty_text", "gave a refusal as the content, which is required", message)

    def _require_reasoning(self, item: Json, message: Message) -> None:
        given = item.get("reasoning_content")
        if item.get("tool_calls") and not (given or (given == "" and self.quirks.blank_text)):
            item["reasoning_content"] = " "  # Kimi refuses an empty string
            self.note("reasoning_required", "sent a blank reasoning_content with tool calls", message)

    def _call(self, call: ToolCall, message: Message) -> Json:
        if call.wire is None or message.format not in self.formats:
            function = {"name": call.name, "arguments": self.arguments_text(call, message)}
            return {"id": call.id, "type": "function", "function": function}
        item: Json = {**self.copy(call.wire, message), "id": call.id}
        if item.get("type") == "custom":
            item["custom"] |= {"name": call.name, "input": call.arguments.get("input", "")}
            return item
        given = item["function"]
        if given.get("arguments") is None and self.report is None:
            return item
        as_object = type(given.get("arguments")) is dict and self.report is None
        if type(given.get("arguments")) is not str and not as_object:
            self.note("arguments_type", f"sent the arguments of {call.id} as text", message)
        given["name"] = call.name
        given["arguments"] = (
            self.arguments(call, message) if as_object else self.arguments_text(call, message)
        )
        if self.report is not None:
            if not (item.get("type") or self._is_legacy(call, message)):
                item["type"] = "function"
                self.note("part_type", f"gave the tool call {call.id} its type", message)
            given.pop("parsed_arguments", None)  # added by the SDK's helpers
            if not self.quirks.call_signatures and item.pop(SIGNATURE, None):
                self.note("foreign_reasoning", f"left out Gemini's signature on {call.id}", message)
        return item

    def _part(self, part: Part, message: Message) -> Json:
        skeleton: Json | None = None
        if isinstance(part, Opaque):
            skeleton = self.copy(part.data, message)
            return skeleton or {}
        if type(part.wire) is dict and message.format in self.formats:
            skeleton = self.copy(part.wire, message)
        if isinstance(part, File):
            return self._fill_file(skeleton or _file_skeleton(part), part)
        text = part.raw_arguments if isinstance(part, ToolCall) else part.text
        if skeleton is None:
            return {"type": "text", "text": text}
        if isinstance(part, Reasoning):
            return (
                skeleton
                if skeleton["thinking"] is not None
                else {**skeleton, "thinking": [{"type": "text", "text": text}]}
            )
        return {**skeleton, skeleton["type"]: text}

    def finish(self, request: Json) -> None:
        if self.quirks.system_role:
            return
        for item in request["messages"]:
            if item["role"] in ("system", "developer"):
                item["role"] = "user"
                self.note("illegal_role", "sent a system message as the user's: this model takes none")

    def _fill_file(self, skeleton: Json, file: File, kind: str = "") -> Json:
        kind = kind or skeleton["type"]
        key = {"image_url": "url", "file": "file_data", "input_audio": "data"}[kind]
        holder, key = (skeleton, kind) if type(skeleton[kind]) is str else (skeleton[kind], key)
        if self.report is not None or not holder[key]:
            holder[key] = to_base64(file.data) if kind == "input_audio" else url_of(file)
        return skeleton


def _file_skeleton(file: File) -> Json:
    family, _, subtype = file.media_type.partition("/")
    if family == "image":
        return {"type": "image_url", "image_url": {"url": ""}}
    if family == "audio":
        return {"type": "input_audio", "input_audio": {"data": "", "format": subtype.replace("mpeg", "mp3")}}
    return {"type": "file", "file": {"filename": file.name or f"attachment.{subtype}", "file_data": ""}}
