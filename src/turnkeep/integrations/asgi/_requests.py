"""Reads what a browser posts. Of its history, only the last prompt and the last decisions come out."""

import base64
import json
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Meta, Struct

from turnkeep import File, InvalidInput, Text
from turnkeep.integrations.asgi._turns import EDIT_SUFFIX

T = TypeVar("T")

# Short enough to leave room in a key for the mark of an edit.
Id = Annotated[str, Meta(min_length=1, max_length=256)]


class Prompt(NamedTuple):
    id: str
    parts: list[Text | File]


class Decision(NamedTuple):
    key: str
    approved: bool
    reason: str | None


@dataclass
class Wish:
    """What a request asks for, in either protocol."""

    prompt: Prompt | None = None
    decisions: list[Decision] = field(default_factory=list)
    may_edit: bool = False
    regenerate: bool = False


class _Camel(Struct, rename="camel"):
    pass


class _UiMessage(_Camel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[dict[str, Any]]


class _Chat(_Camel):
    messages: Annotated[list[_UiMessage], Meta(min_length=1)]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


class _UiFile(_Camel):
    media_type: Id
    url: str
    filename: str | None = None


class _Answer(_Camel):
    approved: bool
    reason: str | None = None


class _AgMessage(_Camel):
    id: str
    role: str
    content: Any = None


class _Resume(_Camel):
    interrupt_id: Id
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class _Run(_Camel):
    run_id: Id
    messages: list[_AgMessage]
    resume: list[_Resume] | None = None
    forwarded_props: Any = None


class _Source(_Camel):
    type: Literal["data", "url"]
    value: str
    mime_type: Id = "application/octet-stream"


def json_object(body: bytes) -> dict[str, Any]:
    # Not msgspec's parser, which refuses the half of a surrogate pair that a browser's text can end in.
    try:
        value = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the body is not JSON: {error}") from None
    return _checked(value, dict[str, Any], "$")


def field_of(value: dict[str, Any], name: str, type: Any, path: str = "$") -> Any:
    if name not in value:
        raise InvalidInput(f"Object missing required field `{name}` - at `{path}`")
    return _checked(value[name], type, f"{path}.{name}")


def _checked(value: object, type: type[T], path: str) -> T:
    try:
        return msgspec.convert(value, type)
    except msgspec.ValidationError as error:
        complaint, _, place = str(error).partition(" - at `$")
        raise InvalidInput(f"{complaint:.200} - at `{path}{place or '`'}") from None
    except UnicodeError:
        raise InvalidInput(f"Expected valid Unicode in names and fixed words - at `{path}`") from None


def from_ai_sdk(body: dict[str, Any]) -> tuple[Wish, dict[str, Any] | None]:
    """Also gives the assistant's message that the stream is to continue, if any."""
    chat = _checked(body, _Chat, "$")
    last = len(chat.messages) - 1
    answers = [at for at, message in enumerate(chat.messages) if message.role == "assistant"]
    continued = next((at for at in answers if chat.messages[at].id == chat.message_id), None)
    if continued is None and answers[-1:] == [last]:
        continued = last
    if chat.trigger == "submit-message" and continued is not None:
        if not (decisions := _ui_decisions(chat.messages[continued], continued)):
            raise InvalidInput(
                f"Expected a part in the state `approval-responded` - at `$.messages[{continued}].parts`;"
                " tools run on the server, which takes no result from a client"
            )
        return Wish(decisions=decisions), {"parts": chat.messages[continued].parts}
    if chat.messages[last].role != "user":
        raise InvalidInput(f"Expected the role `user` in the last message - at `$.messages[{last}].role`")
    wish = Wish(_ui_prompt(chat.messages[last], f"$.messages[{last}]"))
    if chat.trigger == "regenerate-message":
        wish.regenerate = True
    elif chat.message_id == chat.messages[last].id:
        wish.may_edit = True
    elif answers:  # a client that does not post each decision by itself brings them with its next prompt
        wish.decisions = _ui_decisions(chat.messages[answers[-1]], answers[-1])
    return wish, None


def _ui_decisions(message: _UiMessage, at: int) -> list[Decision]:
    decisions = []
    for index, part in enumerate(message.parts):
        path = f"$.messages[{at}].parts[{index}]"
        field_of(part, "type", str, path)
        if part.get("state") == "approval-responded":
            answer = field_of(part, "approval", _Answer, path)
            key = field_of(part["approval"], "id", Id, f"{path}.approval")
            decisions.append(Decision(key, answer.approved, answer.reason))
    return decisions


def _ui_prompt(message: _UiMessage, path: str) -> Prompt:
    parts: list[Text | File] = []
    for index, part in enumerate(message.parts):
        at = f"{path}.parts[{index}]"
        if (kind := field_of(part, "type", str, at)) == "text":
            parts.append(Text(field_of(part, "text", str, at)))
        elif kind == "file":
            file = _checked(part, _UiFile, at)
            parts.append(_file(file.media_type, file.url, file.filename, f"{at}.url"))
    return _prompt(message.id, parts, path, "parts")


def from_ag_ui(body: dict[str, Any]) -> tuple[Wish, str, list[str]]:
    """Also gives the run's id, and the ids of the client's messages."""
    run = _checked(body, _Run, "$")
    wish = Wish(may_edit=True)
    for index, entry in enumerate(run.resume or ()):
        answer = _Answer(approved=False)
        if entry.status == "resolved":
            answer = _checked(entry.payload, _Answer, f"$.resume[{index}].payload")
        wish.decisions.append(Decision(entry.interrupt_id, answer.approved, answer.reason))
    if run.messages and run.messages[-1].role == "user":
        wish.prompt = _ag_prompt(run.messages[-1], f"$.messages[{len(run.messages) - 1}]")
    if isinstance(run.forwarded_props, dict) and run.forwarded_props.get("regenerate"):
        if wish.prompt is None:
            raise InvalidInput("Expected the prompt to regenerate from as the last message - at `$.messages`")
        wish.regenerate = True
    return wish, run.run_id, [message.id for message in run.messages]


def _ag_prompt(message: _AgMessage, path: str) -> Prompt:
    content = field_of({"content": message.content}, "content", str | list[dict[str, Any]], path)
    parts: list[Text | File] = []
    for index, part in enumerate(
        [{"type": "text", "text": content}] if isinstance(content, str) else content
    ):
        at = f"{path}.content[{index}]"
        if field_of(part, "type", Literal["text", "image", "audio", "video", "document"], at) == "text":
            parts.append(Text(field_of(part, "text", str, at)))
        elif (source := field_of(part, "source", _Source, at)).type == "data":
            parts.append(File(source.mime_type, _from_base64(source.value, f"{at}.source.value")))
        else:
            parts.append(_file(source.mime_type, source.value, None, f"{at}.source.value"))
    return _prompt(message.id, parts, path, "content")


def _prompt(id: str, parts: list[Text | File], path: str, name: str) -> Prompt:
    if not any(isinstance(part, File) or part.text.strip() for part in parts):
        raise InvalidInput(f"Expected some text or a file - at `{path}.{name}`")
    if EDIT_SUFFIX.search(id):
        raise InvalidInput(f"Expected an id that does not end like the key of an edit - at `{path}.id`")
    return Prompt(field_of({"id": id}, "id", Id, path), parts)


def _file(media_type: str, url: str, name: str | None, path: str) -> File:
    """A URL is kept as it is, and never opened."""
    if url[:8].lower().startswith(("http://", "https://")):
        return File(media_type, name=name, url=url)
    head, comma, data = url.partition(",")
    # Another scheme, such as s3:, would have a provider read with the service's own rights.
    if not comma or head[:5].lower() != "data:" or not data.isascii():
        raise InvalidInput(f"Expected a data:, https: or http: URL - at `{path}`")
    is_base64 = head.lower().endswith(";base64")
    return File(media_type, _from_base64(data, path) if is_base64 else unquote_to_bytes(data), name)


def _from_base64(text: str, path: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise InvalidInput(f"Expected base64 - at `{path}`") from None
