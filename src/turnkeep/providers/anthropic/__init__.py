"""Anthropic Messages."""

from msgspec.structs import replace

from turnkeep.history.quirks import WEB_IMAGES, Quirks
from turnkeep.history.screening import Target
from turnkeep.model.messages import Message, is_cut
from turnkeep.providers.anthropic import parsing, server_tools
from turnkeep.providers.anthropic.declared_tools import DeclaredTools
from turnkeep.providers.anthropic.rendering import AnthropicRenderer
from turnkeep.providers.anthropic.streaming import AnthropicFolder
from turnkeep.providers.base import Format, ModelQuirks, Setting
from turnkeep.providers.definitions import functions_of
from turnkeep.providers.shapes import Json, label

# Models that are not listed get the newest rule for reasoning, since leaving it out is always accepted.
CLAUDE_QUIRKS: ModelQuirks = (
    (r"claude-(3|[a-z]+-4(\D|$)|[a-z]+-5($|-\d{8}|-v\d|@))", {"reasoning_bound_to_prefix": False}),
    (r"claude-(3|[a-z]+-4(-[015](\D|$)|-\d{8}|$|@))", {"max_pdf_pages": 100}),
    (r"claude-[a-z]+-(4[-.][6-9](\D|$)|[5-9])", {"assistant_last": False}),
    # Sonnet 5 accepts a system message there, and ignores it.
    (
        r"claude-(opus-4[-.][89]|(opus|fable|mythos)-5|[a-z]+-5[-.][5-9](\D|$)|[a-z]+-[6-9])",
        {"system_after_user": True},
    ),
)


class Anthropic(Format):
    family = "anthropic"
    renderer = AnthropicRenderer
    folder = AnthropicFolder
    default_quirks = Quirks(
        id_prefix="toolu_",
        name_pattern=r"[a-zA-Z0-9_-]{1,128}",
        text_beside_results=True,
        blank_beside_text=True,
        reasoning_bound_to_prefix=True,
        result_media_types=(*WEB_IMAGES, "application/pdf"),
        url_media_types=("image/", "application/pdf"),
        max_image_bytes=3_750_000,  # 5 MB as base64
        many_images_side=2000,
        max_images=100,
        max_pdf_pages=600,
        max_file_bytes=21_000_000,
        max_media_bytes=21_000_000,  # 28 MB as base64, of 32 MB for the request
    )
    model_quirks = CLAUDE_QUIRKS

    def parse(self, item: Json) -> Message:
        return parsing.parse_message(item)

    def is_response(self, value: Json) -> bool:
        return value.get("type", "message") == "message" and "content" in value

    def system(self, blocks: str | list[Json]) -> Json:
        if isinstance(blocks, str):
            return {"system": blocks}
        texts = [block for block in blocks if "text" in block]
        return {"system": [one if one.get("type") == "text" else {**one, "type": "text"} for one in texts]}

    def tools(self, tools: list[Json]) -> Json:
        own = []
        for tool in tools:
            if "input_schema" in tool or tool.get("type", "function") not in (
                "function",
                "custom",
                "namespace",
            ):
                own.append(tool)
            else:
                own += [function.declared("input_schema") for function in functions_of(tool)]
        return {"tools": own}

    def given_tools(self, quirks: Quirks, tools: list[Json]) -> Quirks:
        can_wait = any(label(tool, "type").startswith("wait_") for tool in tools)
        return replace(quirks, background_calls=True) if can_wait else quirks

    def carried_over(self, messages: list[Message], target: Target) -> tuple[list[Message], Json]:
        container = server_tools.container_in_use(messages)
        return messages, {"container": container} if container else {}

    def vet(self, messages: list[Message], setting: Setting) -> list[Message]:
        if not setting.has_opaque:
            return messages
        tools, passes = setting.tools, setting.passes
        messages = passes.each(server_tools.without_declined, messages)
        messages, _ = passes.run(DeclaredTools, messages, tools, key=tools)
        return server_tools.paired(messages, setting)

    def objection_to_ending(self, last: Message, quirks: Quirks) -> str | None:
        if last.paused and not is_cut(last) and last.format == self.name:
            return None  # the provider wants it back as it is
        if getattr(last.parts[-1], "text", "")[-1:].isspace() and not is_cut(last):
            # Trimming would do as well, but the next request would then not extend this one.
            return "a final assistant turn cannot end in whitespace"
        return super().objection_to_ending(last, quirks)
