"""Why a stream folder understood none of a reply's events."""

from turnkeep.model.errors import InvalidInput
from turnkeep.providers.shapes import Json, label

_ANTHROPIC = ("message", "content_block")
_BEDROCK = frozenset({"messageStart", "contentBlockDelta", "contentBlockStart", "messageStop", "stopReason"})


def format_of(event: Json) -> str:
    """The format that this stream event or response looks like, if any."""
    kind = label(event, "type")
    if "choices" in event:
        return "openai-chat"
    if kind.startswith("response.") or event.get("object") == "response":
        return "openai-responses"
    if kind.startswith(_ANTHROPIC) or kind == "ping":
        return "anthropic"
    if "candidates" in event:
        return "gemini"
    return "bedrock" if _BEDROCK & event.keys() else ""


def error_in(event: Json) -> str:
    """What a host says in an error that it sent in place of a reply, or within one."""
    response = event.get("response")
    event = response if type(response) is dict else event
    error = event.get("error") or (event if event.get("type") == "error" else None)
    error = error or next((value for key, value in event.items() if key.endswith("Exception")), None)
    return str(error.get("message") or error if type(error) is dict else error or "")[:300]


def not_understood(event: Json, format: str) -> InvalidInput:
    if error := error_in(event):
        return InvalidInput(f"the provider sent an error and no reply: {error}", code="provider_error")
    if (other := format_of(event)) and other != format:
        cause = f"they look like {other!r}, so give that format to history()"
    elif "done" in event and {"message", "response"} & event.keys():
        cause = "they look like Ollama's own API, so use its /v1 endpoint with the format 'openai-chat'"
    elif "stream" in event:
        cause = "this is the wrapper of a stream, so feed each event of its 'stream'"
    else:
        cause = "check the endpoint, and feed the provider's own events, or give plain text to write()"
    keys = ", ".join(event)
    return InvalidInput(
        f"no event of this reply is in the format {format!r} (the first has the keys {keys:.120}): {cause}",
        code="unknown_stream",
    )
