"""Neutral messages to Responses items."""

from typing import Any

from turnkeep.history import notices
from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.messages import File, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from turnkeep.providers.base import Format, Renderer
from turnkeep.providers.responses import caller_tools
from turnkeep.providers.responses.item_rules import is_legal_id
from turnkeep.providers.shapes import Json, label, to_base64, url_of


class ResponsesRenderer(Renderer):
    def __init__(self, format: Format, quirks: Quirks, report: Report | None) -> None:
        super().__init__(format, quirks, report)
        self._calls: dict[str, Json] = {}  # by id, those whose output has to match more than that
        self._programs: set[str] = set()
        self._input_ids: set[str] = set()

    def render(self, messages: list[Message]) -> list[Json]:
        out: list[Json] = []
        for message in messages:
            out += self._reply(message) if message.role == "assistant" else self._inputs(message)
        return out

    def _wire(self, part: Part, message: Message) -> Json:
        wire = part.data if isinstance(part, Opaque) else part.wire
        if wire is None or message.format not in self.formats:
            return {}
        copy: Json = self.copy(wire, message)
        return copy

    def _reply(self, message: Message) -> list[Json]:
        items: list[Json] = []
        for part in message.parts:
            wire = self._wire(part, message)
            if isinstance(part, ToolCall):
                items.append(self._call(part, wire, message))
            elif isinstance(part, Reasoning):
                items.append(self._reasoning(part, wire, message))
            elif "part" in wire:
                self._add_output(items, part, wire)
            elif isinstance(part, Opaque):
                items.append(wire["item"])
                if wire["item"].get("type") == "program":
                    self._programs.add(label(wire["item"], "call_id"))
            elif isinstance(part, File):
                items.append(self._image(part, wire, message))
            elif isinstance(part, Text):
                item = wire.get("item") or {"role": "assistant", "content": ""}
                items.append({**item, "content": part.text} if item["content"] == "" else item)
        if self.report is not None and message.format in self.formats:
            return [self._without_nulls(item, message) if _has_refused_null(item) else item for item in items]
        return items

    def _without_nulls(self, item: Json, message: Message) -> Json:
        self.note("null_fields", f"left out the null fields of a {item.get('type')} item", message)
        if type(item.get("content")) is list:
            item["content"] = [_present(part) if type(part) is dict else part for part in item["content"]]
        return _present(item)

    def _add_output(self, items: list[Json], part: Part, wire: Json) -> None:
        content = wire["part"]
        if isinstance(part, Text):
            content["refusal" if content["type"] == "refusal" else "text"] = part.text
        if self.report is not None:
            content.pop("parsed", None)  # added by the SDK's helpers
            if content["type"] in ("input_text", "text"):
                content |= {"type": "output_text", "annotations": []}
                self.note("part_type", "sent an assistant's text as output_text")
        if not (wire["position"] and items and {**items[-1], "content": []} == wire["item"]):
            items.append(wire["item"])
        items[-1]["content"].append(content)

    def _image(self, file: File, wire: Json, message: Message) -> Json:
        if "item" in wire:
            return {**wire["item"], "result": wire["item"]["result"] or to_base64(file.data)}
        why = "it cannot go back without its id"
        self.note("unsupported_media", f"left out {notices.file_label(file)}: {why}", message)
        return {"role": "assistant", "content": notices.file_left_out(file, why)}

    def _call(self, call: ToolCall, item: Json, message: Message) -> Json:
        item = item or {"type": "function_call"}
        program = label(caller, "caller_id") if type(caller := item.get("caller")) is dict else ""
        if program and program not in self._programs and self.report is not None:
            del item["caller"]
            self.note("server_tool", "left out a call's caller, which is not in the request", message)
        if item["type"] in caller_tools.OUTPUTS:
            item = caller_tools.fill_call(item, call, self.arguments(call, message))
        elif item["type"] == "custom_tool_call":
            item |= {"call_id": call.id, "name": call.name, "input": call.arguments.get("input", "")}
        else:
            item |= {"call_id": call.id, "name": call.name}
            if self.report is not None:
                item.pop("parsed_arguments", None)  # added by the SDK's helpers
            if self.report is not None or call.wire is None or item.get("arguments") == "" or len(item) == 3:
                item["arguments"] = self.arguments_text(call, message)
        if item["type"] != "function_call" or item.get("caller"):
            self._calls[call.id] = self.copy(item, message)
        return item

    def _reasoning(self, reasoning: Reasoning, item: Json, message: Message) -> Json:
        if reasoning.signature:
            item["encrypted_content"] = reasoning.signature
        for entry in [*(item.get("summary") or ()), *(item.get("content") or ())]:
            if type(entry) is dict and entry.get("text", "") is None:
                entry["text"] = reasoning.text
        if item.get("summary") is None and self.report is not None:
            item["summary"] = []
            self.note("reasoning_summary", "gave a reasoning item its required summary", message)
        return item

    def _inputs(self, message: Message) -> list[Json]:
        items: list[Json] = []
        rest: list[Part] = []
        for part in message.parts:
            if isinstance(part, ToolResult):
                items.append(self._result(part, message))
            elif isinstance(part, Opaque) and "item" in part.data:
                items.append(self._wire(part, message)["item"])
            else:
                rest.append(part)
        if rest or not message.parts:
            item: Json = {"role": "system" if message.role == "system" else "user", "content": ""}
            if message.wire is not None and message.format in self.formats:
                item = self.copy(message.wire, message)
            is_text = item["content"] == "" and len(rest) == 1 and isinstance(rest[0], Text)
            item["content"] = (
                getattr(rest[0], "text", "") if is_text else [self._input(part, message) for part in rest]
            )
            items.append(self._with_sound_id(item, message))
        return items

    def _with_sound_id(self, item: Json, message: Message) -> Json:
        if item.get("id") is not None and self.report is not None:
            id = label(item, "id")
            if id in self._input_ids or not is_legal_id(id):
                del item["id"]
                self.note("item_id", "left out an illegal or repeated item id", message)
            self._input_ids.add(id)
        return item

    def _result(self, result: ToolResult, message: Message) -> Json:
        item, call = self._wire(result, message), self._calls.get(result.call_id, {})
        is_own = bool(item)
        if self.report is None and (kind := caller_tools.kind_of(item)):
            call = {"type": kind}  # as given, with or without its call
        answer = (
            self._answer(result, item, call, message) if call.get("type") in caller_tools.OUTPUTS else None
        )
        if answer is None:
            output: Any = result.content
            if type(output) is not str:
                as_text = message.format not in self.formats and all(type(part) is Text for part in output)
                output = result.text if as_text else [self._input(part, message) for part in output]
            if not item or caller_tools.kind_of(item):
                is_custom = call.get("type") == "custom_tool_call"
                item = {"type": "custom_tool_call_output" if is_custom else "function_call_output"}
            answer = {**item, "call_id": result.call_id, "output": output}
        caller = call.get("caller")
        if type(caller) is dict and caller.get("type") != "direct" and not (is_own and self.report is None):
            answer["caller"] = self.copy(caller, message)
        elif (
            self.report is not None and type(answer.get("caller")) is dict and "caller_id" in answer["caller"]
        ):
            del answer["caller"]
        return self._with_sound_id(answer, message)

    def _answer(self, result: ToolResult, item: Json, call: Json, message: Message) -> Json | None:
        """The output of a built-in tool that the caller ran."""
        is_functions = message.format in self.formats and not caller_tools.kind_of(item)
        if is_functions and (self.report is None or call["type"] in caller_tools.TAKE_FUNCTION_OUTPUT):
            return None
        value = self.json_or_text(result.text, message) if result.is_json else result.text
        shot = caller_tools.screenshot_in(result) if call["type"] == caller_tools.COMPUTER else None
        screenshot = caller_tools.as_screenshot(shot, self._input(shot, message)) if shot else None
        skeleton = item if caller_tools.kind_of(item) == call["type"] else {}
        return caller_tools.fill_result(
            skeleton, call, result, value, screenshot, as_given=self.report is None
        )

    def _input(self, part: Part, message: Message) -> Json:
        wire = self._wire(part, message)
        content: Json = wire.get("part", {})
        if isinstance(part, File):
            if not content:
                return _file(part)
            if self.report is not None or not content[wire["key"]]:
                content[wire["key"]] = url_of(part)
        elif isinstance(part, Text):
            content = {**(content or {"type": "input_text"}), "text": part.text}
            if content["type"] != "input_text" and self.report is not None:
                self.note("part_type", "sent a user's text as input_text", message)
                return {"type": "input_text", "text": part.text}
        return content


def _has_refused_null(item: Json) -> bool:
    """The SDK's `model_dump()` writes these for fields that were absent, and the API does not know them."""
    if item.get("status", "") is None or item.get("async_", "") is None:
        return True
    content = item.get("content")
    return type(content) is list and any(
        type(one) is dict and one.get("logprobs", "") is None for one in content
    )


def _present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _file(file: File) -> Json:
    if file.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": url_of(file), "detail": "auto"}
    if file.data is None:
        return {"type": "input_file", "file_url": file.url}
    name = file.name or f"attachment.{file.media_type.partition('/')[2]}"
    return {"type": "input_file", "filename": name, "file_data": url_of(file)}
