"""Conversations in each provider's own form, and contexts made from them with no store."""

import base64
import io
from functools import cache

from PIL import Image

from tests.support.model_events import script
from tests.support.model_server import Call, Reply
from turnkeep import providers
from turnkeep.history.context import Context
from turnkeep.history.pairing import Pairing
from turnkeep.model.messages import Message, Text, ToolCall, ToolResult

PDF = b"%PDF-1.4\n%%EOF\n"
TOOLS = [
    {
        "name": "read",
        "description": "Read a file.",
        "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
    }
]


@cache
def image(width=4, height=4, kind="PNG"):
    buffer = io.BytesIO()
    Image.new("RGB", (width, height), "teal").save(buffer, kind)
    return buffer.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def user(*content):
    return Message("user", [Text(one) if isinstance(one, str) else one for one in content])


def assistant(*content, **fields):
    return Message("assistant", [Text(one) if isinstance(one, str) else one for one in content], **fields)


def call(id="call00001", status="pending"):
    return ToolCall(id, "read", '{"path":"a"}', status=status)


def result(id="call00001", content="done", **fields):
    return Message("tool", [ToolResult(id, content, **fields)])


def context(*messages, **fields):
    pairing = Pairing()
    for number, message in enumerate(messages, 1):
        pairing.link(message, f"{number}-x")
    return Context(list(messages), head=len(messages), **fields)


def render(format, *messages, **options):
    return providers.build_history(context(*messages), format, **options)


def rules(history):
    return [repair.rule for repair in history.repairs]


def native_prompt(format, text, picture=None):
    if format == "gemini":
        media = [{"inline_data": {"mime_type": "image/png", "data": picture}}] if picture else []
        return {"role": "user", "parts": [{"text": text}, *media]}
    if format == "bedrock":
        media = [{"image": {"format": "png", "source": {"bytes": picture}}}] if picture else []
        return {"role": "user", "content": [{"text": text}, *media]}
    if not picture or format == "deepseek":
        return {"role": "user", "content": text}
    url = f"data:image/png;base64,{b64(picture)}"
    if format == "anthropic":
        source = {"type": "base64", "media_type": "image/png", "data": b64(picture)}
        content = [{"text": text, "type": "text"}, {"type": "image", "source": source}]
    elif format == "openai-responses":
        content = [
            {"type": "input_text", "text": text},
            {"type": "input_image", "image_url": url, "detail": "low"},
        ]
    else:
        content = [
            {"type": "text", "text": text},
            {"type": "image_url", "image_url": {"url": url, "detail": "low"}},
        ]
    return {"role": "user", "content": content}


def native_reply(format, reply, number=1):
    """The items that a program would append for this reply."""
    whole, _ = script(format, reply, number=number)
    if format == "anthropic":
        return [{"role": "assistant", "content": whole["content"]}]
    if format == "openai-responses":
        return whole["output"]
    if format == "gemini":
        return [whole["candidates"][0]["content"]]
    return [whole["output"]["message"] if format == "bedrock" else whole["choices"][0]["message"]]


def native_results(format, outputs):
    """`outputs` are pairs of a call's id and its text."""
    if format == "anthropic":
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in outputs]
        return [{"role": "user", "content": blocks}]
    if format == "openai-responses":
        return [{"type": "function_call_output", "call_id": id, "output": text} for id, text in outputs]
    if format == "gemini":
        answers = [
            {**({"id": id} if id else {}), "name": "read", "response": {"text": text}} for id, text in outputs
        ]
        return [{"role": "user", "parts": [{"functionResponse": answer} for answer in answers]}]
    if format == "bedrock":
        blocks = [{"toolResult": {"toolUseId": id, "content": [{"text": text}]}} for id, text in outputs]
        return [{"role": "user", "content": blocks}]
    return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in outputs]


def native_conversation(format):
    """A valid conversation with an image, reasoning and parallel calls, that ends on a prompt."""
    thinking = "" if format == "mistral" else "I should look."
    calls = [Call("read", {"path": "a"}, "call0000a"), Call("read", {"path": "b"}, "call0000b")]
    return [
        native_prompt(format, "What is this?", image()),
        *native_reply(format, Reply("Let me look.", calls, thinking), 1),
        *native_results(format, [("call0000a", "alpha"), ("call0000b", "beta")]),
        *native_reply(format, Reply("A teal square."), 2),
        native_prompt(format, "Thanks."),
    ]
