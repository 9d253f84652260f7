"""Every sentence that turnkeep itself says to a model.

They become part of requests, so rewording one breaks the cached prefix of sessions that hold it.
"""

from turnkeep.model.messages import File, ToolCall, ToolResult

CONTINUE = "Continue from where you left off."
OPENING = "[The conversation starts here.]"
USER_FILLER = "[Continue.]"
ASSISTANT_FILLER = "[No reply.]"
NEVER_STARTED = "This tool call was never started, so it had no effect."
OUTCOME_UNKNOWN = (
    "This tool call was interrupted and its outcome is unknown: it may have taken effect. "
    "Check before you repeat it."
)
CUT_OFF = "This tool call was not run: its arguments were cut off or were not a JSON object."
IN_BACKGROUND = "This tool call runs in the background. Its result will come later."
NO_OUTPUT = "[No output.]"
FAILED_SILENTLY = "[The tool failed and gave no message.]"
EVICTED = "[Content removed from the context.]"
MEDIA_FOLLOWS = "[The attachment follows the tool results.]"
ATTACHED = "[See the attachment.]"
PAST_TOOL = "Used earlier in this conversation and no longer available. Do not call it."


def missing_result(call: ToolCall) -> str:
    """What a model is told in place of the result of a call that has none."""
    if not call.complete:
        return CUT_OFF
    status = "skipped" if call.status == "finished" and call.was_skipped else call.status
    return NEVER_STARTED if status in ("pending", "waiting", "skipped") else OUTCOME_UNKNOWN


def call_as_text(call: ToolCall) -> str:
    return f"[Called the tool {call.name} ({call.id}) with {call.raw_arguments}]"


def result_heading(result: ToolResult) -> str:
    kind = "error" if result.is_error else "result"
    return f"[{'Late ' + kind if result.late else kind.capitalize()} of tool call {result.call_id}]"


def media_heading(result: ToolResult) -> str:
    return f"[Attachment from tool call {result.call_id}]"


def file_label(file: File) -> str:
    label = f"{file.name} ({file.media_type})" if file.name else file.media_type
    return f"{label} at {file.url}" if file.url else label


def file_left_out(file: File, why: str) -> str:
    return f"[Attachment {file_label(file)} is not shown: {why}.]"


def file_as_text(file: File, text: str) -> str:
    return f"[Attachment {file_label(file)}]\n{text}"
