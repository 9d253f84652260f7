"""OpenAI Responses."""

from turnkeep.history.quirks import WEB_IMAGES, Quirks
from turnkeep.model.messages import Message, Part, Reasoning
from turnkeep.providers.base import OPENAI_MODELS, Format, Setting
from turnkeep.providers.definitions import functions_of, system_text
from turnkeep.providers.responses import item_rules, parsing
from turnkeep.providers.responses.as_given import as_given
from turnkeep.providers.responses.rendering import ResponsesRenderer
from turnkeep.providers.responses.streaming import ResponsesFolder
from turnkeep.providers.shapes import Json


class OpenAIResponses(Format):
    family = "openai-responses"
    renderer = ResponsesRenderer
    folder = ResponsesFolder
    messages_key = "input"
    default_quirks = Quirks(
        id_pattern=r"(?s).{1,64}",
        blank_text=True,
        system_first=True,
        system_later=True,
        assistant_first=True,
        reasoning_needs_follower=True,
        background_calls=True,
        assistant_media=True,
        refused_media_types=("audio/", "video/"),
        result_media_types=(*WEB_IMAGES, "application/pdf"),
        url_media_types=("image/", "application/pdf"),
        max_image_side=65_535,
        many_images_side=65_535,
    )
    model_quirks = (
        (f"^$|{OPENAI_MODELS}", {"openai_item_ids": True}),
        ("deepseek", {"calls_last": True}),
        ("gemini|omni", {"refused_media_types": ()}),
    )
    aliases = ("openai",)

    def as_given(self, messages: list[Message]) -> list[Json] | None:
        return as_given(messages, self.renderer(self, self.default_quirks, None))

    def parse(self, item: Json) -> Message:
        return parsing.parse_item(item)

    def is_response(self, value: Json) -> bool:
        return parsing.is_response(value)

    def system(self, blocks: str | list[Json]) -> Json:
        return {"instructions": system_text(blocks)}

    def tools(self, tools: list[Json]) -> Json:
        own = []
        for tool in tools:
            if "type" in tool and not {"function", "custom", "input_schema"} & tool.keys():
                own.append(tool)
                continue
            for one in functions_of(tool):
                if one.custom is not None:
                    own.append({"type": "custom", **one.as_custom(nested=False)})
                else:  # strict mode is this API's default, and refuses most ordinary schemas
                    own.append({"type": "function", **one.declared("parameters"), "strict": one.strict})
        return {"tools": own}

    def has_own_form(self, reasoning: Reasoning) -> bool:
        return type(reasoning.wire) is dict and reasoning.wire.get("type") == "reasoning"

    def needs_no_signature(self, reasoning: Reasoning, message: Message, quirks: Quirks) -> bool:
        """Other hosts give the reasoning itself, not a summary, and take it back. OpenAI refuses that."""
        is_whole = self.has_own_form(reasoning) and bool(reasoning.wire.get("content"))
        return quirks.unsigned_reasoning or (is_whole and bool(message.origin or not quirks.openai_item_ids))

    def detach(self, parts: list[Part]) -> list[Part]:
        return [item_rules.without_id(part) for part in parts]

    def vet(self, messages: list[Message], setting: Setting) -> list[Message]:
        report = setting.report
        messages, _ = setting.passes.run(
            item_rules.SoundIds, messages, setting.target, self.without_reasoning
        )
        if setting.has_opaque:
            messages = item_rules.with_paired_items(messages, report)
        if "computer" in setting.called:
            messages = item_rules.with_answerable_calls(messages, self.without_reasoning, report)
        if setting.target.quirks.calls_last:
            messages = [item_rules.with_calls_last(message, report) for message in messages]
        return messages
