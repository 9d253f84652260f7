"""Gemini generateContent."""

from typing import Any

from msgspec.structs import replace

from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.history.rounds import CONTINUATION, continuation_token
from turnkeep.history.screening import Target
from turnkeep.model.entries import number_of
from turnkeep.model.messages import Message, Reasoning, ToolCall
from turnkeep.model.values import plain
from turnkeep.providers.base import SKIP_SIGNATURE, Format, Setting
from turnkeep.providers.definitions import functions_of, system_text
from turnkeep.providers.gemini import parsing
from turnkeep.providers.gemini.rendering import GeminiRenderer
from turnkeep.providers.gemini.streaming import GeminiFolder
from turnkeep.providers.shapes import Json

_IMAGES = ("image/png", "image/jpeg", "image/webp")
_RESPONSE_FIELDS = ("candidates", "usage_metadata", "model_version", "prompt_feedback")


class Gemini(Format):
    family = "gemini"
    renderer = GeminiRenderer
    folder = GeminiFolder
    messages_key = "contents"
    default_quirks = Quirks(
        id_pattern=r"(?s).{1,128}",
        optional_ids=True,
        name_pattern=r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}",
        results_in_call_order=True,
        text_beside_results=True,
        blank_text=True,
        assistant_twice=False,
        unsigned_reasoning=True,
        reasoning_last=True,
        signed_calls=True,
        media_types=(*_IMAGES, "image/heic", "image/heif", "application/pdf", "audio/", "video/"),
        result_media_types=(*_IMAGES, "application/pdf"),
        url_media_types=("image/", "application/pdf", "audio/", "video/"),
        url_schemes=("gs://", "https://"),
        assistant_media=True,
        max_image_bytes=7_000_000,
        max_image_side=65_535,
        many_images_side=65_535,
        max_images=3000,
        max_file_bytes=14_000_000,
        max_media_bytes=14_000_000,  # under 20 MB as base64
    )
    model_quirks = (
        (r"gemini-[12]\b", {"signed_calls": False, "result_media_types": ()}),
        (r"gemini-(3\.[6-9]|[4-9])", {"assistant_last": False}),
    )
    aliases = ("google",)

    def copy_of(self, item: Any) -> Any:
        if hasattr(item, "candidates"):  # the SDK's response also holds dates and the whole HTTP exchange
            return {field: plain(getattr(item, field, None)) for field in _RESPONSE_FIELDS}
        return plain(item)

    def parse(self, item: Json) -> Message:
        return parsing.parse_item(item)

    def is_response(self, value: Json) -> bool:
        return "parts" in value  # a whole response is folded as a stream of one chunk

    def system(self, blocks: str | list[Json]) -> Json:
        return {"config": {"system_instruction": system_text(blocks)}}

    def tools(self, tools: list[Json]) -> Json:
        own, declarations = [], []
        for tool in tools:
            if {"name", "type", "toolSpec", "tools"} & tool.keys():
                declarations += [one.for_gemini() for one in functions_of(tool)]
            else:
                own.append(tool)
        return {"config": {"tools": [*own, {"function_declarations": declarations}] if declarations else own}}

    def has_own_form(self, reasoning: Reasoning) -> bool:
        return reasoning.wire is not None

    def carried_over(self, messages: list[Message], target: Target) -> tuple[list[Message], Json]:
        """The token stands for the reply so far, so the request is the one that began it."""
        last = messages[-1] if messages else Message("user", [])
        token = continuation_token(last) if last.format == self.name and not last.tool_calls else ""
        if not token or target.is_another(last.origin):
            return messages, {}
        return messages[:-1], {"config": {CONTINUATION: token}}

    def vet(self, messages: list[Message], setting: Setting) -> list[Message]:
        """Only the current turn needs signatures, but a stand-in that was sent must stay."""
        if not setting.target.quirks.signed_calls:
            return messages
        return setting.passes.each(_with_signatures, messages, setting.live_from, key=setting.live_from)


def _with_signatures(messages: list[Message], live_from: int, report: Report) -> list[Message]:
    return [_signed(one, report) if number_of(one.id) >= live_from else one for one in messages]


def _signed(message: Message, report: Report) -> Message:
    parts = message.parts
    first = next((index for index, part in enumerate(parts) if isinstance(part, ToolCall)), None)
    if first is None or (first and parsing.signs_next(parts[first - 1])):
        return message
    report.add("missing_signature", "gave an unsigned tool call the stand-in signature", message)
    stand_in = Reasoning("", SKIP_SIGNATURE, wire=parsing.SIGNS_NEXT)
    return replace(message, parts=[*parts[:first], stand_in, *parts[first:]])
