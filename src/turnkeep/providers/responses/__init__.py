"""OpenAI Responses."""

from turnkeep.history.quirks import WEB_IMAGES, Quirks
from turnkeep.model.messages import Message, Part, Reasoning
from turnkeep.providers.base import Format, Setting
from turnkeep.providers.definitions import functions_of, system_text
from turnkeep.providers.responses import item_rules, parsing
from turnkeep.providers.responses.as_given import as_given
from turnkeep.providers.responses.rendering import ResponsesRenderer
from turnkeep.providers.responses.streaming import ResponsesFolder
from turnkeep.providers.shapes import Json


class OpenAIResponses(Format):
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
        result_media_types=(*WEB_IMAGES, "application/pdf"),
        url_media_types=("image/", "application/pdf"),
        max_image_side=65_535,
        many_images_side=65_535,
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
            if "type" in tool and not {"function", "input_schema"} & tool.keys():
                own.append(tool)
                continue
            # Strict mode is this API's default, and refuses most ordinary schemas.
            strict = type(tool.get("function")) is dict and tool["function"].get("strict") is True
            own += [
                {"type": "function", **one.declared("parameters"), "strict": strict}
                for one in functions_of(tool)
            ]
        return {"tools": own}

    def has_own_form(self, reasoning: Reasoning) -> bool:
        return type(reasoning.wire) is dict and reasoning.wire.get("type") == "reasoning"

    def detach(self, parts: list[Part]) -> list[Part]:
        return [item_rules.without_id(part) for part in parts]

    def vet(self, messages: list[Message], setting: Setting) -> list[Message]:
        messages = item_rules.with_sound_ids(messages, self.without_reasoning, setting.report)
        return item_rules.with_paired_items(messages, setting.report)
