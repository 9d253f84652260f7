"""Built-in tools that the caller runs, such as the shell. They are tool calls, with items of their own shape.

A call's arguments are its item's own fields, and its name is its type without "_call".
"""

from typing import Any

from turnkeep.model.messages import File, Opaque, ToolCall, ToolResult
from turnkeep.providers.shapes import Json, file_at, held_elsewhere, json_text, label, url_of

APPROVAL = "mcp_approval_request"
COMPUTER = "computer_call"
# For each type of call, the type of its answer.
OUTPUTS = {
    "shell_call": "shell_call_output",
    "local_shell_call": "local_shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    COMPUTER: "computer_call_output",
    "tool_search_call": "tool_search_output",
    "video_metadata_call": "video_metadata_call_output",
    "video_read_call": "video_read_call_output",
    APPROVAL: "mcp_approval_response",
}
_CALLS = {output: call for call, output in OUTPUTS.items()}
TAKE_FUNCTION_OUTPUT = ("local_shell_call", "tool_search_call")
_RUN_BY_EITHER = ("tool_search_call", "video_metadata_call", "video_read_call")
# The one field that holds the arguments. The other types have them at the top of the item.
_ARGUMENTS = {
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
    "tool_search_call": "arguments",
}
_ENVELOPE = ("type", "id", "call_id", "status", "execution", "caller", "created_by")


def is_hosted(item: Json) -> bool:
    """Whether the provider runs this shell call, in a container of its own."""
    environment = item.get("environment")
    return type(environment) is dict and environment.get("type") != "local"


def _is_the_callers(item: Json, kind: str) -> bool:
    return kind not in _RUN_BY_EITHER or item.get("execution") == "client"


def parse_call(item: Json, kind: str) -> ToolCall | None:
    id = label(item, "id" if kind == APPROVAL else "call_id")
    if kind not in OUTPUTS or not id or not _is_the_callers(item, kind):
        return None
    name, is_whole = kind.removesuffix("_call"), item.get("status") != "incomplete"
    if (key := _ARGUMENTS.get(kind)) and type(item.get(key)) is dict:
        return ToolCall(id, name, json_text(item[key], key), is_whole, {**item, key: {}})
    if key:  # not an object, so the skeleton keeps it
        return ToolCall(id, name, json_text({key: item.get(key)}, key), is_whole, item)
    arguments = {key: value for key, value in item.items() if key not in _ENVELOPE and value is not None}
    return ToolCall(id, name, json_text(arguments, "type"), is_whole, item | dict.fromkeys(arguments))


def fill_call(item: Json, call: ToolCall, arguments: Json) -> Json:
    item["id" if item["type"] == APPROVAL else "call_id"] = call.id
    if (key := _ARGUMENTS.get(item["type"])) is None:
        return item | arguments
    return {**item, key: arguments} if item.get(key) == {} else item


def parse_result(item: Json, kind: str) -> ToolResult | None:
    call = _CALLS.get(kind)
    if call is None or not _is_the_callers(item, call):
        return None
    if call == APPROVAL:
        id = label(item, "approval_request_id")
        answer = {key: item[key] for key in ("approve", "reason") if item.get(key) is not None}
        wire, is_sound = item | dict.fromkeys(answer), id and type(item.get("approve")) is bool
        return ToolResult(id, json_text(answer, "approve"), is_json=True, wire=wire) if is_sound else None
    id = label(item, "call_id") or (label(item, "id") if call == "local_shell_call" else "")
    key = "tools" if call == "tool_search_call" else "output"
    output, is_error = item.get(key), item.get("status") == "failed"
    if not id:
        return None
    if output is None:
        return ToolResult(id, "", is_error, wire=item)
    if call == COMPUTER and type(output) is dict and output.get("type") == "computer_screenshot":
        return ToolResult(id, [_screenshot(output)], wire={**item, key: ""})
    text = output if type(output) is str else json_text(output, key)
    return ToolResult(id, text, is_error, type(output) is not str, {**item, key: ""})


def _screenshot(output: Json) -> File | Opaque:
    if not label(output, "image_url"):
        return Opaque({"part": output}, held_elsewhere("screenshot"))
    file, kept = file_at(output["image_url"], "image/*")
    file.wire = {"part": {**output, "image_url": kept}, "key": "image_url"}
    return file


def screenshot_in(result: ToolResult) -> File | Opaque | None:
    for part in () if isinstance(result.content, str) else result.content:
        if isinstance(part, File) and part.media_type.startswith("image/"):
            return part
        block = part.data.get("part") if isinstance(part, Opaque) and type(part.data) is dict else None
        if isinstance(part, Opaque) and type(block) is dict and block.get("type") == "computer_screenshot":
            return part
    return None


def kind_of(item: Json) -> str:
    """The type of the call that this answer is for, or ""."""
    return _CALLS.get(label(item, "type"), "")


def fill_result(
    item: Json, call: Json, result: ToolResult, value: Any, screenshot: Json | None, *, as_given: bool
) -> Json | None:
    """The answer to `call`, from its skeleton or else from nothing. `value` is the result's JSON or text.

    None if only a function's output can say it.
    """
    kind, is_own = call["type"], bool(item)
    item = item or {"type": OUTPUTS[kind]}
    if kind == APPROVAL:
        return {**item, "approval_request_id": result.call_id, **_decision(value, result)}
    item["id" if is_own and "call_id" not in item else "call_id"] = result.call_id
    if kind in _RUN_BY_EITHER and not is_own:
        item |= {"execution": "client"} | ({} if kind == "video_metadata_call" else {"status": "completed"})
    if (
        is_own
        and not result.content
        and item.get("tools" if kind == "tool_search_call" else "output") is None
    ):
        return item
    if kind == "tool_search_call":
        tools = value.get("tools") if type(value) is dict else value
        is_list = type(tools) is list and all(type(one) is dict and "type" in one for one in tools)
        return {**item, "tools": value if is_own else tools} if is_list or (is_own and as_given) else None
    if kind == COMPUTER:
        return {**item, "output": screenshot or value}
    if kind == "shell_call":
        limit = call["action"].get("max_output_length") if type(call.get("action")) is dict else None
        item |= {"max_output_length": limit} if limit and not is_own else {}
        is_whole = is_own and (result.is_json or as_given)
        return {**item, "output": value if is_whole else _shell_output(value, result)}
    if kind == "apply_patch_call" and not is_own:
        item["status"] = "failed" if result.is_error else "completed"
    takes_json = is_own or (kind in _RUN_BY_EITHER and type(value) is dict)
    return {**item, "output": value if takes_json else result.text}


def _decision(value: Any, result: ToolResult) -> Json:
    """Nothing but a plain yes approves."""
    if type(value) is dict and type(value.get("approve")) is bool and not result.is_error:
        return {key: value[key] for key in ("approve", "reason") if key in value}
    if type(value) is bool and not result.is_error:
        return {"approve": value}
    return {"approve": False, "reason": result.text}


def _shell_output(value: Any, result: ToolResult) -> list[Json]:
    """One entry for each command. Plain text is what they printed."""
    entries = value if type(value) is list else [value]
    if not (entries and all(type(one) is dict and {"stdout", "stderr"} & one.keys() for one in entries)):
        entries = [{"stderr" if result.is_error else "stdout": result.text}]
    return [
        {
            "stdout": label(one, "stdout"),
            "stderr": label(one, "stderr"),
            "outcome": one.get("outcome")
            or {"type": "exit", "exit_code": one.get("exit_code", int(result.is_error))},
        }
        for one in entries
    ]


def as_screenshot(part: File | Opaque, own: Json) -> Json:
    """`own` is what the part gives as ordinary input."""
    if own.get("type") == "computer_screenshot" or not isinstance(part, File):
        return own
    return {"type": "computer_screenshot", "image_url": url_of(part)}
