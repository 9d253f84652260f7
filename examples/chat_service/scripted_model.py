"""Stands in for Anthropic's `messages.create`, with the same events and no network."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator
from typing import Any

SECONDS_A_WORD = float(os.environ.get("SECONDS_A_WORD", 0.06))
ADVICE = (
    "I am a scripted model, and I answer slowly on purpose. While I write, reload the page, press Stop, or"
    " send another message. You can also kill the server and start it again: I go on from where I was."
    " To see an approval, ask me to refund order 7. That is all I know."
)


async def ask_model(*, messages: list[dict[str, Any]], **_: object) -> AsyncIterator[dict[str, Any]]:
    return _events(*_answer(messages), number=len(messages))


def _answer(messages: list[dict[str, Any]]) -> tuple[str, tuple[str, int] | None]:
    *_, (_, last) = blocks = [(message["role"], block) for message in messages for block in _blocks(message)]
    if last["type"] == "tool_result":
        call = next(block for _, block in reversed(blocks) if block["type"] == "tool_use")
        if last.get("is_error"):
            return "All right, nothing has been refunded.", None
        if call["name"] == "look_up":
            return "I found it, and will refund it if you agree.", ("refund", call["input"]["order"])
        return "Done. The money is on its way.", None
    if order := re.search(r"refund\D*(\d{1,9})", last.get("text", ""), re.IGNORECASE):
        return "Let me look that up.", ("look_up", int(order[1]))
    said = next((block.get("text", "") for role, block in reversed(blocks) if role == "assistant"), "")
    is_told_to_go_on = "continue" in last.get("text", "").lower() and said != ADVICE
    return ADVICE.removeprefix(said) if is_told_to_go_on else ADVICE, None


def _blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


async def _events(text: str, call: tuple[str, int] | None, number: int) -> AsyncIterator[dict[str, Any]]:
    yield {"type": "message_start", "message": {"role": "assistant", "model": "scripted", "content": []}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for word in re.findall(r"\s*\S+", text):
        await asyncio.sleep(SECONDS_A_WORD)
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
    yield {"type": "content_block_stop", "index": 0}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"order": call[1]})}
        yield {"type": "content_block_start", "index": 1, "content_block": block}
        yield {"type": "content_block_delta", "index": 1, "delta": delta}
        yield {"type": "content_block_stop", "index": 1}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}}
    yield {"type": "message_stop"}
