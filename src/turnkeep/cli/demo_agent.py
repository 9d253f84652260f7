"""The child process of `turnkeep demo`: the usual agent loop, with a scripted model."""

import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

import turnkeep

STORE, EFFECTS, SESSION, WAITING = "agent.db", "effects.txt", "demo", "(waiting)"


def _stall() -> None:
    print(WAITING)
    sys.stdin.read()
    os._exit(1)  # the demo itself is gone


def _tool(folder: str, name: str, order: int) -> str:
    with open(os.path.join(folder, EFFECTS), "a") as effects:
        print(name, file=effects)
    print(f"running {name}(order={order})")
    if name == "send_email":
        _stall()
    return f"Refunded order {order}."


def _first_reply() -> Iterator[dict[str, Any]]:
    yield {"type": "message_start", "message": {"role": "assistant", "content": []}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for text in ("I will refund ", "the order and ", "then write to"):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
        print(f"received {text!r}")
    _stall()


def _second_reply() -> Iterator[dict[str, Any]]:
    calls = [
        {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": {"order": 42}}
        for name in ("refund", "send_email")
    ]
    yield {"type": "message", "role": "assistant", "content": calls, "stop_reason": "tool_use"}


def _last_reply() -> Iterator[dict[str, Any]]:
    text = "The refund is done. The email may or may not have gone out, so please check."
    yield {
        "choices": [{"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": "stop"}]
    }
    print(f"received {text!r}")


_SCRIPT = [("anthropic", _first_reply), ("anthropic", _second_reply), ("openai-chat", _last_reply)]


def main(folder: str) -> None:
    with turnkeep.open(os.path.join(folder, STORE)) as store, store.resume(SESSION, create=True) as session:
        session.add_user("Refund order 42 and email the customer.", key="request-1")
        while session.status == "running":
            if call := session.next_call():
                session.run_tool(call, functools.partial(_tool, folder, call.name))
                continue
            format, model = _SCRIPT[sum(message.role == "assistant" for message in session.transcript())]
            with session.reply(session.history(format)) as reply:
                for event in model():
                    reply.feed(event)


if __name__ == "__main__":
    main(sys.argv[1])
