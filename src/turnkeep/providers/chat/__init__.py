"""OpenAI Chat Completions, and the dialects of it that other hosts speak."""

from typing import ClassVar

from msgspec.structs import replace

from turnkeep.history.quirks import WEB_IMAGES, Quirks
from turnkeep.model.messages import Message
from turnkeep.providers.base import OPENAI_MODELS, Format, ModelQuirks, Setting
from turnkeep.providers.chat import call_rules, parsing
from turnkeep.providers.chat.rendering import ChatRenderer
from turnkeep.providers.chat.streaming import ChatFolder
from turnkeep.providers.definitions import functions_of, is_built_in, system_text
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
_OTHER_FAMILIES = r"claude|llama|qwen|glm|kimi|deepseek|grok|gemma|minimax"


class OpenAIChat(Format):
    family = "openai-chat"
    renderer = ChatRenderer
    folder = ChatFolder
    default_quirks = _CHAT
    model_quirks: ClassVar[ModelQuirks] = (
        (_OTHER_FAMILIES, {"id_pattern": r"(?s).{1,64}", "call_signatures": False}),
        (OPENAI_MODELS, {"refused_media_types": ("audio/", "video/"), "call_signatures": False}),
        ("audio", {"media_types": ("audio/wav", "audio/mpeg"), "refused_media_types": ()}),
        (r"gpt.*audio", {"refused_media_types": ("image/", "video/", "application/")}),
        (r"\b(gpt-3\.5|o[13]-mini|o1-preview)", {"media_types": (), "url_media_types": ()}),
        (r"\bo1-(mini|preview)", {"system_role": False}),
        (
            r"gemini",
            {"id_pattern": r"(?s).{1,64}|.*__thought__.*"},
        ),  # a gateway may keep a call's signature in its id
        (r"gemini-([3-9]|\d\d)", {"signed_calls": True}),
        (r"gemini.*image", {"assistant_media": True}),
    )
    aliases: ClassVar[tuple[str, ...]] = ("openai",)
    has_custom_tools: ClassVar[bool] = True

    def parse(self, item: Json) -> Message:
        return parsing.parse_item(item, self.name)

    def is_response(self, value: Json) -> bool:
        choices = value.get("choices")
        if type(choices) is list and choices and type(choices[0]) is dict:
            choice = choices[0]
            message, delta = choice.get("message"), choice.get("delta")
            if type(message) is not dict or type(delta) is not dict:
                return message is not None and delta is None
            # Some hosts give both. In their streams, the message is the reply so far.
            is_final = choice.get("finish_reason") or value.get("object") == "chat.completion"
            return bool(is_final) and _has_content(message) and not _has_content(delta)
        return value.get("role") == "assistant"

    def system(self, blocks: str | list[Json]) -> Json:
        is_own = not isinstance(blocks, str) and all(
            tuple(sorted(block)) == ("text", "type") for block in blocks
        )
        return {"messages": [{"role": "system", "content": blocks if is_own else system_text(blocks)}]}

    def tools(self, tools: list[Json]) -> Json:
        own = []
        for tool in tools:
            kind = tool.get("type")
            if type(kind) is str and (kind in tool or "function" in tool or is_built_in(tool)):
                own.append(tool)
                continue
            for one in functions_of(tool):
                if one.custom is None or not self.has_custom_tools:
                    own.append({"type": "function", "function": one.declared("parameters")})
                else:
                    own.append({"type": "custom", "custom": one.as_custom(nested=True)})
        return {"tools": own}

    def vet(self, messages: list[Message], setting: Setting) -> list[Message]:
        if not setting.target.quirks.signed_calls:
            return messages
        arguments = (setting.target, self.name, setting.live_from)
        return setting.passes.each(call_rules.with_signatures, messages, *arguments, key=setting.live_from)


def _has_content(message: Json) -> bool:
    return any(value for key, value in message.items() if key != "role")


class Mistral(OpenAIChat):
    default_quirks = replace(
        _CHAT,
        id_pattern=r"[a-zA-Z0-9]{9}",
        id_prefix="",
        id_hash_length=9,
        blank_text=False,
        empty_lists=True,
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
    has_custom_tools = False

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
    has_custom_tools = False


class Kimi(OpenAIChat):
    default_quirks = replace(
        _CHAT,
        id_pattern=r"(?s).{1,128}",  # its own ids hold the tool's name
        blank_text=False,
        reasoning_required=True,
        media_types=WEB_IMAGES,
        refused_media_types=("audio/", "application/"),
        url_media_types=(),
    )
    model_quirks = ()
    also_reads = ("openai-chat",)
    aliases = ("moonshot", "moonshotai")
    has_custom_tools = False
