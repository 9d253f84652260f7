"""Amazon Bedrock Converse."""

from turnkeep.history import notices
from turnkeep.history.passes import Pass, Passes
from turnkeep.history.quirks import WEB_IMAGES, Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.messages import Message
from turnkeep.providers.anthropic import CLAUDE_QUIRKS
from turnkeep.providers.base import Format, Setting
from turnkeep.providers.bedrock import parsing, s3_files
from turnkeep.providers.bedrock.rendering import BedrockRenderer
from turnkeep.providers.bedrock.streaming import BedrockFolder
from turnkeep.providers.definitions import functions_of
from turnkeep.providers.shapes import Json

_MEDIA = (*WEB_IMAGES, *parsing.DOCUMENT_TYPES.values())
_OTHER_FAMILIES = r"llama|mistral|writer|cohere|deepseek|qwen|ai21|openai|moonshot|minimax|nvidia|google"


class _Called(Pass[Message]):
    def __init__(self, _: Report) -> None:
        self.names: dict[str, None] = {}  # in the order of their first calls

    def run(self, messages: list[Message]) -> list[Message]:
        self.names |= dict.fromkeys(call.name for message in messages for call in message.tool_calls)
        return []


class Bedrock(Format):
    family = "bedrock"
    renderer = BedrockRenderer
    folder = BedrockFolder
    model_key = "modelId"
    default_quirks = Quirks(
        id_prefix="tooluse_",
        text_beside_results=True,
        empty_results=False,
        assistant_twice=False,
        user_twice=False,
        user_after_results=False,
        reasoning_bound_to_prefix=True,
        media_types=_MEDIA,
        result_media_types=(*_MEDIA, "video/"),
        url_media_types=(),
        max_image_bytes=3_750_000,
        max_images=20,
        max_file_bytes=4_500_000,
        max_files=5,
        max_media_bytes=15_000_000,
    )
    model_quirks = (
        *CLAUDE_QUIRKS,
        ("claude", {"blank_beside_text": True, "refused_media_types": ("audio/", "video/")}),
        (
            "nova",
            {
                "media_types": (*_MEDIA, *parsing.VIDEO_TYPES.values()),
                "result_media_types": (*WEB_IMAGES, "text/"),
                "reasoning_bound_to_prefix": False,
            },
        ),
        ("nova-micro", {"refused_media_types": ("image/", "audio/", "video/")}),
        (
            _OTHER_FAMILIES,
            {
                "text_beside_results": False,
                "result_status": False,
                "assistant_last": False,
                "result_media_types": (),
                "id_pattern": r"[a-zA-Z0-9_.:-]{1,64}",
            },
        ),
        ("llama4|pixtral|moonshot", {"result_status": True}),
        ("llama4", {"result_media_types": _MEDIA}),
        ("pixtral", {"result_media_types": tuple(parsing.DOCUMENT_TYPES.values())}),
    )
    aliases = ("amazon-bedrock",)

    def parse(self, item: Json) -> Message:
        return parsing.parse_item(item)

    def is_response(self, value: Json) -> bool:
        return "output" in value or "content" in value

    def system(self, blocks: str | list[Json]) -> Json:
        if isinstance(blocks, str):
            return {"system": [{"text": blocks}]}
        return {"system": [{"text": block["text"]} if "text" in block else block for block in blocks]}

    def tools(self, tools: list[Json]) -> Json:
        if len(tools) == 1 and "tools" in tools[0]:
            return {"toolConfig": tools[0]}
        own = []
        for tool in tools:
            if {"toolSpec", "systemTool", "cachePoint"} & tool.keys():
                own.append(tool)
            else:
                own += [{"toolSpec": one.declared("inputSchema", "json")} for one in functions_of(tool)]
        return {"toolConfig": {"tools": own}}

    def vet(self, messages: list[Message], setting: Setting) -> list[Message]:
        if setting.has_files and "claude" in setting.target.model.lower():
            return setting.passes.each(s3_files.for_claude, messages)
        return messages

    def missing_tools(self, messages: list[Message], passes: Passes, report: Report) -> list[Json]:
        names = passes.run(_Called, messages)[1].names
        if names:
            report.add("tools_required", "declared the tools that the history uses, since none were given")
        return [{"name": name, "description": notices.PAST_TOOL} for name in names]
