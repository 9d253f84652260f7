"""Files that a message names by their place in S3."""

from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.history.repairs import Report
from turnkeep.model.messages import File, Message, Part, Text, ToolResult


def for_claude(messages: list[Message], report: Report) -> list[Message]:
    """Claude reads from S3 only a document in a tool's result."""

    def placeholder(file: File, message: Message) -> Text:
        why = "this model cannot fetch it"
        report.add("unsupported_media", f"left out {notices.file_label(file)}: {why}", message)
        return Text(notices.file_left_out(file, why))

    def readable(part: Part, message: Message) -> Part:
        if isinstance(part, ToolResult) and isinstance(part.content, list):
            content = [
                placeholder(one, message)
                if isinstance(one, File) and _is_in_s3(one) and one.media_type.startswith("image/")
                else one
                for one in part.content
            ]
            return replace(part, content=content)
        return placeholder(part, message) if isinstance(part, File) and _is_in_s3(part) else part

    return [replace(one, parts=[readable(part, one) for part in one.parts]) for one in messages]


def _is_in_s3(file: File) -> bool:
    return file.data is None and (file.url or "").startswith("s3://")
