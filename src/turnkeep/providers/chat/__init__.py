"""OpenAI Chat Completions, and the dialects of it that other hosts speak."""

from typing import ClassVar

from msgspec.structs import replace

from turnkeep.history.quirks import WEB_IMAGES, Quirks
from turnkeep.model.messages import Message
from turnkeep.providers.base import Format, ModelQuirks
from turnkeep.providers.chat import parsing
from turnkeep.providers.chat.rendering import ChatRenderer
from turnkeep.providers.chat.streaming import ChatFolder
from turnkeep.providers.definitions import functions_of, system_text
from turnkeep.providers.shapes import Json

_CHAT = Quirks(
    id_pattern=r"(?s).{1,40}",
    blank_text=True,
    unsigned_reasoning=True,
    system_first=True,
    system_later=True,
    assistant_first=True,
    max_image_side=65_535,
    many_images_side=65_535,
)


class OpenAIChat(Format):
    renderer = ChatRenderer
    folder = ChatFolder
    default_quirks = _CHAT
    model_quirks: ClassVar[ModelQuirks] = (("audio", {"media_types": ("audio/wav", "audio/mpeg")}),)
    aliases: ClassVar[tuple[str, ...]] = ("openai",)

    def parse(self, item: Json) -> Message:
        return parsing.parse_item(item, self.name)

    def is_response(self, value: Json) -> bool:
        choices = value.get("choices")
        if type(choices) is list and choices and type(choices[0]) is dict:
            return choices[0].get("message") is not None and choices[0].get("delta") is None
        return value.get("role") == "assistant"

    def system(self, blocks: str | list[Json]) -> Json:
        is_own = not isinstance(blocks, str) and all(
            tuple(sorted(block)) == ("text", "type") for block in blocks
        )
        return {"messages": [{"role": "system", "content": blocks if is_own else system_text(blocks)}]}

    def tools(self, tools: list[Json]) -> Json:
        own = []
        for tool in tools:
            if type(tool.get("type")) is str and (tool["type"] in tool or "function" in tool):
                own.append(tool)
            else:
                own += [
                    {"type": "function", "function": one.declared("parameters")} for one in functions_of(tool)
                ]
        return {"tools": own}


class Mistral(OpenAIChat):
    default_quirks = replace(
        _CHAT,
        id_pattern=r"[a-zA-Z0-9]{9}",
        id_prefix="",
        id_hash_length=9,
        blank_text=False,
        system_later=False,
        assistant_first=False,
        assistant_last=False,
        assistant_twice=False,
        user_after_results=False,
        media_types=WEB_IMAGES,
        max_image_bytes=7_500_000,
        max_image_side=10_000,
        max_images=8,
    )
    model_quirks = ()
    aliases = ()

    def objection_to_ending(self, last: Message, quirks: Quirks) -> str | None:
        is_prefix = last.format == self.name and last.wire is not None and last.wire.get("prefix") is True
        return None if is_prefix else super().objection_to_ending(last, quirks)


class DeepSeek(OpenAIChat):
    default_quirks = replace(_CHAT, reasoning_required=True, media_types=(), url_media_types=())
    model_quirks = (
        ("reasoner", {"assistant_first": False, "assistant_twice": False, "assistant_last": False}),
    )
    also_reads = ("openai-chat",)
    aliases = ()


class Kimi(OpenAIChat):
    default_quirks = replace(
        _CHAT,
        id_pattern=r"(?s).{1,128}",  # its own ids hold the tool's name
        blank_text=False,
        reasoning_required=True,
        media_types=WEB_IMAGES,
        url_media_types=(),
    )
    model_quirks = ()
    also_reads = ("openai-chat",)
    aliases = ("moonshot", "moonshotai")
